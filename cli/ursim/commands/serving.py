"""The commands `train`, `predict`, `recommend`, `similar`, `explain` and `inspect`."""

import sys
from functools import partial
from pathlib import Path

import click

from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.datasets.options import DataSettings
from recsys_core.errors import SettingsError
from recsys_core.models.config import Capability
from ursim import console
from ursim.options import (
    EVENT_READING_OPTIONS,
    LOADING_OPTIONS,
    READING_OPTIONS,
    force_option,
    make_command,
    select_model_settings,
)

# On standard output, a longer result is CSV unless --format is set.
_MAX_TEXT_TABLE_ROWS = 1000
_SERVING_OPTIONS = (*READING_OPTIONS, *EVENT_READING_OPTIONS, "format", "raw_ids", "threads", "memory")

_model_argument = click.argument("model_path", metavar="FILE", type=click.Path())
_code_option = click.option(
    "--code", multiple=True, metavar="FILE.py:NAME", help="Your class or function, if the model was trained with one."
)
_repeatable_file_option = partial(click.option, multiple=True, type=click.Path())
_history_option = _repeatable_file_option(
    "--history", help="Ratings or events of users to serve without training again; repeat to join several."
)
_events_option = _repeatable_file_option(
    "--events", help="What such users have seen without rating it; repeat to join several."
)
_user_features_option = click.option("--user-features", type=click.Path(), help="Features of users to fold in.")
_only_option = _repeatable_file_option(
    "--only", help="A file of the only items to list; if repeated, an item must be in every file."
)
_exclude_option = _repeatable_file_option("--exclude", help="A file of items to leave out; repeat for several.")
_label_option = click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="NAME",
    help="List only items with this label; repeat to ask for several at once.",
)
_max_per_label_option = click.option(
    "--max-per-label", type=int, metavar="N", help="List at most this many items that share a label."
)
_cap_column_option = click.option(
    "--cap-column", metavar="NAME", help="Apply --max-per-label only to the labels of this feature column."
)
_out_option = click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this file: .csv, .tsv, .json, .jsonl, .parquet or .xlsx; text may also be .gz.",
)


@make_command(
    select_model_settings("external"),
    ("seed", "popularity_weight", "split", "test_period"),
    tuple(name for name in DataSettings.model_fields if name != "test"),
    LOADING_OPTIONS,
)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The model file to write.")
@click.option("--no-histories", is_flag=True, help="Store no user, so that the file serves only by --history.")
@force_option
def train(out: Path, no_histories: bool, force: bool, config: ExperimentConfig) -> None:
    """Fit a model on all the data and save it as one file.

    Unless you name a model, the file predicts ratings with bayes and makes its lists with blend.

    \b
    Example:
      ursim train --dataset demo --out model.ursim
    """
    config = config.with_training_data()
    config.with_default_model().get_single_run("train")  # Reports a config error before the slow imports.
    from recsys_core.workflows.inputs import open_dataset_cache
    from recsys_core.workflows.train import train_model_file

    train_model_file(config, open_dataset_cache(config), out, force, keeps_histories=not no_histories)


@make_command(_SERVING_OPTIONS, ("allow_unseen",))
@_model_argument
@_code_option
@click.option("--pairs", required=True, type=click.Path(), help="A file of users and items, and perhaps times.")
@click.option("--probabilities", is_flag=True, help="Add the probability of each step of the scale, and the median.")
@_history_option
@_user_features_option
@_out_option
@force_option
def predict(
    model_path: str,
    code: tuple[str, ...],
    pairs: str,
    probabilities: bool,
    history: tuple[str, ...],
    user_features: str | None,
    out: Path | None,
    force: bool,
    config: ExperimentConfig,
) -> None:
    """Predict a rating for each row of a file, in order.

    Over 1,000 rows print as CSV unless you give --format.

    \b
    Example:
      ursim predict model.ursim --pairs pairs.csv
    """
    from recsys_core.workflows.serve import ModelFileQuery, predict_ratings

    query = ModelFileQuery(model_path, code, config)
    context = query.fold_in_users(history, (), user_features)
    result = predict_ratings(context, query.resolve_input(pairs), config.settings, probabilities)
    query.export_result(result, out or sys.stdout.buffer, result.max_row_count > _MAX_TEXT_TABLE_ROWS, force)


@make_command(("top_n", "popularity_weight", "include_seen"), _SERVING_OPTIONS)
@_model_argument
@_code_option
@click.option("--user", "users", multiple=True, metavar="ID", help="Whom to recommend to; repeat for several.")
@click.option("--all-users", is_flag=True, help="Every user, streamed as CSV unless you give --format.")
@_history_option
@_user_features_option
@_events_option
@click.option("--reasons", is_flag=True, help="Add the largest contributions to each item's score.")
@click.option(
    "--candidates", type=click.Path(), help="Put these items in order: a file of items, or of users and items."
)
@_only_option
@_exclude_option
@_label_option
@_max_per_label_option
@_cap_column_option
@_out_option
@force_option
def recommend(
    model_path: str,
    code: tuple[str, ...],
    users: tuple[str, ...],
    all_users: bool,
    history: tuple[str, ...],
    user_features: str | None,
    events: tuple[str, ...],
    reasons: bool,
    candidates: str | None,
    only: tuple[str, ...],
    exclude: tuple[str, ...],
    labels: tuple[str, ...],
    max_per_label: int | None,
    cap_column: str | None,
    out: Path | None,
    force: bool,
    config: ExperimentConfig,
) -> None:
    """List the best items for a user.

    A list has 10 items unless you give -n. It leaves out the user's earlier items unless you give --include-seen.

    \b
    Example:
      ursim recommend model.ursim --user 7 -n 5 --reasons
    """
    if (users and all_users) or not (users or all_users or history or events or user_features or candidates):
        raise SettingsError("Say whom to recommend to: --user ID, --all-users or --history FILE.")
    from recsys_core.workflows.serve import ModelFileQuery, recommend_items

    query, user_ids = ModelFileQuery(model_path, code, config), list(users) or None
    context = query.fold_in_users(history, events, user_features, users[0] if len(users) == 1 else None)
    options = query.build_list_options(only, exclude, labels, max_per_label, cap_column)
    candidate_source = query.resolve_input(candidates) if candidates else None
    result = recommend_items(context, user_ids, options, config.settings, reasons, candidate_source, all_users)
    is_bulk = all_users or (bool(candidates) and result.max_row_count > _MAX_TEXT_TABLE_ROWS)
    query.export_result(result, out or sys.stdout.buffer, is_bulk, force)


