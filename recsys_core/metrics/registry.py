"""The metrics by name. An entry in `METRICS` makes a metric a result column, and available to tune and to claim."""

import re
from typing import Any, NamedTuple

from recsys_core.errors import SettingsError, cite, quote_value
from recsys_core.metrics import ranking_metrics, rating_metrics
from recsys_core.metrics.base import InputKind, Metric
from recsys_core.metrics.plugin import PluginMetric
from recsys_core.metrics.uncapped_ndcg import UncappedNdcg
from recsys_core.parameters.plugin_loading import resolve_plugin

METRICS: dict[str, Metric[Any]] = {
    metric.name: metric
    for metric in (
        rating_metrics.Rmse(),
        rating_metrics.Mae(),
        rating_metrics.WarmRmse(),
        rating_metrics.ColdRmse(),
        rating_metrics.LogLoss(),
        rating_metrics.CalibrationError(),
        rating_metrics.MedianMae(),
        ranking_metrics.Precision(),
        ranking_metrics.Recall(),
        ranking_metrics.Ndcg(),
        ranking_metrics.HitRate(),
        ranking_metrics.ReciprocalRank(),
        ranking_metrics.AveragePrecision(),
        ranking_metrics.CappedRecall(),
        ranking_metrics.CappedAveragePrecision(),
        UncappedNdcg(),
        ranking_metrics.Coverage(),
        ranking_metrics.Novelty(),
        ranking_metrics.Gini(),
        ranking_metrics.WarmNdcg(),
        ranking_metrics.ColdNdcg(),
        ranking_metrics.RepeatOrNewMetric(ranking_metrics.Ndcg(), are_repeats=True),
        ranking_metrics.RepeatOrNewMetric(ranking_metrics.Ndcg(), are_repeats=False),
        ranking_metrics.RepeatOrNewMetric(ranking_metrics.Recall(), are_repeats=True),
        ranking_metrics.RepeatOrNewMetric(ranking_metrics.Recall(), are_repeats=False),
    )
}
MAX_TOP_N = 10_000

# Users' metrics, registered as they are loaded, so that a report can look one up by its column.
_plugin_metrics: dict[str, Metric[Any]] = {}


def find_metric(name: str) -> Metric[Any] | None:
    """The metric of the result column `name`, or None if that column is no metric."""
    return METRICS.get(name) or _plugin_metrics.get(name)


def get_metric(name: str) -> Metric[Any]:
    return METRICS.get(name) or _plugin_metrics[name]


def list_metrics(input_kind: InputKind) -> list[Metric[Any]]:
    """The built-in metrics that take this kind of input."""
    return [metric for metric in METRICS.values() if metric.input_kind is input_kind]


class MetricSelector(NamedTuple):
    """A registered metric's name, with the cutoff if one was specified, as in `ndcg@10`."""

    name: str
    top_n: int | None = None

    @property
    def metric(self) -> Metric[Any]:
        return get_metric(self.name)

    def __str__(self) -> str:
        return self.metric.reference + (f"@{self.top_n}" if self.top_n else "")

    @staticmethod
    def parse(value: Any) -> MetricSelector:
        """`value` is a built-in name or `FILE.py:CLASS`, perhaps followed by `@N`; or a user's class or instance."""
        reference, top_n = value, None
        if isinstance(value, str) and (match := re.fullmatch(r"(.*)@(\d{1,9})", value.strip())):
            reference, top_n = match[1], int(match[2])
        metric = _resolve_metric(reference)
        if metric is None or not (top_n is None or (metric.requires_rankings and 1 <= top_n <= MAX_TOP_N)):
            raise SettingsError(
                f"{cite('metric')} cannot be {quote_value(value)}. It is one of {', '.join(METRICS)}, "
                "or FILE.py:CLASS; a ranking metric may have a cutoff, as in ndcg@10."
            )
        return MetricSelector(metric.name, top_n)


def _resolve_metric(reference: Any) -> Metric[Any] | None:
    code = resolve_plugin(reference)
    if code is None:
        return METRICS.get(re.sub(r"[-\s]+", "_", str(reference).strip().lower()))
    metric = PluginMetric.from_code(code)
    if metric.name in METRICS:
        raise SettingsError(f"{code.name}.name is {metric.name!r}, which is a built-in metric. Set another name.")
    _plugin_metrics[metric.name] = metric
    return metric
