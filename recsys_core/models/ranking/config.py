"""The settings of the ranking models."""

from collections.abc import Callable
from typing import Any, Literal

from recsys_core.models.config import Capability, ModelConfig
from recsys_core.parameters.fields import declare_parameter
from recsys_core.parameters.group import declare_group

Weighting = Literal["auto", "none", "tf-idf", "bm25"]


class RankingConfig(ModelConfig):
    capabilities = Capability.RANK | Capability.LEARN_FROM_EVENTS | Capability.EXPLAIN | Capability.SERVE_NEW_USERS


def _declare_k(search: tuple[int, int]) -> Any:
    return declare_parameter(100, "Neighbours in each list.", search=search, ge=1, le=10**9)


def _declare_shrinkage(default: float) -> Any:
    description = "Added to the product of the norms."
    return declare_parameter(default, description, lambda config: config.normalise, search=(0, 1000), ge=0, le=1e9)


def _declare_weighting(default: Weighting) -> Any:
    return declare_parameter(default, "Neighbour lists: how vectors are weighted. auto is tf-idf for sparse counts.")


def _declare_factors(default: int, search: tuple[int, int]) -> Any:
    return declare_parameter(default, "Latent factors.", search=search, ge=1, le=4096)


def _declare_alpha(default: float, search: tuple[float, float] = (0, 1)) -> Any:
    return declare_parameter(
        default,
        "rp3beta: the power of each step. Graph filters: the singular vectors' weight.",
        search=search,
        ge=0,
        le=5,
    )


def _declare_beta(default: float, search: tuple[float, float]) -> Any:
    return declare_parameter(default, "rp3beta and chebycf: the power of an item's count.", search=search, ge=0, le=5)


def _declare_vectors() -> Any:
    return declare_parameter(256, "Graph filters: singular vectors.", search=(16, 256), ge=0, le=4096)


class EaseConfig(RankingConfig):
    name = "ease"
    implementation = "ranking.ease:Ease"

    ridge: float = declare_parameter(500.0, "ease: lambda.", search=(10, 10_000), ge=0.01, le=1e9)


class Rp3betaConfig(RankingConfig):
    name = "rp3beta"
    implementation = "ranking.neighbour_models:Rp3beta"

    k: int = _declare_k(search=(10, 1000))
    alpha: float = _declare_alpha(1.0, search=(0, 1.5))
    beta: float = _declare_beta(0.5, search=(0, 1))


class NeighbourListsConfig(RankingConfig):
    k: int = _declare_k(search=(5, 500))
    shrinkage: float = _declare_shrinkage(0.0)
    normalise: bool = declare_parameter(True, "Neighbour lists: divide each dot product by the vectors' norms.")
    weighting: Weighting = _declare_weighting("none")


class ItemListsConfig(NeighbourListsConfig):
    name = "item-lists"
    implementation = "ranking.neighbour_models:ItemLists"


class UserListsConfig(NeighbourListsConfig):
    name = "user-lists"
    implementation = "ranking.neighbour_models:UserLists"
    training_user_dependency = "its neighbours are the training users"

    user_similarity: Literal["cosine", "correlation"] = declare_parameter(
        "cosine", "user-lists: how users are compared.", lambda config: config.normalise
    )


class ContentKnnConfig(NeighbourListsConfig):
    name = "item-knn-cbf"
    implementation = "ranking.content_knn:ContentKnn"
    uses_features = True

    k: int = _declare_k(search=(5, 1000))
    weighting: Weighting = _declare_weighting("auto")


class HybridKnnConfig(ContentKnnConfig):
    name = "item-knn-cfcbf"
    implementation = "ranking.content_knn:HybridKnn"

    shrinkage: float = _declare_shrinkage(100.0)
    feature_weight: float = declare_parameter(
        1.0, "item-knn-cfcbf: multiplies the features.", search=(0.1, 10), gt=0, le=1e4
    )


def _has_base_model(name: str) -> Callable[[ProfileRankerConfig], bool]:
    return lambda config: config.base_model == name


class ProfileRankerConfig(RankingConfig):
    name = "ranking-sui"
    implementation = "ranking.profile_ranker:ProfileRanker"
    uses_features = True

    profile: Literal["norm", "w-biased"] = declare_parameter("norm", "The user profile behind s_ui.")
    measure: Literal["pearson", "cosine"] = declare_parameter("pearson", "How s_ui compares a profile with an item.")
    profile_weighting: Weighting = declare_parameter("auto", "ranking-sui: how the features of s_ui are weighted.")
    base_model: Literal["none", "item-lists", "rp3beta", "item-knn-cbf", "item-knn-cfcbf"] = declare_parameter(
        "none", "ranking-sui: the model to whose score s_ui is added."
    )
    profile_weight: float = declare_parameter(
        0.1, "ranking-sui: the weight of s_ui.", lambda config: config.base_model != "none", (0.01, 10), ge=0, le=1e6
    )
    item_lists: ItemListsConfig = declare_group(ItemListsConfig, _has_base_model(ItemListsConfig.name))
    rp3beta: Rp3betaConfig = declare_group(Rp3betaConfig, _has_base_model(Rp3betaConfig.name))
    content_knn: ContentKnnConfig = declare_group(ContentKnnConfig, _has_base_model(ContentKnnConfig.name))
    hybrid_knn: HybridKnnConfig = declare_group(HybridKnnConfig, _has_base_model(HybridKnnConfig.name))

    @property
    def base_config(self) -> RankingConfig | None:
        configs = self.item_lists, self.rp3beta, self.content_knn, self.hybrid_knn
        return next((config for config in configs if config.name == self.base_model), None)


class PureSvdConfig(RankingConfig):
    name = "pure-svd"
    implementation = "ranking.pure_svd:PureSvd"
    capabilities = RankingConfig.capabilities | Capability.GIVE_FACTORS

    factors: int = _declare_factors(32, search=(4, 512))


class IalsConfig(RankingConfig):
    name = "ials"
    implementation = "ranking.ials:Ials"
    capabilities = RankingConfig.capabilities | Capability.GIVE_FACTORS

    factors: int = _declare_factors(64, search=(16, 256))
    epochs: int = declare_parameter(15, "Passes over the data.", ge=1, le=100_000)
    regularisation: float | None = declare_parameter(
        None, "lambda. None has it follow the data.", search=(0.0001, 0.2), gt=0
    )
    unobserved_weight: float = declare_parameter(
        0.1, "ials: the weight of every pair, seen or not.", search=(0.003, 1), gt=0, le=1000
    )
    scale_regularisation: bool = declare_parameter(True, "ials: multiply lambda by each row's total weight.")


class GfCfConfig(RankingConfig):
    name = "gf-cf"
    implementation = "ranking.graph_filters:GfCf"
    training_user_dependency = "it filters each history through the graph of the training interactions"

    vectors: int = _declare_vectors()
    alpha: float = _declare_alpha(0.3)


class ChebyCfConfig(RankingConfig):
    name = "chebycf"
    implementation = "ranking.graph_filters:ChebyCf"
    training_user_dependency = GfCfConfig.training_user_dependency

    vectors: int = _declare_vectors()
    alpha: float = _declare_alpha(0.2)
    beta: float = _declare_beta(0.4, search=(0, 0.5))
    order: int = declare_parameter(8, "chebycf: the polynomial's degree, K.", ge=1, le=100)
    flatness: float = declare_parameter(
        1.5, "chebycf: phi, which flattens the filter's middle.", search=(1, 20), gt=0, le=100
    )
