"""Bayesian matrix factorisation whose priors are regressed on implicit feedback, item features and user features.

    r_ui ~ N(mu + b_u + b_i + x_u . y_i, 1 / (tau_u tau_i))
    (x_u, b_u) ~ N(A f_u, Lambda_U^-1)        (y_i, b_i) ~ N(B g_i, Lambda_I^-1)

A residual correction adds the effects of neighbouring items and of time, and gives a probability to each level of a
discrete scale. Its coefficients need ratings that the model has not seen. So the chain's burn-in runs without a
validation set, and serves as a pilot model that predicts it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.messages import track_progress
from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.compute.simd import pad_to_lanes
from recsys_core.compute.threads import use_serial_blas
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import cite
from recsys_core.models import protocols
from recsys_core.models.base import Contribution, LatentFactors, Prediction, RatingModel
from recsys_core.models.bayes.chain import GibbsChain
from recsys_core.models.bayes.config import BayesConfig
from recsys_core.models.bayes.explanations import UserExplainer
from recsys_core.models.bayes.low_rank import LowRankPosterior, UserPosteriors, drop_events, map_user_blocks
from recsys_core.models.bayes.neighbour_kernels import NEIGHBOUR_COUNT
from recsys_core.models.bayes.ordinal_calibration import OrdinalCalibration
from recsys_core.models.bayes.residual_correction import ResidualCorrection
from recsys_core.models.bayes.side_information import COMPONENT_COUNT
from recsys_core.models.common.attributions import Attributions, compute_attributions_by_user
from recsys_core.models.common.user_rows import replace_user_fields
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Stored
from recsys_core.storage.validation import check_shape

_RETAINED_DRAWS, _RETAINED_PILOT_DRAWS = 24, 6
_PILOT_FRACTION = 0.25  # Of the draws.
_VALIDATION_FRACTION, _MIN_VALIDATION_RATINGS, _MAX_VALIDATION_RATINGS = 0.15, 100, 100_000
# For SciPy's modules, and for the calibration.
_FIXED_BYTES = 55_000_000


@dataclass(frozen=True, eq=False)
class Bayes(
    RatingModel,
    protocols.SupportsFoldIn,
    protocols.SupportsExplanation,
    protocols.SupportsAttribution,
    protocols.SupportsItemSimilarity,
    protocols.SupportsLatentFactors,
    protocols.SupportsPairTimes,
    protocols.SupportsUncertainty,
):
    low_rank: Annotated[LowRankPosterior, Stored("low_rank")]
    correction: Annotated[ResidualCorrection, Stored("last_step")]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: BayesConfig) -> MemoryEstimate:
        draw_bytes = 4 * pad_to_lanes(config.rank + 2) * (3 * _RETAINED_DRAWS * size.n_items + 4 * size.n_users)
        neighbour_bytes = 28 * min(NEIGHBOUR_COUNT * size.n_items, size.item_pairs)
        svd_bytes = 192 * size.n_features + 12 * COMPONENT_COUNT * size.n_user_features
        svd_bytes += 2 * (size.feature_bytes + size.user_feature_bytes)
        prior_bytes = 3000 * size.n_users + 11_000 * size.n_items
        total_bytes = _FIXED_BYTES + draw_bytes + neighbour_bytes + svd_bytes + prior_bytes + 50 * size.n_ratings
        return MemoryEstimate(total_bytes, f"lower {cite('rank')}")

    @classmethod
    def fit(cls, training: TrainingSet, config: BayesConfig) -> Self:
        histories, pilot_draws = drop_events(training), int(_PILOT_FRACTION * config.draws)
        with use_serial_blas(), track_progress("fitting bayes", config.draws) as advance:
            chain = GibbsChain(training, config.rank)
            correction = _run_pilot(chain, training, range(pilot_draws), advance)
            iterations = range(pilot_draws, config.draws)
            retained = _select_evenly(iterations[len(iterations) // 30 :], _RETAINED_DRAWS)
            low_rank, item_features = chain.run(histories, iterations, retained, advance), chain.reduced_item_features
            del chain
            return cls(low_rank, correction.refit_neighbours(low_rank, item_features))

    def predict(self, pairs: CsrMatrix) -> Prediction:
        return self.predict_at_times(pairs, None)

    def predict_at_times(self, pairs: CsrMatrix, times: Array | None) -> Prediction:
        low_rank, neighbours = self.low_rank, self.correction.neighbours

        def predict_block(users: Array) -> Array:
            block, posteriors = pairs.take_rows(users), low_rank.solve_users(users)
            means, residuals = low_rank.predict_means(posteriors, block), low_rank.compute_residuals(posteriors)
            block_times = None if times is None else times[pairs.get_entry_indices(users)]
            means = means + self._predict_temporal_effects(posteriors, residuals, block.with_data(means), block_times)
            means += neighbours.predict(residuals, block) if neighbours else 0
            return np.stack([means, low_rank.predict_deviations(posteriors, block)])

        blocks = map_user_blocks(np.flatnonzero(pairs.nnz_per_row), predict_block, "predicting")
        means, deviations = low_rank.std * np.concatenate([np.zeros((2, 0), np.float32), *blocks], axis=1)
        return Prediction(low_rank.mean + means, standard_deviations=deviations)

    def _predict_temporal_effects(
        self, posteriors: UserPosteriors, residuals: CsrMatrix, pairs: CsrMatrix, times: Array | None
    ) -> Array:
        """The values of `pairs` are their low-rank predictions."""
        effects = self.correction.temporal_effects
        if effects is None or times is None or posteriors.timestamps is None:
            return np.zeros(len(pairs), np.float32)
        return effects.predict(posteriors.ratings, residuals.data, posteriors.timestamps, pairs, times)[:, 0]

    @property
    def rating_levels(self) -> Array | None:
        return self.correction.calibration.levels if self.correction.calibration else None

    def predict_probabilities(self, pairs: CsrMatrix, prediction: Prediction) -> Array:
        calibration, deviations = self.correction.calibration, prediction.standard_deviations
        assert calibration is not None
        assert deviations is not None
        probabilities = np.empty((len(pairs), len(calibration.levels)), np.float32)

        def predict_block(users: Array) -> None:
            entries, ratings = pairs.get_entry_indices(users), self.low_rank.histories.ratings.take_rows(users)
            moments = prediction.values[entries], deviations[entries]
            probabilities[entries] = calibration.predict_probabilities(ratings, pairs.take_rows(users), *moments)

        map_user_blocks(np.flatnonzero(pairs.nnz_per_row), predict_block)
        return probabilities

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        posteriors = self.low_rank.solve_users(users)
        ratings, scores = posteriors.ratings, self.low_rank.score_all_items(posteriors)
        if self.correction.neighbours:
            residuals = ratings.with_data(ratings.data - scores[ratings.get_row_indices(), ratings.indices])
            self.correction.neighbours.add_to_scores(residuals, scores)
        return self.low_rank.mean + self.low_rank.std * scores

    def fold_in_users(self, histories: UserInteractions) -> Self:
        return replace_user_fields(self, low_rank=self.low_rank.fold_in_users(histories))

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        return UserExplainer(self.low_rank, self.correction.neighbours, user).compute_contributions(items)

    def explain_at_time(self, user: int, item: int, time: float) -> list[Contribution]:
        posteriors, items = self.low_rank.solve_users(np.array([user])), np.array([item])
        pair = CsrMatrix.from_cartesian_product(np.array([0]), items, posteriors.ratings.shape)
        pair = pair.with_data(self.low_rank.predict_means(posteriors, pair))
        residuals = self.low_rank.compute_residuals(posteriors)
        (effect,) = self._predict_temporal_effects(posteriors, residuals, pair, np.array([time]))
        return [*self.explain(user, items)[0], Contribution("time of rating", self.low_rank.std * effect)]

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        def compute_for_user(user: int, items: Array) -> Array:
            return UserExplainer(self.low_rank, self.correction.neighbours, user).compute_attributions(items)

        return [compute_attributions_by_user(pairs, self.low_rank.histories.ratings, compute_for_user)]

    def compute_item_similarities(self, items: Array) -> Array:
        return self.low_rank.compute_similarities(items)

    def get_latent_factors(self) -> LatentFactors:
        return self.low_rank.compute_factors()

    def validate(self) -> None:
        if neighbours := self.correction.neighbours:
            item_count = self.low_rank.histories.ratings.column_count
            check_shape("residual_weights", neighbours.residual_weights, (item_count, item_count))


def _run_pilot(
    chain: GibbsChain, training: TrainingSet, iterations: range, advance: Callable[[int], object]
) -> ResidualCorrection:
    """Runs the burn-in, and fits the correction if there are enough ratings for a validation set."""
    histories, rng = drop_events(training), create_rng(training.seed, RandomStream.BAYES_PILOT)
    rating_count, calibration = len(histories.ratings), OrdinalCalibration.from_ratings(histories.ratings)
    if _VALIDATION_FRACTION * rating_count < _MIN_VALIDATION_RATINGS:
        chain.run(histories, iterations, [iterations[-1]], advance)
        return ResidualCorrection(None, None, calibration)
    fraction = min(_VALIDATION_FRACTION, _MAX_VALIDATION_RATINGS / rating_count)
    is_validation = training.splitter.sample_rating_holdout(histories, fraction, rng)
    retained = _select_evenly(iterations[len(iterations) // 2 :], _RETAINED_PILOT_DRAWS)
    pilot = chain.run(histories.filter_ratings(~is_validation), iterations, retained, advance)
    validation = histories.filter_ratings(is_validation)
    return ResidualCorrection.fit(pilot, validation, chain.reduced_item_features, calibration)


def _select_evenly(iterations: range, max_count: int) -> list[int]:
    return list(np.unique(np.linspace(iterations[-1], iterations[0], max_count).astype(int)).tolist())
