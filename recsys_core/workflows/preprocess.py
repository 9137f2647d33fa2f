"""Describes datasets without scoring a model: `preprocess` and `profile`."""

from recsys_core.compute.messages import log_info
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.preprocess_record import has_record_header
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.prepared_split import build_split
from recsys_core.evaluation.runner import Runner
from recsys_core.reporting.document import ReportTable
from recsys_core.reporting.tables.listings import build_dataset_table, build_records_table
from recsys_core.storage.overwrite import OverwritePolicy


def preprocess_datasets(config: ExperimentConfig, dataset_cache: DatasetCache, force: bool) -> list[ReportTable]:
    """Reads, cleans and splits each dataset, and records the settings for commands that name no data.

    Returns:
        A table of counts for each combination of the data and split settings.
    """
    if not config.reads_standard_input:
        policy = OverwritePolicy(force=force)
        policy.check_replaceable(config.record_path, "a record of `ursim preprocess`", has_record_header)
    runner, tables = Runner(dataset_cache), []
    for settings in config.expand_runs([{"model": ["popularity"]}]):
        fits = Run(settings).list_fits()
        data, _ = runner.load_inputs(fits[0])
        split = build_split(data, fits[0])
        subject = f"The first of {len(fits)} splits" if len(fits) > 1 else "The split"
        unit = "pairs" if data.is_implicit else "ratings"
        log_info(f"{subject} has {len(split.training.ratings):,} training and {len(split.test):,} test {unit}.")
        dataset = dataset_cache.get_dataset(settings)
        tables.append(build_dataset_table(dataset.label, dataset.summary))
    if config.reads_standard_input:
        log_info("Standard input cannot be read again, so nothing is recorded. Later commands must name their data.")
    else:
        config.write_record()
        log_info(f"Recorded in {config.record_path}, for commands that name no data.")
    return tables


def describe_profiles(
    config: ExperimentConfig, dataset_cache: DatasetCache, user_id: str | None, feature_count: int
) -> ReportTable:
    """Tabulates the `feature_count` top and bottom features of `user_id`, or s_ui's statistics if that is None."""
    from recsys_core.studies.sui.profile_analysis import list_feature_preferences, summarise_profiles

    runner = Runner(dataset_cache)
    runs = config.with_defaults(profile="w-biased").expand_runs([{"model": ["baseline"]}])
    if user_id is None:
        title = "s_ui against the plain baseline's residuals"
        records = [row for run in runs for row in summarise_profiles(runner, run)]
    else:
        title = f"What user {user_id} likes and dislikes"
        records = [row for run in runs for row in list_feature_preferences(runner, run, user_id, feature_count)]
    labels = ", ".join(dataset.label for dataset in dataset_cache.list_datasets())
    return build_records_table(title, records, [f"Data: {labels}."])
