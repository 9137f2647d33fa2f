"""Checks that keep a model with NaN or infinite values from being saved or loaded."""

import math

import numpy as np

from recsys_core.compute.threads import run_tasks, split_into_blocks
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import DivergedError, PluginError
from recsys_core.models.config import Capability
from recsys_core.models.plugin.model import PluginInstance
from recsys_core.models.protocols import predict_pairs
from recsys_core.parameters.plugin_code import PluginCall
from recsys_core.serving.trained_model import TrainedModel
from recsys_core.storage import records

_VALUES_PER_TASK = 2**20
_MAX_PROBED_USERS = 64


def find_non_finite_field(trained: TrainedModel) -> str | None:
    """The key of the first field with NaN or infinity. Plug-in attributes are skipped: NaN may mark missing data."""
    checked_ids: set[int] = set()
    for (name, _), value in records.walk_record(trained, opaque=(PluginInstance, PluginCall)):
        if isinstance(value, float | np.floating) and not math.isfinite(value):
            return name
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and id(value) not in checked_ids:
            checked_ids.add(id(value))
            if not _is_finite(value):
                return name
    return None


def check_trained_model(trained: TrainedModel) -> None:
    if field := find_non_finite_field(trained):
        raise DivergedError(f"{trained.metadata['model']} diverged: its field {field} holds NaN or infinity.")
    if trained.is_plugin:
        _probe_plugin(trained)


def _is_finite(array: np.ndarray) -> bool:
    blocks = split_into_blocks(array.ravel("K"), _VALUES_PER_TASK)
    return all(run_tasks(lambda block: np.isfinite(block).all(), blocks))


def _probe_plugin(trained: TrainedModel) -> None:
    """Scores an evenly spaced sample of the users. The plug-in's adapter raises `PluginError` on NaN and on +inf."""
    model, ratings = trained.model, trained.histories.ratings
    active_users = np.flatnonzero(ratings.nnz_per_row)
    sample_size = min(_MAX_PROBED_USERS, model.get_user_batch_size(ratings.column_count))
    users = active_users[:: math.ceil(len(active_users) / sample_size)]
    if not np.isfinite(model.score_users(users, ratings.shape)).any():
        raise PluginError(
            f"{trained.metadata['model']}.scores returned -inf for every item of {len(users)} sampled users, "
            "so no item could be recommended."
        )
    if trained.has_capability(Capability.PREDICT) and not model.scores_are_ratings:
        pairs = CsrMatrix.from_cartesian_product(users[:1], np.arange(ratings.column_count), ratings.shape)
        predict_pairs(model, pairs)
