"""Whether one model's metric is better than another's, with an interval that covers users, splits and seeds.

On split s a metric is m_s = r_s^p with r_s = sum_u y_su / sum_u n_su, where user u has n_su scored cases with the
total y_su, and p is the metric's `power`. To first order, user u moves it by their influence

    f_su = p r_s^(p - 1) (y_su - r_s n_su) / sum_u n_su

For a metric that is no such ratio, each u is a jackknife group of users, n_su is 1 and y_su is its pseudovalue.

The gain g_s and its influences d_su are the differences between the two models'. Over S splits and U users, the
variance of the mean gain is clustered both ways (Cameron, Gelbach and Miller 2011):

    between users    U / (U - 1) sum_u (mean_s d_su)^2
    between splits   (var_s g_s - sum_u var_s d_su) / S, or 0 if that is negative

The subtracted term is the variance within each user and split, which both parts would otherwise count.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy import ndarray as Array

from recsys_core.metrics.base import UserSums
from recsys_core.metrics.registry import get_metric

CONFIDENCE = 0.95
# With fewer users, their mean is too far from normally distributed for the interval to be valid.
MIN_USER_COUNT = 20

Verdict = Literal["holds", "holds, but is too small to matter", "does not hold", "unclear"]
TOO_SMALL: Verdict = "holds, but is too small to matter"


@dataclass(frozen=True)
class EffectEstimate:
    """How much better the candidate's metric is than the reference's.

    Args:
        size: The gain, which is positive if the candidate is better.
        low: The lower bound of its confidence interval.
        high: The upper bound.
        min_size: A smaller gain is too small to matter.
        split_standard_error: The standard error of `size` over the splits: about how far another seed would move it.
        margin: The claimed gain, which the interval is compared with.
    """

    candidate_value: float
    reference_value: float
    size: float
    low: float
    high: float
    min_size: float = 0.0
    split_standard_error: float = 0.0
    margin: float = 0.0

    @property
    def verdict(self) -> Verdict:
        if self.high < self.margin:
            return "does not hold"
        if self.low <= self.margin:
            return "unclear"
        return TOO_SMALL if self.size < self.min_size else "holds"

    def shift(self, standard_errors: int) -> EffectEstimate:
        offset = standard_errors * self.split_standard_error
        return replace(self, size=self.size + offset, low=self.low + offset, high=self.high + offset)


def estimate_effect(
    candidate: UserSums,
    reference: UserSums | float,
    metric_name: str,
    comparison_count: int = 1,
    min_gain_percent: float = 0.0,
) -> EffectEstimate | None:
    """Returns None if fewer than `MIN_USER_COUNT` users were tested, or a split has none.

    Args:
        candidate: Arrays with shape (splits, users).
        reference: The same, or a published value, which counts as exact.
        metric_name: A registered metric.
        comparison_count: The intervals of this many gains hold jointly at `CONFIDENCE` (Bonferroni).
        min_gain_percent: The estimate's `min_size`, as a percentage of the reference's value.
    """
    from scipy.special import stdtrit

    metric = get_metric(metric_name)
    measured = [sums for sums in (candidate, reference) if isinstance(sums, UserSums)]
    user_count = min(int(sums.counts.any(axis=0).sum()) for sums in measured)
    if user_count < MIN_USER_COUNT or not all(sums.counts.any(axis=1).all() for sums in measured):
        return None
    candidate_values, candidate_influences = _linearise(candidate, metric.power)
    reference_values, reference_influences = _linearise(reference, metric.power)
    gains = metric.direction * (candidate_values - reference_values)
    variance, degrees_of_freedom = _estimate_variance(gains, candidate_influences - reference_influences, user_count)
    half_width = float(stdtrit(degrees_of_freedom, 1 - (1 - CONFIDENCE) / (2 * comparison_count))) * variance**0.5
    size, reference_value = float(gains.mean()), float(reference_values.mean())
    return EffectEstimate(
        float(candidate_values.mean()),
        reference_value,
        size,
        low=size - half_width,
        high=size + half_width,
        min_size=abs(reference_value) * min_gain_percent / 100,
        split_standard_error=float(gains.std(ddof=1)) / len(gains) ** 0.5 if len(gains) > 1 else 0.0,
    )


def _linearise(sums: UserSums | float, power: float) -> tuple[Array, Array]:
    """Returns m with shape (splits,), and f with shape (splits, users)."""
    if not isinstance(sums, UserSums):
        return np.array([sums]), np.zeros((1, 1))
    counts = sums.counts.sum(axis=1, keepdims=True)
    ratios = sums.totals.sum(axis=1, keepdims=True) / counts
    slopes = power * np.where(ratios == 0, 1, ratios) ** (power - 1)
    return ratios[:, 0] ** power, slopes * (sums.totals - ratios * sums.counts) / counts


def _estimate_variance(gains: Array, influences: Array, user_count: int) -> tuple[float, float]:
    """Returns the variance of the mean gain, and its degrees of freedom (Satterthwaite)."""
    split_count = len(gains)
    between_users = float(np.square(influences.mean(axis=0)).sum()) * user_count / (user_count - 1)
    if split_count == 1:
        return between_users, user_count - 1
    between_splits = float(gains.var(ddof=1)) / split_count
    within_cells = float(influences.var(axis=0, ddof=1).sum()) / split_count
    if between_splits <= within_cells:
        return between_users, user_count - 1
    variance = between_users + between_splits - within_cells
    degrees_of_freedom = variance**2 / (between_users**2 / (user_count - 1) + between_splits**2 / (split_count - 1))
    return variance, max(degrees_of_freedom, split_count - 1)


def combine_verdicts(effects: list[EffectEstimate | None]) -> Verdict:
    """A claim about several comparisons has the weakest of their verdicts."""
    verdicts = {effect.verdict if effect else "unclear" for effect in effects}
    weakest_first: tuple[Verdict, ...] = ("does not hold", "unclear", TOO_SMALL, "holds")
    return next((verdict for verdict in weakest_first if verdict in verdicts), "unclear")


def is_borderline(effects: list[EffectEstimate | None]) -> bool:
    """Whether the verdict would change if the gains were higher or lower by two standard errors over the splits."""
    verdicts = {combine_verdicts([effect and effect.shift(shift) for effect in effects]) for shift in (-2, 0, 2)}
    return len(verdicts) > 1
