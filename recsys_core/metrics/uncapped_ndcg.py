"""The nDCG of the next-basket literature (Li et al. 2023)."""

from typing import TYPE_CHECKING

from recsys_core.metrics.ranking_metrics import RankingMetric

if TYPE_CHECKING:
    from numpy import ndarray as Array

    from recsys_core.metrics.ranking import Rankings


class UncappedNdcg(RankingMetric):
    """The ideal ranking holds all of a user's R relevant items, even if R exceeds the cutoff.

    nDCG = (sum over the hits of 1 / log2(rank + 1)) / (sum over r = 1..R of 1 / log2(r + 1))
    """

    name, label = "uncapped_ndcg", "Uncapped nDCG"
    is_primary = False

    def compute(self, data: Rankings) -> Array:
        import numpy as np

        cutoff = data.is_hit.shape[1]
        discounts = 1 / np.log2(np.arange(max(cutoff, data.relevant_counts.max())) + 2)
        gains = (data.is_hit * discounts[:cutoff]).sum(axis=1)
        return np.asarray(gains / discounts.cumsum()[data.relevant_counts - 1])
