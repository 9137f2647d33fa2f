"""The settings of the sequential models."""

from typing import Any, Literal

from recsys_core.models.ranking.config import RankingConfig
from recsys_core.parameters.fields import declare_parameter

MAX_HISTORY_LENGTH = 1000


def _declare_history_length(default: int) -> Any:
    description = "sequential-rules and pctm: how many of a user's latest events are scored from."
    return declare_parameter(default, description, ge=1, le=MAX_HISTORY_LENGTH)


class SequentialConfig(RankingConfig):
    uses_timestamps = uses_event_order = True


class TransitionConfig(SequentialConfig):
    skip_latest: int = declare_parameter(
        0, "Transition models: how many of each user's latest events are left out of the counts.", ge=0, le=10**9
    )
    count_repeats: bool = declare_parameter(
        False, "Transition models: count every transition, not only each user's closest for each pair of items."
    )


class MarkovConfig(TransitionConfig):
    name = "markov"
    implementation = "sequential.transition_models:Markov"


class WeightedTransitionConfig(TransitionConfig):
    window: int = declare_parameter(
        20,
        "sequential-rules and pctm: the largest distance, in events, of a transition.",
        search=(2, 50),
        ge=1,
        le=1000,
    )
    distance_weighting: Literal["power", "geometric", "log"] = declare_parameter(
        "power", "The weight of a transition over d events: d^-power, decay^(d - 1), or 1 / log10(d + 1.7)."
    )
    distance_power: float = declare_parameter(
        1.0,
        "For the power weighting of distances.",
        when=lambda config: config.distance_weighting == "power",
        search=(0, 2),
        ge=0,
        le=10,
    )
    distance_decay: float = declare_parameter(
        0.7,
        "For the geometric weighting of distances.",
        when=lambda config: config.distance_weighting == "geometric",
        gt=0,
        le=1,
    )


class SequentialRulesConfig(WeightedTransitionConfig):
    name = "sequential-rules"
    implementation = "sequential.transition_models:SequentialRules"

    model_size: int | None = declare_parameter(None, "Keep this many successors of each item. Default: all.", ge=1)
    idf_scaling: bool = declare_parameter(False, "sequential-rules: lower the weight of rules from frequent items.")
    history_length: int = _declare_history_length(20)
    history_power: float = declare_parameter(
        2.0, "sequential-rules: the j-th latest event has the weight j^-power.", search=(0, 3), ge=0, le=10
    )


class PctmConfig(WeightedTransitionConfig):
    name = "pctm"
    implementation = "sequential.transition_models:Pctm"

    smoothing: float | None = declare_parameter(
        None, "pctm: tau, the prior's total count. Default: the number of items.", search=(30, 100_000), ge=1e-6
    )
    popularity_power: float = declare_parameter(
        0.0, "pctm: lambda, the weight of ln(1 + an item's count).", search=(-0.5, 0.2), ge=-10, le=10
    )
    history_length: int = _declare_history_length(50)
    history_decay: float = declare_parameter(
        0.5, "pctm: the ratio of an event's weight to that of the next, in the head.", search=(0.3, 1), gt=0, le=1
    )
    head_length: int = declare_parameter(10, "pctm: how many of the latest events form the head.", ge=1, le=10**9)
    tail_weight: float = declare_parameter(
        0.2, "pctm: the weight that the events before the head share equally.", ge=0, lt=1
    )


class TifuKnnConfig(SequentialConfig):
    name = "tifu-knn"
    implementation = "sequential.tifu_knn:TifuKnn"
    training_user_dependency = "its neighbours are the training users"

    k: int = declare_parameter(300, "Neighbours of each user.", search=(20, 1500), ge=1, le=10**9)
    basket_groups: int = declare_parameter(
        3, "tifu-knn: m, the number of groups that a user's baskets form.", search=(1, 15), ge=1, le=100
    )
    basket_decay: float = declare_parameter(
        0.9, "tifu-knn: the ratio of a basket's weight to that of the next.", search=(0.5, 1), gt=0, le=1
    )
    group_decay: float = declare_parameter(
        0.7, "tifu-knn: r, the ratio of a group's weight to that of the next.", search=(0.3, 1), gt=0, le=1
    )
    own_weight: float = declare_parameter(
        0.7, "tifu-knn: alpha, the weight of the user's own vector against the neighbours'.", search=(0, 1), ge=0, le=1
    )
