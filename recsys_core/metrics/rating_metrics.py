"""Metrics of predicted ratings. docs/experiments.md defines them for users."""

from typing import TYPE_CHECKING

from recsys_core.metrics.base import InputKind, Metric, MetricResult, UserSums

if TYPE_CHECKING:
    from numpy import ndarray as Array

    from recsys_core.metrics.rating import Predictions, RatingProbabilities

_MIN_PROBABILITY = 1e-12
_CALIBRATION_BIN_COUNT = 10


class Mae(Metric["Predictions"]):
    name, label = "mae", "MAE"
    input_kind = InputKind.PREDICTIONS
    higher_is_better = False
    is_primary = True

    def sum_errors(self, data: Predictions) -> UserSums:
        return data.absolute_errors

    def compute(self, data: Predictions) -> float:
        counts, totals = self.sum_errors(data)
        return float((float(totals.sum()) / float(counts.sum())) ** self.power)

    def evaluate(self, data: Predictions, with_user_sums: bool) -> MetricResult | None:
        counts, totals = self.sum_errors(data)
        return MetricResult(self.compute(data), UserSums(counts.astype("float32"), totals.astype("float32")))


class Rmse(Mae):
    name, label = "rmse", "RMSE"
    power = 0.5

    def sum_errors(self, data: Predictions) -> UserSums:
        return data.squared_errors


class WarmRmse(Rmse):
    name, label = "rmse_warm", "Warm-user RMSE"
    is_primary = False
    selects_cold_users = False

    def sum_errors(self, data: Predictions) -> UserSums:
        is_selected = data.is_cold_user == self.selects_cold_users
        return UserSums(*(sums.sum(axis=1) * is_selected for sums in data.squared_errors))

    def compute(self, data: Predictions) -> float:
        count, total = (sums.cumsum()[-1] for sums in self.sum_errors(data))
        return float(float(total / count) ** self.power)

    def evaluate(self, data: Predictions, with_user_sums: bool) -> MetricResult | None:
        return super().evaluate(data, with_user_sums) if self.sum_errors(data).counts.any() else None

    def is_reported(self, data: Predictions) -> bool:
        """Only where both warm and cold users are tested."""
        return 0 < data.squared_errors.counts[data.is_cold_user].sum() < len(data.users)


class ColdRmse(WarmRmse):
    name, label = "rmse_cold", "Cold-user RMSE"
    selects_cold_users = True


class ProbabilityMetric(Metric["RatingProbabilities"]):
    input_kind = InputKind.PROBABILITIES
    higher_is_better = False


class LogLoss(ProbabilityMetric):
    name, label = "log_loss", "Log loss"

    def compute(self, data: RatingProbabilities) -> Array:
        import numpy as np

        return -np.log(np.maximum(data.true_probabilities, _MIN_PROBABILITY))


class CalibrationError(ProbabilityMetric):
    """Bins all probabilities by value. It is the mean gap between a bin's probabilities and its observed frequency.

    The bins have equal widths, and each is weighted by its size.
    """

    name, label = "calibration_error", "Calibration error"

    def compute(self, data: RatingProbabilities) -> float:
        import numpy as np

        def sum_by_bin(probabilities: Array, weights: Array | None) -> Array:
            bins = np.minimum(probabilities * _CALIBRATION_BIN_COUNT, _CALIBRATION_BIN_COUNT - 1).astype(np.uint8)
            return np.bincount(bins, weights, _CALIBRATION_BIN_COUNT)

        expected_counts = sum(sum_by_bin(column, column) for column in data.probabilities.T)
        observed_counts = sum_by_bin(data.true_probabilities, None)
        return float(np.abs(expected_counts - observed_counts).sum() / data.probabilities.size)


class MedianMae(ProbabilityMetric):
    name, label = "mae_of_median", "MAE of median"

    def compute(self, data: RatingProbabilities) -> Array:
        return abs(data.median_ratings - data.ratings)
