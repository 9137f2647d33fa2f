"""Metrics of top-N rankings. docs/ranking.md defines them for users."""

from typing import TYPE_CHECKING

from recsys_core.metrics.base import InputKind, Metric, MetricResult

if TYPE_CHECKING:
    from numpy import ndarray as Array

    from recsys_core.metrics.ranking import Rankings


class RankingMetric(Metric["Rankings"]):
    input_kind = InputKind.RANKINGS
    higher_is_better = True
    is_primary = True


class Precision(RankingMetric):
    name, label = "precision", "Precision"

    def compute(self, data: Rankings) -> Array:
        return data.hit_counts / data.top_n


class Recall(RankingMetric):
    name, label = "recall", "Recall"

    def compute(self, data: Rankings) -> Array:
        return data.hit_counts / data.relevant_counts


class CappedRecall(RankingMetric):
    name, label = "capped_recall", "Capped recall"

    def compute(self, data: Rankings) -> Array:
        return data.hit_counts / data.capped_relevant_counts


class Ndcg(RankingMetric):
    name, label = "ndcg", "nDCG"

    def compute(self, data: Rankings) -> Array:
        from recsys_core.metrics.ranking import compute_ndcg

        return compute_ndcg(data.is_hit, data.relevant_counts)


class HitRate(RankingMetric):
    name, label = "hit_rate", "Hit rate"

    def compute(self, data: Rankings) -> Array:
        return data.hit_counts.clip(max=1)


class ReciprocalRank(RankingMetric):
    name, label = "mrr", "MRR"

    def compute(self, data: Rankings) -> Array:
        return data.is_hit.any(axis=1) / (data.is_hit.argmax(axis=1) + 1)


class AveragePrecision(RankingMetric):
    name, label = "map", "MAP"

    def compute(self, data: Rankings) -> Array:
        return data.precision_sums / data.relevant_counts


class CappedAveragePrecision(RankingMetric):
    name, label = "capped_map", "Capped MAP"

    def compute(self, data: Rankings) -> Array:
        return data.precision_sums / data.capped_relevant_counts


class WarmNdcg(Ndcg):
    name, label = "ndcg_warm", "Warm-user nDCG"
    is_primary = False
    selects_cold_users = False

    def evaluate(self, data: Rankings, with_user_sums: bool) -> MetricResult | None:
        return super().evaluate(data.filter_rows(data.is_cold == self.selects_cold_users), with_user_sums)


class ColdNdcg(WarmNdcg):
    name, label = "ndcg_cold", "Cold-user nDCG"
    selects_cold_users = True


class RepeatOrNewMetric(RankingMetric):
    """Another metric, on the test items that are repeats or on those that are new to the user."""

    is_primary = False

    def __init__(self, metric: RankingMetric, are_repeats: bool) -> None:
        self._metric, self._are_repeats = metric, are_repeats
        self.name = f"{metric.name}_{'repeat' if are_repeats else 'new'}"
        self.label = f"{'Repeat' if are_repeats else 'New-item'} {metric.label}"

    def is_reported(self, data: Rankings) -> bool:
        return data.repeat_counts is not None

    def compute(self, data: Rankings) -> Array | float:
        return self._metric.compute(data)

    def evaluate(self, data: Rankings, with_user_sums: bool) -> MetricResult | None:
        return super().evaluate(data.select_relevant(self._are_repeats), with_user_sums)


class Coverage(RankingMetric):
    name, label = "coverage", "Coverage"
    is_primary = False

    def compute(self, data: Rankings) -> float:
        return float((data.recommendation_counts > 0).mean())


class Novelty(RankingMetric):
    """The mean, over all ranked items, of -log2 of the fraction of training users who have the item."""

    name, label = "novelty", "Novelty"
    is_primary = False

    def compute(self, data: Rankings) -> float:
        import numpy as np

        self_information = -np.log2(np.maximum(data.item_counts, 1) / data.training_user_count)
        return float((_compute_exposure(data) * self_information).sum())


class Gini(RankingMetric):
    name, label = "gini", "Gini"
    higher_is_better = False
    is_primary = False

    def compute(self, data: Rankings) -> float:
        import numpy as np

        item_count = len(data.item_counts)
        weights = 2 * np.arange(1, item_count + 1) - item_count - 1
        return float((weights * np.sort(_compute_exposure(data))).sum() / item_count)


def _compute_exposure(data: Rankings) -> Array:
    """Each item's fraction of all the entries of the rankings, with shape (items,)."""
    return data.recommendation_counts / max(data.recommendation_counts.sum(), 1)
