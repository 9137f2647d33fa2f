"""The metric interface. Configs import every metric, so NumPy is imported only inside the methods that need it."""

from abc import ABC, abstractmethod
from enum import StrEnum
from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    from numpy import ndarray as Array

    from recsys_core.metrics.aggregation import MetricInput
    from recsys_core.parameters.plugin_code import PluginCode


# Rating errors are also summed by thirds of the items, by popularity, and of the users, by activity.
STRATUM_COUNT = 3


class InputKind(StrEnum):
    """What a model must produce for a metric."""

    PREDICTIONS = "predictions"
    PROBABILITIES = "probabilities"
    RANKINGS = "rankings"


class UserSums(NamedTuple):
    """The per-user statistic behind a metric's intervals: the metric is (sum of totals / sum of counts) ** power.

    Both arrays have shape (users,), or (users, item strata). For a run with several splits, it is (splits, users).
    """

    counts: Array
    totals: Array


class MetricResult(NamedTuple):
    value: float
    user_sums: UserSums | None = None
    # Whether each row of `user_sums` is a jackknife group of users, rather than one user.
    is_grouped: bool = False


class Metric[Input: MetricInput](ABC):
    """A subclass sets the attributes without a default, implements `compute`, and is listed in `registry.METRICS`."""

    # Its result column, and its value for the option `metric`.
    name: str
    label: str
    input_kind: InputKind
    higher_is_better: bool
    # Every run stores a primary metric's `UserSums`, and reports its standard deviation over the splits.
    # For any other metric, only a run that requests it does so.
    is_primary: ClassVar[bool] = False
    # See `UserSums`.
    power: ClassVar[float] = 1.0

    @abstractmethod
    def compute(self, data: Input) -> Array | float:
        """Returns either a value for each row of `data`, whose mean is the metric, or the metric itself.

        A row is one user's ranking or one test rating. Intervals for a single value come from a jackknife over users.
        """

    def evaluate(self, data: Input, with_user_sums: bool) -> MetricResult | None:
        """Returns None where the metric is undefined on `data`."""
        return data.aggregate(self.compute, with_user_sums)

    def is_reported(self, data: Input) -> bool:
        """Whether a run that does not request this metric has its column."""
        return True

    def list_plugins(self) -> list[PluginCode]:
        return []

    @property
    def reference(self) -> str:
        """The text that selects it in a config."""
        return self.name

    @property
    def requires_rankings(self) -> bool:
        return self.input_kind is InputKind.RANKINGS

    @property
    def direction(self) -> int:
        """1 if higher is better, and otherwise -1."""
        return 1 if self.higher_is_better else -1

    def format_label(self, top_n: object = None) -> str:
        """`nDCG`, or with a cutoff `nDCG@10`."""
        return f"{self.label}@{top_n}" if top_n and self.requires_rankings else self.label
