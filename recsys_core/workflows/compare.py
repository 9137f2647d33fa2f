"""Scores models on the same splits: `compare`, `baseline`, `knn` and `evaluate`."""

from dataclasses import replace

from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.loading import read_config
from recsys_core.config.sweeps import Sweep
from recsys_core.errors import SettingsError, cite
from recsys_core.evaluation import comparisons
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.runner import Runner
from recsys_core.metrics.registry import MetricSelector
from recsys_core.models import registry
from recsys_core.reporting import reports
from recsys_core.reporting.tables.results import choose_default_metric
from recsys_core.studies import reproduction
from recsys_core.studies.plan import StudyPlan
from recsys_core.studies.provenance import resolve_provenances
from recsys_core.workflows.base import Workflow, WorkflowResult
from recsys_core.workflows.inputs import detect_feedback_type


def build_comparison_workflow(
    config: ExperimentConfig, dataset_cache: DatasetCache, metric: str | None = None
) -> Workflow:
    """Plans a comparison of the config's models.

    If it names none, events get the default ranking models, and ratings get the first paper's Tables 2 and 3.

    Args:
        config: The settings and models.
        dataset_cache: The source of the datasets.
        metric: The metric of the paired tests, such as "ndcg@10". It also requests tests if all models are built in.
    """
    config = detect_feedback_type(config, dataset_cache).with_externals_as_models()
    test_metric = MetricSelector.parse(metric) if metric else None
    config = config.with_metric(test_metric) if test_metric else config
    has_default_models = config.has_events and not config.specifies_model
    if has_default_models:
        config = replace(config, values=config.values | {"model": list(registry.DEFAULT_COMPARED_RANKING_MODELS)})
    if not config.specifies_model:
        if metric:
            raise SettingsError(f"{cite('metric')} applies to the paired tests, so it needs {cite('models')}.")
        return _build_paper_tables_workflow(config, dataset_cache)
    config = config.with_default_top_n()
    models = config.add_popularity_baseline(config.models or [config.select_values("model")])
    models = models + _select_event_baselines(config, dataset_cache, models, has_default_models)
    command = f"compare --metric {test_metric}" if test_metric else "compare"
    return _build_table_workflow(command, replace(config, models=models, study=None), dataset_cache, test_metric)


def _select_event_baselines(
    config: ExperimentConfig, dataset_cache: DatasetCache, models: list[Sweep], has_default_models: bool
) -> list[Sweep]:
    """The rules that a model must beat on timed events, unless `models` has them already.

    They join the default models, and also named ones under a split by time.
    """
    settings = config.settings
    if not (config.has_only_events and (has_default_models or settings.requires_timestamps)):
        return []
    dataset_cache.register_runs(config.expand_runs(models))
    summary = dataset_cache.get_dataset(settings).summary
    names = ["recent-popularity"] if summary.has_timestamps else []
    if summary.has_timestamps and summary.repeat_count and (has_default_models or settings.include_seen):
        names.append("user-frequency")
    return [{"model": [name]} for name in names if not any(name in entry.get("model", ()) for entry in models)]


def build_evaluation_workflow(config: ExperimentConfig, dataset_cache: DatasetCache) -> Workflow:
    """Plans the config's runs, with no paired tests. If it names no model, the default for its feedback type runs."""
    dataset_cache.register_runs(config.with_default_model().expand_runs())
    config = detect_feedback_type(config, dataset_cache).with_default_model().with_externals_as_models()
    return _build_table_workflow("compare", config, dataset_cache, with_tests=False)


def build_model_family_workflow(
    config: ExperimentConfig, dataset_cache: DatasetCache, command: str, model_names: list[str]
) -> Workflow:
    """Plans the config's models that are among `model_names`, or `model_names[0]` if it names no model."""
    entries = [config.select_values("model") | entry for entry in config.models or [{}]]
    named_entries = [entry for entry in entries if "model" in entry]
    family_entries = [
        entry for entry in named_entries if all(run.model.name in model_names for run in config.expand_runs([entry]))
    ]
    if named_entries and not family_entries:
        raise SettingsError(f"{config.source} names no model that this command runs. Use `ursim compare`.")
    config = replace(config, models=family_entries or [{"model": model_names[:1]}], study=None)
    return _build_table_workflow(command, config, dataset_cache)


def _build_table_workflow(
    command: str,
    config: ExperimentConfig,
    dataset_cache: DatasetCache,
    test_metric: MetricSelector | None = None,
    with_tests: bool = True,
) -> Workflow:
    """Plans the config's runs, with paired tests of each plug-in or external run against the others.

    If there is no such run and `test_metric` is set, the first run is tested against the others.
    """
    config = config.with_default_top_n()
    runs = list(map(Run, config.expand_runs()))
    pairs = comparisons.pair_user_models_with_others(runs) if with_tests else []
    if test_metric and not pairs:
        pairs = comparisons.pair_first_with_others(runs)
    if test_metric and test_metric.top_n:
        pairs = [pair for pair in pairs if pair[0].settings.top_n == test_metric.top_n]

    def evaluate(runner: Runner) -> WorkflowResult:
        results_by_run = runner.run(runs, with_user_sums=[run for pair in pairs for run in pair])
        results = list(results_by_run.values())
        default_metric = "ndcg" if config.has_only_events else choose_default_metric([result.row for result in results])
        metric = test_metric.name if test_metric else default_metric
        tests = [
            comparisons.compare_personalisation(results_by_run[candidate], results_by_run[reference], metric)
            for candidate, reference in pairs
        ]
        return WorkflowResult(reports.build_table_report(results, tests, metric), results)

    return Workflow(command, config, dataset_cache, runs, evaluate)


def _build_paper_tables_workflow(config: ExperimentConfig, dataset_cache: DatasetCache) -> Workflow:
    config = reproduction.restrict_to_tables(config, read_config("paper"))
    assert config.study
    plan = StudyPlan(config, config.study)

    def evaluate(runner: Runner) -> WorkflowResult:
        study_result = reproduction.run_study(plan, resolve_provenances(plan, dataset_cache), runner)
        return WorkflowResult(reports.build_experiments_report(study_result), study_result.results)

    return Workflow("compare", config, dataset_cache, reproduction.list_study_runs(plan, []), evaluate)
