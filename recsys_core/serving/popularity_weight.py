"""Tunes a rating model's popularity weight on a validation set of 10% of the ratings, which the splitter selects."""

from dataclasses import replace

import numpy as np

from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.compute.threads import run_tasks, split_into_blocks, use_serial_blas
from recsys_core.errors import ModelError
from recsys_core.metrics.ranking import MIN_VALIDATION_USERS, compute_user_ndcg
from recsys_core.models.common.top_n import compute_popularity_bonuses, select_top_items
from recsys_core.models.config import ModelConfig
from recsys_core.models.protocols import predict_pairs
from recsys_core.models.training_set import TrainingSet

DEFAULT_POPULARITY_WEIGHT = 0.3
# The first wins a tie. At the last, the model does little more than break ties in popularity.
_CANDIDATE_WEIGHTS = (DEFAULT_POPULARITY_WEIGHT, 0.0, 0.1, 0.5, 1.0, 2.0, 4.0, 10.0, 100.0)
# Larger data is sampled by user, to bound the time of the validation fit.
_MAX_RATINGS = 1_000_000
_MAX_VALIDATION_USERS = 2000
_LIST_LENGTH = 10
_VALIDATION_FRACTION = 0.1


def tune_popularity_weight(training: TrainingSet, config: ModelConfig) -> tuple[float, dict[str, float]]:
    """The weight with the highest validation nDCG@10, and the validation metrics."""
    rng = create_rng(training.seed, RandomStream.VALIDATION_USERS)
    holdout_rng = create_rng(training.seed, RandomStream.HOLDOUT)
    split = _sample_users(training, rng).split_ranking_validation(_VALIDATION_FRACTION, holdout_rng)
    train, relevant, users = (
        split.training,
        split.relevant,
        np.sort(rng.permutation(split.users)[:_MAX_VALIDATION_USERS]),
    )
    validation = split.holdout.filter_entries(~np.isnan(split.holdout.data))
    if len(users) < MIN_VALIDATION_USERS or not validation:
        return DEFAULT_POPULARITY_WEIGHT, {}
    try:
        model = config.load_model_class().fit(train, config)
    except ModelError:  # Parameters that are valid for all ratings may fail on a subset.
        return DEFAULT_POPULARITY_WEIGHT, {}
    seen, counts = train.seen, train.seen.nnz_per_column

    def compute_ndcg_sums(block_users: np.ndarray) -> list[float]:
        """The block's summed nDCG at each weight, and then for popularity alone."""
        scores = model.score_users(block_users, seen.shape)
        candidates = [(scores, weight * training.scale.rating_unit) for weight in _CANDIDATE_WEIGHTS]
        ndcg_sums = []
        for model_scores, weight in [*candidates, (np.zeros_like(scores), 0.0)]:
            offsets = compute_popularity_bonuses(counts, weight)
            top_items = select_top_items(model_scores, offsets, counts, block_users, split.excluded, _LIST_LENGTH)
            ndcg_sums.append(compute_user_ndcg(top_items, block_users, relevant).sum())
        return ndcg_sums

    model.warm_up(training.memory)
    user_blocks = split_into_blocks(users, model.get_user_batch_size(seen.column_count))
    with use_serial_blas():
        block_sums = run_tasks(compute_ndcg_sums, user_blocks)
    *ndcgs, popularity_ndcg = np.sum(block_sums, axis=0) / len(users)
    predictions = predict_pairs(model, validation.with_zeros()).values
    errors = np.clip(predictions, training.scale.low, training.scale.high) - validation.data
    metrics = {
        "rmse": float(np.sqrt(np.mean(np.square(errors, dtype=float)))),
        "ndcg": float(max(ndcgs)),
        "ndcg_of_popularity": float(popularity_ndcg),
        "users": len(users),
    }
    return _CANDIDATE_WEIGHTS[int(np.argmax(ndcgs))], metrics


def _sample_users(training: TrainingSet, rng: np.random.Generator) -> TrainingSet:
    if len(training.ratings) <= 1.1 * _MAX_RATINGS:
        return training
    users = np.flatnonzero(rng.random(training.ratings.row_count) < _MAX_RATINGS / len(training.ratings))
    return replace(training.select_users(users), user_ids=[training.user_ids[user] for user in users])
