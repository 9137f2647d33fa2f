"""Fits a model on all the data, for serving."""

from dataclasses import replace
from pathlib import Path

from recsys_core.compute import memory
from recsys_core.compute.messages import log_info
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import RunConfig
from recsys_core.data.size import DataSize
from recsys_core.errors import format_count
from recsys_core.evaluation.dataset_cache import DatasetCache, select_timestamp_policy
from recsys_core.models import registry
from recsys_core.models.common.memory_estimate import check_run_memory
from recsys_core.persistence import model_file
from recsys_core.serving import training
from recsys_core.serving.history_removal import check_histories_removable, remove_histories
from recsys_core.serving.trained_model import TrainedModel
from recsys_core.storage.environment import get_model_versions
from recsys_core.workflows.inputs import build_overwrite_policy, warn_unused_settings


def train_model(
    settings: RunConfig, dataset_cache: DatasetCache, is_default_model: bool, keeps_histories: bool
) -> TrainedModel:
    """Fits the model of `settings` on the full dataset.

    Args:
        settings: The data, the model and its parameters.
        dataset_cache: The source of the dataset.
        is_default_model: Whether the user named no model. The default ranking model then makes the recommendations,
            unless `settings.popularity_weight` is set. On implicit feedback it is the only model.
        keeps_histories: If False, the result holds no training user.
    """
    source = dataset_cache.get_dataset(settings)
    models = [settings.model.require_trainable()]
    if is_default_model and settings.popularity_weight is None:
        models.append(registry.build_model_config({"model": registry.DEFAULT_RANKING_MODEL}).require_trainable())
    for model in () if keeps_histories else models:
        check_histories_removable(model)
    timestamp_policy = "required" if settings.requires_timestamps else select_timestamp_policy(models)
    uses_user_features = any(model.uses_user_features for model in models)
    dataset = source.load(timestamp_policy, any(model.uses_features for model in models), uses_user_features)
    if not uses_user_features:  # They are personal data, so a model file stores them only if the model needs them.
        dataset = replace(dataset, user_features=None)
    if dataset.is_implicit:
        models = models[-1:]

    metadata = {
        "data": source.label,
        "ursim": get_model_versions()["ursim"],
        "columns": source.summary.source_columns,
        "integer_ids": source.summary.integer_id_roles,
        **({"trait_recipe": source.summary.user_feature_schema} if dataset.user_features else {}),
    }
    required_bytes = check_run_memory(DataSize.from_data(dataset), models, settings.memory)
    with dataset_cache.stages.activate(), memory.reserve_bytes(required_bytes):
        trained = training.train_model(dataset, settings.copy_with(model=models[0]), metadata, *models[1:])
        return trained if keeps_histories else remove_histories(trained)


def train_model_file(
    config: ExperimentConfig, dataset_cache: DatasetCache, output_path: Path, force: bool, keeps_histories: bool
) -> None:
    """Fits the config's single run and saves it as `output_path`, which is checked before the fit."""
    settings = config.with_default_model().get_single_run("train")
    warn_unused_settings(config.with_defaults(top_n=10), [settings])
    policy = build_overwrite_policy(config, force).with_inputs([settings.test])
    if settings.test:
        log_info(f"The ratings in {settings.test} are for testing, and are left out.")
        settings = settings.copy_with(test=None, data_hash=None)
    dataset_cache.get_dataset(settings)
    model_file.check_replaceable(output_path, policy.with_inputs(dataset_cache.list_input_paths()))
    model = train_model(settings, dataset_cache, not config.specifies_model, keeps_histories)
    model_file.save(model, output_path, dataset_cache.get_permissions())
    names = " and ".join(model.metadata[role] for role in ("model", "lists") if role in model.metadata)
    count = format_count(model.rating_count, "pair" if model.is_implicit else "rating")
    log_info(f"Saved {names}, fitted on {count}, as {output_path} ({memory.format_bytes(output_path.stat().st_size)}).")
