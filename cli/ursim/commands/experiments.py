"""The commands `baseline`, `knn`, `compare`, `tune` and `check`."""

from functools import partial
from pathlib import Path

import click

from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import ExecutionOptions, RankingSettings
from recsys_core.datasets.options import DataSettings
from recsys_core.models.baseline.config import BaselineConfig
from recsys_core.models.knn.config import ItemKnnConfig
from recsys_core.splitting.options import SplitSettings
from ursim import console
from ursim.execution import execute_workflow
from ursim.options import (
    SET_PARAMETER,
    dry_run_option,
    force_option,
    make_command,
    make_repeat_error,
    select_model_settings,
)

_EXPERIMENT_OPTIONS = DataSettings, SplitSettings, RankingSettings, ExecutionOptions


def _score_model_family(
    command: str, model_names: list[str], config: ExperimentConfig, dry_run: bool, force: bool
) -> None:
    from recsys_core.workflows.compare import build_model_family_workflow

    build_workflow = partial(build_model_family_workflow, command=command, model_names=model_names)
    execute_workflow(build_workflow, config.with_default_data(), dry_run, force)


@make_command(BaselineConfig.get_specs, *_EXPERIMENT_OPTIONS, common=("profile", "omega"))
@dry_run_option
@force_option
def baseline(config: ExperimentConfig, dry_run: bool, force: bool) -> None:
    """Score the baseline: the mean plus user and item biases.

    With --profile it adds s_ui, which says how well an item's features fit the user's taste.

    \b
    Example:
      ursim baseline --dataset demo --profile none,w-biased
    """
    _score_model_family("baseline", ["baseline"], config, dry_run, force)


@make_command(ItemKnnConfig.get_specs, *_EXPERIMENT_OPTIONS, common=("k", "similarity", "profile"))
@click.option("--user-based", is_flag=True, help="Use similar users instead of similar items.")
@dry_run_option
@force_option
def knn(config: ExperimentConfig, user_based: bool, dry_run: bool, force: bool) -> None:
    """Score a model that predicts from similar items or users.

    \b
    Example:
      ursim knn --dataset demo --similarity content-pearson --profile w-biased --k 10,25,40
    """
    family = ["user-knn"] if user_based else ["knn-baseline", "knn-content", "item-knn", "knn-means", "user-knn"]
    _score_model_family("knn", family, config, dry_run, force)


@make_command(select_model_settings(), *_EXPERIMENT_OPTIONS, common=("external",))
@click.option("--metric", metavar="NAME", help="Test the first model against the others by this, such as ndcg@10.")
@dry_run_option
@force_option
def compare(config: ExperimentConfig, metric: str | None, dry_run: bool, force: bool) -> None:
    """Score the models that you name, side by side.

    With no --models it prints the paper's Tables 2 and 3 or, given --events, the default ranking models.

    \b
    Example:
      ursim compare --dataset demo --models knn-content-sui,svd,bayes --top-n 10
    """
    from recsys_core.workflows.compare import build_comparison_workflow

    execute_workflow(partial(build_comparison_workflow, metric=metric), config.with_default_data(), dry_run, force)


@make_command(select_model_settings("external"), *_EXPERIMENT_OPTIONS, common=("folds",))
@click.option(
    "--random", "sample_size", type=click.IntRange(1), metavar="N", help="Try a sample of N of the combinations."
)
@click.option("--metric", metavar="NAME", help="What to choose by, such as mae or recall@20. Default: rmse, or ndcg.")
@click.option("--trials", type=click.IntRange(1), metavar="N", help="Search ranges in N trials for each model.")
@click.option("--range", "ranges", multiple=True, metavar="NAME=LOW..HIGH", help="Search this, not the default ranges.")
@click.option("--out", type=click.Path(path_type=Path), help="Also write the winning config here.")
@dry_run_option
@force_option
def tune(
    config: ExperimentConfig,
    sample_size: int | None,
    metric: str | None,
    trials: int | None,
    ranges: tuple[str, ...],
    out: Path | None,
    dry_run: bool,
    force: bool,
) -> None:
    """Choose settings by cross-validation inside the training data.

    The winner is scored once on the test set, and written as a config for compare and train.

    \b
    Example:
      ursim tune --dataset demo --model knn-content --k 10,20,40 --out best.yaml
    """
    from recsys_core.workflows.tune import build_tuning_workflow

    bounds_by_name: dict[str, str] = {}
    for name, _, bounds in (text.partition("=") for text in ranges):
        if (previous := bounds_by_name.setdefault(name.replace("-", "_"), bounds)) != bounds:
            raise make_repeat_error(f"--range {name}", [previous, bounds])
    build_workflow = partial(
        build_tuning_workflow,
        sample_size=sample_size,
        metric_name=metric,
        trial_count=trials,
        ranges=bounds_by_name,
        output_path=out,
    )
    execute_workflow(build_workflow, config.with_default_data(), dry_run, force)


@make_command(select_model_settings("model", "external"), ("seed", "format"), common=(SET_PARAMETER,))
@click.argument("model")
def check(model: str, config: ExperimentConfig) -> None:
    """Test a model for common faults, on small synthetic data.

    MODEL is FILE.py:CLASS, PACKAGE.MODULE:CLASS or a name.

    \b
    Example:
      ursim check svd --epochs 5
    """
    from recsys_core.api.model_check import run_model_checks
    from recsys_core.reporting.tables.listings import build_records_table

    config.get_single_run("check")  # Raises for a sweep.
    settings = {name: values[0] for name, values in config.values.items() if name != "format"}
    records = run_model_checks(settings).to_dict("records")
    console.print_table(config.settings.format, build_records_table(f"{model}, on synthetic data", records))


COMMANDS = baseline, knn, compare, tune, check
