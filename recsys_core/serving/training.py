"""Fits a `TrainedModel` on a full dataset."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from itertools import compress
from typing import Any

import numpy as np

from recsys_core.config.run_config import RunConfig
from recsys_core.data.dataset import Dataset
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import UNKNOWN_ID
from recsys_core.errors import ModelError, cite
from recsys_core.models.base import Model, RankingModel
from recsys_core.models.config import Capability, ModelConfig
from recsys_core.models.plugin.config import PluginConfig
from recsys_core.models.protocols import SupportsValidationMetrics
from recsys_core.models.training_set import TrainingSet
from recsys_core.serving.finite_values import check_trained_model
from recsys_core.serving.popularity_weight import DEFAULT_POPULARITY_WEIGHT, tune_popularity_weight
from recsys_core.serving.trained_model import TrainedModel
from recsys_core.splitting.registry import DEFAULT_SPLITTER
from recsys_core.splitting.temporal_splitters import ServingHoldout

# Histories are read as the training data was.
_INHERITED_OPTIONS = ("time_unit", "event_weights", "guests")


def train_model(
    dataset: Dataset, settings: RunConfig, source_metadata: dict[str, Any], ranking_config: ModelConfig | None = None
) -> TrainedModel:
    """Fits `settings.model` on all of `dataset`.

    Args:
        dataset: The interactions and features.
        settings: The model, its seed and any fixed popularity weight.
        source_metadata: The origin of the data, to store in the model's metadata.
        ranking_config: A second model, which makes the recommendations.
    """
    dataset, config = _append_unknown_ids(_drop_session_ids(dataset)), settings.model.require_trainable()
    training = TrainingSet.from_split(dataset, UserInteractions.from_dataset(dataset), settings, settings.memory)
    protocol = None if settings.split == DEFAULT_SPLITTER else settings.splitter
    training = replace(training, splitter=ServingHoldout(protocol))
    training.check_supported(config)
    capabilities = config.capabilities & ~Capability.PREDICT if dataset.is_implicit else config.capabilities
    model = config.load_model_class().fit(training, config)
    if model.get_diagnostics().get("omega_diverged"):
        raise ModelError(
            f"omega diverged under Eq. 15 on this data, so the model is unfit for use. Use {cite('omega', 'holdout')}."
        )
    ranking_model = ranking_config.load_model_class().fit(training, ranking_config) if ranking_config else None
    assert ranking_model is None or isinstance(ranking_model, RankingModel)

    weight, ranker = settings.popularity_weight, ranking_model or model
    validation_metrics = ranker.get_validation_metrics() if isinstance(ranker, SupportsValidationMetrics) else {}
    if weight is None and ranking_model is None and model.scores_are_ratings and Capability.PREDICT in capabilities:
        weight, validation_metrics = tune_popularity_weight(training, config)
    read_options = {
        name: value for name in _INHERITED_OPTIONS if (value := getattr(settings, name)) not in (None, "auto")
    }
    metadata = {
        "model": config.name,
        **({"lists": ranking_config.name} if ranking_config else {}),
        "settings": config.to_result_columns() | {"seed": settings.seed},
        "events": dataset.is_implicit,
        "date": datetime.now(UTC).date().isoformat(),
        "held_out": validation_metrics,
        **({"read_options": read_options} if read_options else {}),
    }
    labels, label_column_names = _extract_labels(dataset)
    trained = TrainedModel(
        metadata_json=json.dumps(metadata | source_metadata),
        user_ids=dataset.user_ids,
        item_ids=dataset.item_ids,
        titles=dataset.titles,
        feature_names=dataset.features.names if dataset.features else [],
        scale=training.scale,
        histories=_select_stored_histories(training, [config, ranking_config], ranker),
        item_counts=training.seen.nnz_per_column,
        model=model,
        training_user_ids=dataset.user_ids,
        capability_names=" ".join(str(capability.name).lower() for capability in capabilities),
        is_plugin=isinstance(config, PluginConfig),
        popularity_weight=DEFAULT_POPULARITY_WEIGHT if weight is None else weight,
        labels=labels,
        label_column_names=label_column_names,
        ranking_model=ranking_model,
    )
    check_trained_model(trained)
    if settings.popularity_weight is not None:
        trained.warn_if_popularity_weight_is_ignored()
    return trained


def _select_stored_histories(
    training: TrainingSet, configs: list[ModelConfig | None], ranker: Model
) -> UserInteractions:
    """A log is stored only if a model reads it, or if its types or negative weights can exclude an item.

    A ranker that reads the pairs' weights needs it too, to tell a resent event from a repeat.
    """
    histories = UserInteractions(**training.get_interaction_fields())
    reads_weights = isinstance(ranker, RankingModel) and ranker.uses_rating_values
    if reads_weights or any(config and config.uses_event_order for config in configs):
        return histories
    log, auxiliary_log = (
        log if log and (log.types is not None or not log.has_only_positive_weights) else None
        for log in (histories.log, histories.auxiliary_log)
    )
    return replace(histories, log=log, auxiliary_log=auxiliary_log)


def _append_unknown_ids(dataset: Dataset) -> Dataset:
    shape = len(dataset.user_ids) + 1, len(dataset.item_ids) + 1

    def append_empty_row(features: FeatureMatrix | None, row_count: int) -> FeatureMatrix | None:
        return features and features.take_rows(np.append(np.arange(row_count - 1), -1))

    return replace(
        dataset.pad_to_shape(*shape),
        user_ids=[*dataset.user_ids, UNKNOWN_ID],
        item_ids=[*dataset.item_ids, UNKNOWN_ID],
        titles=[*dataset.titles, ""],
        user_features=append_empty_row(dataset.user_features, shape[0]),
        features=append_empty_row(dataset.features, shape[1]),
    )


def _drop_session_ids(dataset: Dataset) -> Dataset:
    """No model needs the raw ids, which may be secret tokens."""
    log, auxiliary_log = (log and replace(log, session_ids=[]) for log in (dataset.log, dataset.auxiliary_log))
    return replace(dataset, log=log, auxiliary_log=auxiliary_log)


def _extract_labels(dataset: Dataset) -> tuple[FeatureMatrix | None, list[str] | None]:
    """The binary features, which are those whose only non-zero value is positive, and the column of each."""
    if (features := dataset.features) is None:
        return None, None
    matrix = features.matrix
    if isinstance(matrix, CsrMatrix):
        maxima = np.zeros(matrix.column_count, np.float32)
        np.maximum.at(maxima, matrix.indices, matrix.data)
        is_label = (maxima > 0) & (matrix.sum_per_column((matrix.data != maxima[matrix.indices]) * 1.0) == 0)
        labels = matrix.select_submatrix(np.ones(matrix.row_count, bool), is_label)
    else:
        maxima = matrix.max(axis=0)
        is_label = (maxima > 0) & ((matrix == 0) | (matrix == maxima)).all(axis=0)
        labels = CsrMatrix.from_dense(matrix[:, is_label])
    names = [features.names[index] for index in np.flatnonzero(is_label)]
    column_names = list(compress(dataset.feature_column_names or [], is_label))
    return (FeatureMatrix(names, None, labels), column_names or None) if names else (None, None)
