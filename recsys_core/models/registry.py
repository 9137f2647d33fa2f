"""The model registry. An entry here makes a model available to every command, with its flags and its docs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

from recsys_core.models.baseline.config import (
    BaselineConfig,
    PopularityConfig,
    RecentPopularityConfig,
    UserFrequencyConfig,
)
from recsys_core.models.bayes.config import BayesConfig
from recsys_core.models.blend.config import BlendConfig
from recsys_core.models.bpr.config import BprConfig
from recsys_core.models.config import ModelConfig, ResultSource
from recsys_core.models.external import ExternalConfig
from recsys_core.models.knn.config import ItemKnnConfig, UserKnnConfig, resolve_content_similarity
from recsys_core.models.plugin.config import PluginConfig
from recsys_core.models.ranking import config as ranking
from recsys_core.models.sequential import config as sequential
from recsys_core.models.slim.config import SlimConfig
from recsys_core.models.svd.config import SvdConfig, SvdPlusPlusConfig
from recsys_core.parameters import plugin_loading
from recsys_core.parameters.fields import AbsolutePath
from recsys_core.parameters.plugin_code import PluginCode
from recsys_core.parameters.spec import ParameterSpec

ParameterValues = Mapping[str, Any]


@dataclass(frozen=True)
class ModelEntry:
    label: str
    # A config class, or "package.module:Class" for a plug-in class, whose keyword arguments are its parameters.
    source: type[ModelConfig] | str
    defaults: dict[str, Any] = field(default_factory=dict)
    resolve_params: Callable[[ParameterValues], ParameterValues] = dict


_SARWAR_DEFAULTS = {"similarity": "adjusted-cosine", "norm": "whole", "prediction": "weighted-sum", "k": 30}
_CONTENT_DEFAULTS = {"similarity": "content-pearson", "k": 20}
_S_UI_DEFAULTS = {"profile": "w-biased"}

MODELS = {
    "baseline": ModelEntry("Baseline", BaselineConfig),
    "knn-baseline": ModelEntry("kNNBaseline", ItemKnnConfig),
    "knn-content": ModelEntry("kNNContent", ItemKnnConfig, _CONTENT_DEFAULTS, resolve_content_similarity),
    "svd": ModelEntry("SVD", SvdConfig),
    "svdpp": ModelEntry("SVD++", SvdPlusPlusConfig),
    "item-knn": ModelEntry("Item-item", ItemKnnConfig, _SARWAR_DEFAULTS),
    "user-knn": ModelEntry("User-user", UserKnnConfig, {"similarity": "correlation", "norm": "whole", "k": 30}),
    "knn-means": ModelEntry("kNN with means", ItemKnnConfig, {"prediction": "mean-centred"}),
    "popularity": ModelEntry("Popularity", PopularityConfig),
    "recent-popularity": ModelEntry("Recent popularity", RecentPopularityConfig),
    "user-frequency": ModelEntry("User frequency", UserFrequencyConfig),
    "bayes": ModelEntry("Bayes", BayesConfig),
    "ease": ModelEntry("EASE", ranking.EaseConfig),
    "rp3beta": ModelEntry("RP3beta", ranking.Rp3betaConfig),
    "item-lists": ModelEntry("Item lists", ranking.ItemListsConfig),
    "user-lists": ModelEntry("User lists", ranking.UserListsConfig),
    "item-knn-cbf": ModelEntry("Content kNN", ranking.ContentKnnConfig),
    "item-knn-cfcbf": ModelEntry("Hybrid kNN", ranking.HybridKnnConfig),
    "ranking-sui": ModelEntry("Ranking by s_ui", ranking.ProfileRankerConfig),
    "pure-svd": ModelEntry("PureSVD", ranking.PureSvdConfig),
    "ials": ModelEntry("iALS", ranking.IalsConfig),
    "slim": ModelEntry("SLIM", SlimConfig),
    "bpr": ModelEntry("BPR", BprConfig),
    "gf-cf": ModelEntry("GF-CF", ranking.GfCfConfig),
    "chebycf": ModelEntry("ChebyCF", ranking.ChebyCfConfig),
    "markov": ModelEntry("Markov chain", sequential.MarkovConfig),
    "sequential-rules": ModelEntry("Sequential rules", sequential.SequentialRulesConfig),
    "pctm": ModelEntry("PCTM", sequential.PctmConfig),
    "tifu-knn": ModelEntry("TIFU-KNN", sequential.TifuKnnConfig),
    "blend": ModelEntry("Blend", BlendConfig),
    # Short names for a model with the paper's best s_ui.
    "baseline-sui": ModelEntry("Baseline", BaselineConfig, _S_UI_DEFAULTS),
    "knn-baseline-sui": ModelEntry("kNNBaseline", ItemKnnConfig, _S_UI_DEFAULTS),
    "knn-content-sui": ModelEntry(
        "kNNContent", ItemKnnConfig, _CONTENT_DEFAULTS | _S_UI_DEFAULTS | {"k": 25}, resolve_content_similarity
    ),
}

# The models that experiments evaluate, and that `train` fits, if none is specified.
DEFAULT_EXPERIMENT_MODEL, DEFAULT_RATING_MODEL = "baseline", "bayes"
# The defaults for implicit feedback.
DEFAULT_RANKING_MODEL = "blend"
DEFAULT_COMPARED_RANKING_MODELS = "item-lists", "user-lists", "rp3beta", "ease", "ials", DEFAULT_RANKING_MODEL


@cache
def load_built_in_code(name: str) -> PluginCode:
    return plugin_loading.load_plugin(str(MODELS[name].source), entry_point_name=name)


def get_model_parameter_specs(name: str) -> dict[str, ParameterSpec]:
    source = MODELS[name].source
    return load_built_in_code(name).get_specs() if isinstance(source, str) else source.get_specs()


@cache
def collect_model_parameter_specs() -> dict[str, ParameterSpec]:
    """The parameters of all models. If several declare one name, the first declaration is used."""
    names = Literal[tuple(MODELS)]  # type: ignore[valid-type]
    model_help = f"One of {', '.join(MODELS)}; or FILE.py:CLASS."
    external_help = "A file of another tool's predictions or lists for the split."
    specs = {
        "model": ParameterSpec("model", names, DEFAULT_EXPERIMENT_MODEL, model_help, accepts_plugin=True),
        "external": ParameterSpec("external", AbsolutePath, None, external_help),
    }
    for name in MODELS:
        for spec in get_model_parameter_specs(name).values():
            first_spec = specs.setdefault(spec.name, spec)
            # A saved config holds each model's default, and must pass validation when it is read back.
            if spec.default is None and not first_spec.accepts_type(type(None)):
                specs[first_spec.name] = replace(first_spec, annotation=first_spec.annotation | None)
    return specs


def is_entry_point(name: str) -> bool:
    return name not in MODELS and name in plugin_loading.get_entry_points()


def resolve_model_code(value: Any) -> PluginCode | None:
    """The plug-in for a class, function, instance, reference or entry point name; None for any other value."""
    if isinstance(value, str) and is_entry_point(value):
        return plugin_loading.load_plugin(plugin_loading.get_entry_points()[value], entry_point_name=value)
    return plugin_loading.resolve_plugin(value)


def build_model_config(params: ParameterValues, reserved_names: frozenset[str] = frozenset()) -> ResultSource:
    """One run's config, from validated `params`. A plug-in does not receive the parameters in `reserved_names`."""
    if params.get("external"):
        return ExternalConfig.from_source(params["external"])
    model = params.get("model", DEFAULT_EXPERIMENT_MODEL)
    if isinstance(model, PluginCode):
        return PluginConfig.from_class(model, params, reserved_names)
    entry = MODELS[model]
    params = entry.resolve_params({**entry.defaults, **params})
    if isinstance(entry.source, str):
        return PluginConfig.from_class(load_built_in_code(model), params, reserved_names)
    return entry.source.from_params(params, reserved_names)


def get_model_label(name: str) -> str:
    return MODELS[name].label if name in MODELS else name