@make_command(("top_n",), _SERVING_OPTIONS)
@_model_argument
@_code_option
@click.option("--item", "items", multiple=True, metavar="ID", help="The item to start from; repeat for several.")
@click.option("--all-items", is_flag=True, help="Every item, streamed as CSV unless you give --format.")
@_only_option
@_exclude_option
@_label_option
@_max_per_label_option
@_cap_column_option
@_out_option
@force_option
def similar(
    model_path: str,
    code: tuple[str, ...],
    items: tuple[str, ...],
    all_items: bool,
    only: tuple[str, ...],
    exclude: tuple[str, ...],
    labels: tuple[str, ...],
    max_per_label: int | None,
    cap_column: str | None,
    out: Path | None,
    force: bool,
    config: ExperimentConfig,
) -> None:
    """List the items that are most like a given one.

    A list has 10 items unless you give -n.

    \b
    Example:
      ursim similar model.ursim --item 12
    """
    if bool(items) == all_items:
        raise SettingsError("Say which items to start from: --item ID or --all-items.")
    from recsys_core.workflows.serve import ModelFileQuery, find_similar_items

    query = ModelFileQuery(model_path, code, config)
    options = query.build_list_options(only, exclude, labels, max_per_label, cap_column)
    result = find_similar_items(query.model, list(items) or None, options, config.settings)
    query.export_result(result, out or sys.stdout.buffer, all_items, force)


@make_command(_SERVING_OPTIONS)
@_model_argument
@_code_option
@click.option("--user", metavar="ID", help="The user; not needed with one user's --history.")
@click.option("--item", required=True, metavar="ID", help="The item.")
@click.option(
    "--score", "explains_score", is_flag=True, help="Explain the item's score in a list, not the predicted rating."
)
@click.option("--time", metavar="DATE", help="Explain the prediction at this date (UTC) or timestamp.")
@_history_option
@_user_features_option
@_events_option
def explain(
    model_path: str,
    code: tuple[str, ...],
    user: str | None,
    item: str,
    explains_score: bool,
    time: str | None,
    history: tuple[str, ...],
    user_features: str | None,
    events: tuple[str, ...],
    config: ExperimentConfig,
) -> None:
    """Break one prediction into parts that add up to it.

    \b
    Example:
      ursim explain model.ursim --user 7 --item 12
    """
    from recsys_core.io.writers.escaping import check_csv_safe_ids
    from recsys_core.reporting.tables.listings import build_records_table
    from recsys_core.workflows.serve import ModelFileQuery

    context = ModelFileQuery(model_path, code, config).fold_in_users(history, events, user_features, user)
    settings, model = config.settings, context.trained_model
    rows = context.explain(user, item, explains_score, time)
    title = model.titles[model.require_index("item", item)]
    heading = f"Item {item}{f' ({title})' if title else ''} for {f'user {user}' if user else 'this history'}"
    total_label = "Prediction" if model.has_capability(Capability.PREDICT) and not explains_score else "Score"
    table = build_records_table(
        heading, rows, [f"{total_label}: {sum(row['value'] for row in rows):.4f}"], list(rows[0]) if rows else None
    )
    is_terminal = sys.stdout.isatty()
    if settings.format == "csv" and not (settings.raw_ids or is_terminal):
        check_csv_safe_ids([row["id"] for row in rows], "give --format json")
    console.print_result(settings.format, table.to_text(), rows, () if is_terminal else ("id",))


@make_command(("format",))
@_model_argument
@_code_option
def inspect(model_path: str, code: tuple[str, ...], config: ExperimentConfig) -> None:
    """Show a model file's data, date, settings and held-out scores.

    \b
    Example:
      ursim inspect model.ursim
    """
    from recsys_core.persistence import model_file
    from recsys_core.reporting.document import ReportTable
    from recsys_core.reporting.labels import format_value
    from recsys_core.serving.inspection import describe_model

    record = describe_model(model_file.load(Path(model_path), code))
    rows = [
        [name, f"{value:.4g}" if isinstance(value, float) else format_value(value)] for name, value in record.items()
    ]
    has_metrics = any(name.startswith("held out") for name in record)
    notes = [] if has_metrics else ["Training held nothing out. `ursim compare` scores a model on held-out data."]
    table = ReportTable("model", model_path, ["Name", "Value"], rows, notes, [record])
    console.print_table(config.settings.format, table)


COMMANDS = train, predict, recommend, similar, explain, inspect
