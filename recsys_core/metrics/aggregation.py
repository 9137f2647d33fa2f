"""Aggregates the values that a metric computes into its result and its per-user statistic."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.metrics.base import InputKind, MetricResult, UserSums

JACKKNIFE_GROUP_COUNT = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricInput:
    """A model's output on a test set, as rows that each belong to one user.

    Args:
        users: Shape (rows,), the user index of each row, ascending.
        user_ids: The id of each user in the dataset, by index.
    """

    input_kind: ClassVar[InputKind]
    # The fields that have an entry for each row, apart from `users`.
    row_fields: ClassVar[tuple[str, ...]]

    users: Array
    user_ids: list[str]

    def filter_rows(self, mask: Array) -> Self:
        """Keeps the rows in `mask`, which has shape (rows,)."""
        arrays = {name: getattr(self, name) for name in ("users", *self.row_fields)}
        return replace(self, **{name: array[mask] for name, array in arrays.items() if array is not None})

    def aggregate(self, compute: Callable[[Self], Array | float], with_user_sums: bool) -> MetricResult | None:
        """Applies a metric's `compute`. Returns None if there are no rows."""
        if not len(self.users):
            return None
        values = compute(self)
        if np.ndim(values) == 0:
            pseudovalues = self._compute_pseudovalues(compute, float(values)) if with_user_sums else None
            return MetricResult(float(values), pseudovalues, is_grouped=True)
        mean = float(np.mean(values, dtype=np.float64))
        if not with_user_sums:
            return MetricResult(mean)
        counts = np.bincount(self.users, minlength=len(self.user_ids))
        return MetricResult(mean, UserSums(counts, np.bincount(self.users, values, len(self.user_ids))))

    def _compute_pseudovalues(self, compute: Callable[[Self], Array | float], value: float) -> UserSums | None:
        """The delete-a-group jackknife. With G groups of users, and m_g the metric without group g:

            pseudovalue_g = value + (G - 1) * (mean(m) - m_g)

        Their mean is `value`, and the variance of that mean is the jackknife's estimate for the metric. A user's group
        depends on their id alone, so pseudovalues are paired across models and splits as users are.
        """
        user_groups = np.array([zlib.crc32(user_id.encode(errors="replace")) for user_id in self.user_ids])
        row_groups = user_groups[self.users] % JACKKNIFE_GROUP_COUNT
        groups = np.unique(row_groups)
        if len(groups) < 2:
            return None
        replicates = np.array([compute(self.filter_rows(row_groups != group)) for group in groups], np.float64)
        counts, totals = np.zeros((2, JACKKNIFE_GROUP_COUNT))
        counts[groups] = 1
        totals[groups] = value + (len(groups) - 1) * (replicates.mean() - replicates)
        return UserSums(counts, totals)
