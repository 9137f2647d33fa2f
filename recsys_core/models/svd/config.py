"""The settings of SVD and SVD++."""

from recsys_core.models.config import DEFAULT_CAPABILITIES, Capability, ModelConfig
from recsys_core.parameters.fields import declare_parameter


class SvdConfig(ModelConfig):
    name = "svd"
    implementation = "svd.model:Svd"
    capabilities = DEFAULT_CAPABILITIES | Capability.GIVE_FACTORS

    factors: int = declare_parameter(40, "SVD, SVD++, iALS and BPR: latent factors.", search=(8, 200), ge=1, le=4096)
    epochs: int = declare_parameter(100, "SVD, SVD++, iALS and BPR: passes over the data.", ge=1, le=100_000)
    rate: float = declare_parameter(0.002, "SVD, SVD++ and BPR: the learning rate.", gt=0)
    regularisation: float = declare_parameter(
        0.02, "SVD, SVD++, iALS and BPR: lambda. For iALS, none has it follow the data.", search=(0.005, 0.2), ge=0
    )
    initial_deviation: float = declare_parameter(0.1, "SVD and SVD++: the spread of the first factors.", gt=0, le=10)


class SvdPlusPlusConfig(SvdConfig):
    name = "svdpp"
    implementation = "svd.model:SvdPlusPlus"
