"""Resolves a config's inputs, and warns about the settings that no run uses."""

from dataclasses import replace

from recsys_core.compute.messages import log_warning
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import RunConfig
from recsys_core.config.sweeps import get_built_in_specs
from recsys_core.errors import cite
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.models.config import Capability
from recsys_core.parameters.plugin_code import PLUGIN_PREFIX
from recsys_core.storage.overwrite import OverwritePolicy


def open_dataset_cache(config: ExperimentConfig) -> DatasetCache:
    """Returns a cache for the files that `config` names."""
    return DatasetCache(config.settings, record_path=config.applied_record_path)


def detect_feedback_type(config: ExperimentConfig, dataset_cache: DatasetCache) -> ExperimentConfig:
    """Returns `config` with `detected_only_events` set if its ratings table holds implicit feedback.

    The default models and metric depend on the feedback type, so this reads the data before the runs are planned.
    """
    if not (config.settings.ratings or dataset_cache.in_memory_sources) or config.has_only_events:
        return config
    if config.specifies_model:
        dataset_cache.register_runs(config.expand_runs())
    return replace(config, detected_only_events=dataset_cache.get_dataset(config.settings).summary.is_implicit)


def build_overwrite_policy(config: ExperimentConfig, force: bool) -> OverwritePolicy:
    """Returns a policy that protects the config file, the plug-in source files and the external results."""
    plugin_paths = [plugin.reference.rpartition(":")[0] for plugin in config.plugins]
    input_paths = [config.source, config.applied_record_path, *plugin_paths, *config.external_paths]
    return OverwritePolicy(force=force).with_inputs(input_paths)


def warn_unused_settings(config: ExperimentConfig, runs: list[RunConfig]) -> None:
    """Logs a warning for each setting of `config` that has no effect on any of `runs`."""
    used_names = {name.removeprefix(PLUGIN_PREFIX) for run in runs for name in run.model.get_params()}
    used_names |= {"model", "external"}
    specs = get_built_in_specs()
    for name, values in config.get_model_sweep().items():
        is_default = name in specs and values == [specs[name].default]
        if name.removeprefix(PLUGIN_PREFIX) not in used_names and not is_default:
            log_warning(f"No chosen model reads {cite(name)} with these settings, so it changes nothing.")
    if config.settings.user_features and not any(run.model.uses_user_features for run in runs):
        log_warning(f"No chosen model reads {cite('user_features')}, so it changes nothing.")
    has_auxiliary_events = config.has_events and not config.has_only_events
    if has_auxiliary_events and not any(Capability.LEARN_FROM_EVENTS in run.model.capabilities for run in runs):
        log_warning("No chosen model learns from events. They serve only to keep seen items out of lists.")
    if not (config.settings.top_n or any(run.top_n for run in runs)):
        for name in config.select_values("popularity_weight", "relevant"):
            log_warning(f"{cite(name)} is about top-N lists, so without {cite('top_n')} it changes nothing.")
