"""The settings of `bayes`."""

from recsys_core.models.config import DEFAULT_CAPABILITIES, Capability, ModelConfig
from recsys_core.parameters.fields import declare_parameter


class BayesConfig(ModelConfig):
    name = "bayes"
    implementation = "bayes.model:Bayes"
    capabilities = DEFAULT_CAPABILITIES | Capability.GIVE_INTERVALS | Capability.GIVE_FACTORS
    capabilities |= Capability.USE_PAIR_TIMES
    uses_features = uses_user_features = uses_timestamps = True

    rank: int = declare_parameter(46, "bayes: latent factors.", search=(4, 64), ge=1, le=254)
    draws: int = declare_parameter(120, "bayes: Gibbs draws.", ge=4, le=100_000)
