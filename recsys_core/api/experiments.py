"""The functions that evaluate models. Each corresponds to the command of the same name."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

import pandas as pd

from recsys_core.api.arguments import TableLike, prepare_experiment, to_data_frame, wrap_public_function
from recsys_core.api.findings import Findings, Tuning
from recsys_core.api.object_names import assign_object_names
from recsys_core.compute.messages import log_warning
from recsys_core.config.loading import parse_config, read_config
from recsys_core.config.sweeps import load_plugins
from recsys_core.errors import format_count
from recsys_core.evaluation.results import ResultRow, RunResult, RunStatus, find_first_failure
from recsys_core.workflows.base import Workflow
from recsys_core.workflows.compare import build_comparison_workflow, build_evaluation_workflow
from recsys_core.workflows.reproduce import build_audit_workflow, build_reproduction_workflow
from recsys_core.workflows.split import get_split_tables
from recsys_core.workflows.tune import build_tuning_workflow


class _TrainAndTest(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame


class Split(_TrainAndTest):
    """One split, which unpacks as `train, test`.

    Attributes:
        events: The events that training may use, if the dataset has events in addition to ratings.
        history: The ratings that a model folds in, if the test users are absent from training.
        history_events: Those users' events, if the dataset has events in addition to ratings.
        logs: For each of these tables that is aggregated from events, by its name, those events in order.
    """

    events: pd.DataFrame | None = None
    history: pd.DataFrame | None = None
    history_events: pd.DataFrame | None = None
    logs: dict[str, pd.DataFrame]


def _execute_workflow[FindingsType: Findings](
    workflow: Workflow, force: bool, findings_type: type[FindingsType]
) -> FindingsType:
    """A failed run gets a row with its error, and a warning. The error is raised only if every run fails."""
    rows: list[ResultRow] = []
    workflow.validate(force)
    result = workflow.execute(rows.append, force)
    run_results = result.run_results
    if all(run_result.error for run_result in run_results) and (failure := find_first_failure(run_results)):
        raise failure
    rows = [run_result.row for run_result in run_results] or rows
    _warn_of_incomplete_runs(rows, run_results)
    return findings_type(workflow, result, rows)


def _warn_of_incomplete_runs(rows: list[ResultRow], results: list[RunResult]) -> None:
    # A row holds the redacted message. The warning is not stored, so it gives the full one.
    full_messages = {id(result.row): str(result.error) for result in results}
    for status, predicate in ((RunStatus.FAILED, "failed"), (RunStatus.SKIPPED, "did not apply")):
        if incomplete := [row for row in rows if row.get("status") == status]:
            first = incomplete[0]
            message = full_messages.get(id(first), first["error"])
            log_warning(
                f"{len(incomplete):,} of {format_count(len(rows), 'run')} {predicate} (status '{status}'); "
                f"the column 'error' has each cause. The first, {first['model']}: {message}"
            )


@wrap_public_function
def split(ratings: TableLike = None, features: TableLike = (), *, part: int | None = None, **settings: Any) -> Split:
    """Returns the exact split that experiments with these settings use.

    Args:
        ratings: A table of ratings or a list of tables, as for `train`.
        features: A table of item features or a list of tables.
        part: The number of the split, from 1. Required if the settings make several splits.
        **settings: The data and split options, with one value each.
    """
    config, dataset_cache = prepare_experiment(ratings, features, settings)
    tables = get_split_tables(config, dataset_cache, part)
    integer_id_roles = dataset_cache.get_dataset(config.settings).summary.integer_id_roles
    frames = {name: to_data_frame([table], integer_id_roles) for name, table in tables.items()}
    result = Split(frames["train"], frames["test"])
    result.events = frames.get("events")
    result.history, result.history_events = frames.get("history"), frames.get("history-events")
    log_frames = {name.removesuffix("-log"): frame for name, frame in frames.items() if name.endswith("-log")}
    result.logs = {name.replace("-", "_"): frame for name, frame in log_frames.items()}
    return result


@wrap_public_function
def evaluate(
    ratings: TableLike = None, features: TableLike = (), *, force: bool = False, **settings: Any
) -> pd.DataFrame:
    """Splits the data, fits each model and scores it on the test set.

    Args:
        ratings: A table of ratings or a list of tables, as for `train`.
        features: A table of item features or a list of tables.
        force: Whether `predictions=` may replace a file that ursim did not write.
        **settings: The command's options, with underscores. A list or array of values is a sweep.

    Returns:
        A row for each run, with its settings and metrics.
    """
    config, dataset_cache = prepare_experiment(ratings, features, settings)
    return _execute_workflow(build_evaluation_workflow(config, dataset_cache), force, Findings).rows


@wrap_public_function
def compare(
    ratings: TableLike = None, features: TableLike = (), *, metric: Any = None, force: bool = False, **settings: Any
) -> Findings:
    """Compares the models in `model=`, or else those of the first paper's Tables 2 and 3.

    Args:
        ratings: A table of ratings or a list of tables, as for `train`.
        features: A table of item features or a list of tables.
        metric: The metric by which to test the first model against the others, such as "ndcg@10".
        force: Whether `predictions=` may replace a file that ursim did not write.
        **settings: The command's options, with underscores. A list or array of values is a sweep.
    """
    config, dataset_cache = prepare_experiment(ratings, features, settings)
    return _execute_workflow(build_comparison_workflow(config, dataset_cache, metric), force, Findings)


@wrap_public_function
def tune(
    ratings: TableLike = None,
    features: TableLike = (),
    *,
    random: int | None = None,
    metric: Any = None,
    trials: int | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    force: bool = False,
    **settings: Any,
) -> Tuning:
    """Chooses settings on validation sets from the training data, and scores the winner once on the test set.

    Args:
        ratings: A table of ratings or a list of tables, as for `train`.
        features: A table of item features or a list of tables.
        random: The number of grid points to sample. By default all are tried.
        metric: The metric to optimise. By default nDCG if the data is events or a model only ranks, else RMSE.
        trials: The number of trials in a search over ranges, for each model.
        ranges: The (low, high) bounds of each setting to search, in place of the model's default ranges.
        force: Whether `predictions=` may replace a file that ursim did not write.
        **settings: The command's options, with underscores. Lists or arrays of values form the grid.
    """
    config, dataset_cache = prepare_experiment(ratings, features, settings)
    workflow = build_tuning_workflow(config, dataset_cache, random, metric, trials, ranges)
    return _execute_workflow(workflow, force, Tuning)


@wrap_public_function
def reproduce(
    study: str | PathLike[str] | Mapping[str, Any] = "paper",
    ratings: TableLike = None,
    features: TableLike = (),
    *,
    force: bool = False,
    **settings: Any,
) -> Findings:
    """Runs a study's experiments and tests its claims.

    Args:
        study: A preset's name, a YAML file, or the mapping that such a file has under `study`.
        ratings: A table of ratings or a list of tables, in place of the study's data.
        features: A table of item features or a list of tables.
        force: Whether `predictions=` may replace a file that ursim did not write.
        **settings: The command's options, with underscores. They override the study's.
    """
    study, settings = assign_object_names((study, settings))
    plugins = load_plugins(settings)
    if isinstance(study, Mapping):
        base = parse_config(dict(study) if "study" in study else {"study": study}, "study", {}, plugins)
    else:
        base = read_config(str(study), plugins)
    config, dataset_cache = prepare_experiment(ratings, features, settings, base)
    return _execute_workflow(build_reproduction_workflow(config, dataset_cache), force, Findings)


@wrap_public_function
def paired_test(
    ratings: TableLike = None,
    features: TableLike = (),
    *,
    better: Any,
    worse: Any,
    metric: Any = "rmse",
    **settings: Any,
) -> pd.DataFrame:
    """Tests whether one model beats others on the same test sets.

    Args:
        ratings: A table of ratings or a list of tables, as for `train`.
        features: A table of item features or a list of tables.
        better: The model that is claimed to be better, or a dict of `model` and its settings.
        worse: The reference model in the same form, or a list of them.
        metric: The metric to compare.
        **settings: The options that all the models share. `repeats` defaults to 1.

    Returns:
        A row for each of `worse`: the `gain`, its 95% interval from `low` to `high`, and a `verdict`.
    """
    claim = {"text": "paired test", "better": better, "worse": worse if isinstance(worse, list) else [worse]}
    study = {"title": "Paired test", "metric": metric, "least_gain_percent": 0, "claims": [claim]}
    # One split by default: the settings may have been tuned on ratings that other splits would test on.
    return reproduce(study, ratings, features, **{"repeats": 1, **settings}).tables["comparisons"]


@wrap_public_function
def audit(ratings: TableLike = None, features: TableLike = (), *, force: bool = False, **settings: Any) -> Findings:
    """Measures how much of the gain from s_ui remains under control experiments.

    Args:
        ratings: A table of ratings or a list of tables, as for `train`.
        features: A table of item features or a list of tables.
        force: Whether `predictions=` may replace a file that ursim did not write.
        **settings: The command's options, with underscores.
    """
    config, dataset_cache = prepare_experiment(ratings, features, settings)
    return _execute_workflow(build_audit_workflow(config, dataset_cache), force, Findings)
