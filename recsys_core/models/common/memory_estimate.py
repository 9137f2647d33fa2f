"""The estimate of a run's peak memory, which `--dry-run` shows and which is checked against the memory limit."""

from collections.abc import Sequence

from recsys_core.compute import memory
from recsys_core.compute.memory import MemoryEstimate
from recsys_core.data.size import DataSize
from recsys_core.models.config import ResultSource

# The dataset, its split, the predictions and their errors.
_BYTES_PER_RATING = 40
# The log, its two sides, and the training side as the model gets it.
_BYTES_PER_LOGGED_EVENT = 70
# The id as a Python string, and a few counts and sums.
_BYTES_PER_ID = 200


def estimate_run_memory(size: DataSize, sources: Sequence[ResultSource]) -> MemoryEstimate:
    """The sum over the dataset and all models. The advice is that of the largest of them."""
    rating_bytes = _BYTES_PER_RATING * (size.n_ratings + size.n_test_ratings)
    rating_bytes += _BYTES_PER_LOGGED_EVENT * size.n_logged_events
    id_bytes = _BYTES_PER_ID * (size.n_users + size.n_items + size.n_features + size.n_user_features)
    configs = [source.require_trainable() for source in sources if source.is_trainable]
    estimates = [MemoryEstimate(rating_bytes + id_bytes + size.feature_bytes + size.user_feature_bytes)]
    estimates += [config.load_model_class().estimate_memory(size, config) for config in configs]
    return MemoryEstimate(sum(estimate.size_bytes for estimate in estimates), max(estimates).advice)


def check_run_memory(size: DataSize, sources: Sequence[ResultSource], memory_limit: int | None) -> float:
    """Returns the estimate in bytes. Raises `ResourceError` if it exceeds `memory_limit`."""
    estimate = estimate_run_memory(size, sources)
    names = " with ".join(source.name for source in sources)
    description = f"{names} on {size.n_users:,} users and {size.n_items:,} items"
    memory.check_limit(estimate.size_bytes, memory_limit, description, estimate.advice)
    return estimate.size_bytes
