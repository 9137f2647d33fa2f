"""The settings of BPR."""

from recsys_core.models.config import Capability
from recsys_core.models.ranking.config import RankingConfig
from recsys_core.parameters.fields import declare_parameter


class BprConfig(RankingConfig):
    name = "bpr"
    implementation = "bpr.model:Bpr"
    capabilities = RankingConfig.capabilities | Capability.GIVE_FACTORS

    factors: int = declare_parameter(64, "Latent factors.", search=(16, 256), ge=1, le=4096)
    epochs: int = declare_parameter(60, "Passes over the data.", ge=1, le=100_000)
    rate: float = declare_parameter(0.15, "The first epoch's learning rate.", search=(0.01, 0.3), gt=0)
    regularisation: float = declare_parameter(0.01, "lambda, for each sample.", search=(0.001, 0.1), ge=0)
