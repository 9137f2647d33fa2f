"""The settings of SLIM."""

from recsys_core.models.ranking.config import RankingConfig
from recsys_core.parameters.fields import declare_parameter

MAX_ALPHA = 5


class SlimConfig(RankingConfig):
    name = "slim"
    implementation = "slim.model:Slim"

    k: int = declare_parameter(500, "slim: the weights that each item keeps.", search=(20, 1000), ge=1, le=10**9)
    alpha: float | None = declare_parameter(
        None, "slim: the penalty's strength. None has it follow the data.", search=(0.0001, 1), gt=0, le=MAX_ALPHA
    )
    l1_ratio: float = declare_parameter(0.005, "slim: the L1 fraction of the penalty.", search=(1e-5, 0.1), ge=0, le=1)
    tolerance: float = declare_parameter(
        0.001, "slim: the step, relative to an item's largest weight, at which its solver stops.", ge=1e-5, lt=1
    )
