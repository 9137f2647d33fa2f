"""The settings of the baseline estimate."""

from collections.abc import Hashable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator

from recsys_core.models.config import DEFAULT_CAPABILITIES, Capability, ModelConfig
from recsys_core.parameters.fields import declare_parameter, parse_duration
from recsys_core.parameters.group import ParameterGroup, declare_group
from recsys_core.parameters.plugin_code import PluginCall


def _uses_als(config: BiasConfig) -> bool:
    return config.optimizer == "als"


def _uses_sgd(config: BiasConfig) -> bool:
    return config.optimizer == "sgd"


class BiasConfig(ParameterGroup):
    optimizer: Literal["als", "sgd"] = declare_parameter("als", "How the baseline is fitted.")
    baseline_epochs: int | None = declare_parameter(None, "Default: 10 for ALS, 20 for SGD.", ge=1, le=10_000)
    lambda_user: float = declare_parameter(15.0, "ALS: shrinks user biases.", _uses_als, search=(0.5, 50), ge=0)
    lambda_item: float = declare_parameter(10.0, "ALS: shrinks item biases.", _uses_als, search=(0.5, 50), ge=0)
    baseline_rate: float = declare_parameter(0.005, "SGD baseline: the learning rate.", _uses_sgd, gt=0)
    baseline_regularisation: float = declare_parameter(0.02, "SGD baseline: lambda.", _uses_sgd, ge=0)

    @property
    def epochs(self) -> int:
        return self.baseline_epochs or (10 if self.optimizer == "als" else 20)

    @classmethod
    def from_params(cls, values: Mapping[str, Any], reserved_names: frozenset[str] = frozenset()) -> Self:
        config = super().from_params(values, reserved_names)
        return config.copy_with(baseline_epochs=config.epochs)


def _has_s_ui(config: BaselineConfig) -> bool:
    return config.profile != "none"


def _uses_equation_15(config: BaselineConfig) -> bool:
    return _has_s_ui(config) and config.omega == "paper" and config.biases.optimizer == "als"


class BaselineConfig(ModelConfig):
    name = "baseline"
    implementation = "baseline.model:BaselineModel"

    profile: Literal["none", "norm", "biased", "w-biased"] | PluginCall = declare_parameter(
        "none", "The user profile behind s_ui; or FILE.py:FUNCTION."
    )
    measure: Literal["pearson", "cosine"] = declare_parameter(
        "pearson", "How s_ui compares a profile with an item.", _has_s_ui
    )
    signed_norm: bool = declare_parameter(
        False, "For --profile norm: scale ratings to -1..1, not 0..1.", lambda config: config.profile == "norm"
    )
    omega: Literal["holdout", "paper", "least-squares"] = declare_parameter(
        "holdout", "How s_ui's weight is fitted.", _has_s_ui
    )
    lambda_omega: float | None = declare_parameter(
        None,
        "For ALS with --omega paper. Default: from --lambda-omega-share.",
        lambda config: _uses_equation_15(config) and config.lambda_omega is not None,
    )
    # The paper's -9,500,000 is this fraction of its training ratings. On less data it would flip omega's sign.
    lambda_omega_share: float = declare_parameter(
        -0.6,
        "lambda_omega for each training rating.",
        lambda config: _uses_equation_15(config) and config.lambda_omega is None,
        gt=-1,
    )
    biases: BiasConfig = declare_group(BiasConfig)

    @property
    def uses_features(self) -> bool:  # type: ignore[override]
        return _has_s_ui(self)

    @property
    def uses_holdout_omega(self) -> bool:
        return _has_s_ui(self) and self.omega == "holdout"

    @property
    def batch_key(self) -> Hashable:
        return self.profile


class PopularityConfig(ModelConfig):
    name = "popularity"
    implementation = "baseline.popularity:Popularity"
    capabilities = DEFAULT_CAPABILITIES | Capability.LEARN_FROM_EVENTS


def _check_period(value: Any) -> str:
    text = str(value).strip().lower()
    if text != "all":
        parse_duration(text)
    return text


Period = Annotated[str, BeforeValidator(_check_period)]


class RecentPopularityConfig(ModelConfig):
    name = "recent-popularity"
    implementation = "baseline.frequency:RecentPopularity"
    capabilities = Capability.RANK | Capability.EXPLAIN | Capability.SERVE_NEW_USERS | Capability.LEARN_FROM_EVENTS
    uses_timestamps = uses_event_order = True

    period: Period = declare_parameter("28d", "The latest period whose events count as popularity, such as 7d; or all.")


class UserFrequencyConfig(RecentPopularityConfig):
    name = "user-frequency"
    implementation = "baseline.frequency:UserFrequency"

    fill: bool = declare_parameter(True, "Whether popular items follow the user's own in a list.")
    frequency_ties: Literal["popularity", "first"] = declare_parameter(
        "popularity", "Which of two equally frequent items ranks first: the more popular, or the one chosen first."
    )
