"""The corrections that `bayes` adds to its low-rank prediction. Their coefficients are fitted on a validation set."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.bayes.low_rank import LowRankPosterior, map_user_blocks, standardise_ratings
from recsys_core.models.bayes.ordinal_calibration import OrdinalCalibration
from recsys_core.models.bayes.regression import fit_scaled_bayesian_ridge
from recsys_core.models.bayes.residual_neighbours import ResidualNeighbours
from recsys_core.models.bayes.temporal_effects import TERM_GROUPS, TemporalEffects
from recsys_core.storage.records import Stored

# Sample sizes. The calibration has few coefficients, so it needs few ratings.
_MAX_CALIBRATION_RATINGS = 12_000
_TIME_SCALE_SAMPLE_SIZE = 100_000
# A neighbour term is used only if its covariance with the validation errors exceeds this many standard errors.
_MIN_Z_SCORE = 2.5


@dataclass(frozen=True, eq=False)
class ResidualCorrection:
    neighbours: Annotated[ResidualNeighbours | None, Stored("ties")]
    temporal_effects: Annotated[TemporalEffects | None, Stored("sittings")]
    calibration: Annotated[OrdinalCalibration | None, Stored("steps")]

    @staticmethod
    def fit(
        pilot: LowRankPosterior,
        validation: UserInteractions,
        item_features: Array,
        calibration: OrdinalCalibration | None,
    ) -> ResidualCorrection:
        """Fits the three parts in turn. The neighbours come first, since they also serve pairs without a timestamp.

        Args:
            pilot: A posterior that was sampled without the ratings of `validation`.
            validation: The ratings that the coefficients are fitted to.
            item_features: The reduced features, of shape (item_count, component_count).
            calibration: The uncalibrated levels, or None on a continuous scale.
        """
        train, pairs = pilot.histories, validation.ratings
        residuals, means, deviations = _run_pilot_predictions(pilot, pairs)
        errors = standardise_ratings(pairs, pilot.mean, pilot.std).data - means

        neighbours = ResidualNeighbours.from_residuals(residuals, item_features).fit_dampings(residuals, pairs)
        terms = neighbours.compute_terms(residuals, pairs)
        neighbours = replace(neighbours, coefficients=_fit_neighbour_coefficients(terms, errors))
        corrections = terms @ neighbours.coefficients

        effects = _create_temporal_effects(train)
        if effects and train.timestamps is not None and validation.timestamps is not None:
            history = standardise_ratings(train.ratings, pilot.mean, pilot.std), residuals.data, train.timestamps
            terms = effects.predict(*history, pairs.with_data(means), validation.timestamps)
            coefficients = fit_scaled_bayesian_ridge(terms, errors - corrections, TERM_GROUPS)
            effects = replace(effects, coefficients=coefficients[:, None])
            corrections = corrections + terms @ coefficients

        if calibration:
            is_sampled = np.arange(len(pairs)) % -(-len(pairs) // _MAX_CALIBRATION_RATINGS) == 0
            predictions = pilot.mean + pilot.std * (means + corrections)
            moments = predictions[is_sampled], pilot.std * deviations[is_sampled]
            calibration = calibration.calibrate(train.ratings, pairs.filter_entries(is_sampled), *moments)
        return ResidualCorrection(neighbours, effects, calibration)

    def refit_neighbours(self, posterior: LowRankPosterior, item_features: Array) -> ResidualCorrection:
        """A copy with the same coefficients, whose neighbours come from all the training ratings."""
        if self.neighbours is None:
            return self
        neighbours = ResidualNeighbours.from_residuals(posterior.compute_training_residuals(), item_features)
        return replace(self, neighbours=neighbours.with_coefficients_from(self.neighbours))


def _fit_neighbour_coefficients(terms: Array, errors: Array) -> Array:
    """On sparse data a few pairs dominate a term and may agree with it by chance, so each term is tested first."""
    products = terms.astype(np.float64) * errors[:, None]
    is_significant = products.sum(axis=0) > _MIN_Z_SCORE * np.sqrt(np.square(products).sum(axis=0))
    return np.maximum(fit_scaled_bayesian_ridge(terms * is_significant, errors, np.arange(terms.shape[1])), 0)


def _run_pilot_predictions(pilot: LowRankPosterior, pairs: CsrMatrix) -> tuple[CsrMatrix, Array, Array]:
    """The pilot's training residuals, and its means and standard deviations for `pairs`."""

    def predict_block(users: Array) -> tuple[Array, Array, Array]:
        posteriors, block = pilot.solve_users(users), pairs.take_rows(users)
        residuals = pilot.compute_residuals(posteriors).data
        return residuals, pilot.predict_means(posteriors, block), pilot.predict_deviations(posteriors, block)

    ratings = pilot.histories.ratings
    blocks = map_user_blocks(np.flatnonzero(ratings.nnz_per_row + pairs.nnz_per_row), predict_block, "validating")
    residuals, means, deviations = map(np.concatenate, zip(*blocks))
    return ratings.with_data(residuals), means, deviations


def _create_temporal_effects(train: UserInteractions) -> TemporalEffects | None:
    if train.timestamps is None:
        return None
    ratings = train.ratings
    users = np.arange(0, ratings.row_count, -(-len(ratings) // _TIME_SCALE_SAMPLE_SIZE))
    return TemporalEffects.from_timestamps(ratings.take_rows(users), train.timestamps[ratings.get_entry_indices(users)])
