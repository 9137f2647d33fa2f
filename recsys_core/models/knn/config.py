"""The settings of the neighbourhood models and of each similarity."""

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Literal

from recsys_core.errors import SettingsError, cite
from recsys_core.models.baseline.config import BaselineConfig, BiasConfig
from recsys_core.models.config import ModelConfig
from recsys_core.parameters.fields import declare_parameter
from recsys_core.parameters.group import ParameterGroup, declare_group, declare_variants
from recsys_core.parameters.plugin_code import PluginCall


class RatingSimilarity(ParameterGroup):
    """Between two items, whose ratings by the users who rated both are x and y. Between users, the roles swap."""

    # A formula of `similarity_kernels`, and what is subtracted from each rating first.
    formula: ClassVar[Literal["pearson", "cosine", "shrunk", "msd"]]
    centre: ClassVar[Literal["nothing", "item mean", "user mean", "baseline"]] = "nothing"


class Pearson(RatingSimilarity):
    """sum (x - mean x)(y - mean y) / sqrt(sum (x - mean x)^2 sum (y - mean y)^2)"""

    name = formula = "pearson"


class Cosine(RatingSimilarity):
    """sum x y / sqrt(sum x^2 sum y^2)"""

    name: ClassVar[str] = "cosine"
    formula = "cosine"

    norm: Literal["co-rated", "whole"] = declare_parameter(
        "co-rated", "Which ratings the cosine similarities' norms cover."
    )


class Correlation(Cosine):
    name, centre = "correlation", "item mean"


class AdjustedCosine(Cosine):
    name, centre = "adjusted-cosine", "user mean"


class MeanSquaredDifference(RatingSimilarity):
    """1 / (1 + mean (x - y)^2), in rating units"""

    name = formula = "msd"


class PearsonBaseline(RatingSimilarity):
    """The cosine of the plain baseline's residuals, times (n - 1) / (n - 1 + shrinkage) for n co-raters."""

    name, formula, centre = "pearson-baseline", "shrunk", "baseline"

    shrinkage: float = declare_parameter(100.0, "For pearson-baseline and neighbour lists.", ge=0)
    biases: BiasConfig = declare_group(BiasConfig)


class ContentSimilarity(ParameterGroup):
    """Between two items' feature vectors."""

    is_centred: ClassVar[bool]

    standardise_features: bool = declare_parameter(
        False, "For content similarities: give each feature mean 0 and variance 1."
    )


class ContentPearson(ContentSimilarity):
    name, is_centred = "content-pearson", True


class ContentCosine(ContentSimilarity):
    name, is_centred = "content-cosine", False


_RATING_SIMILARITIES = Pearson, Cosine, Correlation, AdjustedCosine, MeanSquaredDifference, PearsonBaseline
SIMILARITIES: dict[str, type[ParameterGroup]] = {
    variant.name: variant for variant in (*_RATING_SIMILARITIES, ContentPearson, ContentCosine)
}


class NeighbourSearchConfig(ParameterGroup):
    """How the neighbours of each item, or of each user, are selected."""

    similarity: RatingSimilarity | ContentSimilarity | PluginCall = declare_variants(
        SIMILARITIES, "pearson", f"One of {', '.join(SIMILARITIES)}; or FILE.py:FUNCTION."
    )
    negative: bool = declare_parameter(False, "Let neighbours with negative similarity count.")
    model_size: int | None = declare_parameter(
        None, "Keep this many neighbours of each item. Default: all.", ge=1, le=10**9
    )
    symmetric_lists: bool = declare_parameter(
        False, "With --model-size: an item also keeps each item that keeps it.", lambda config: config.model_size
    )


def _declare_neighbour_count() -> Any:
    return declare_parameter(40, "Neighbours in each prediction.", search=(5, 500), ge=1, le=10**9)


class ItemKnnConfig(ModelConfig):
    implementation = "knn.item_knn:ItemKnn"

    baseline: BaselineConfig = declare_group(BaselineConfig, lambda config: config.prediction == "baseline")
    k: int = _declare_neighbour_count()
    prediction: Literal["baseline", "mean-centred", "weighted-sum", "regression"] = declare_parameter(
        "baseline", "How neighbours' ratings are combined."
    )
    search: NeighbourSearchConfig = declare_group(NeighbourSearchConfig)
    # Sarwar's rules need a baseline only where there is no neighbour.
    fallback: BiasConfig = declare_group(BiasConfig, lambda config: config.prediction in ("weighted-sum", "regression"))

    @property
    def name(self) -> str:  # type: ignore[override]
        """The registry name of the variant that these parameters select, which result rows show."""
        if self.prediction == "baseline":
            return "knn-content" if isinstance(self.search.similarity, ContentSimilarity) else "knn-baseline"
        return "knn-means" if self.prediction == "mean-centred" else "item-knn"

    @property
    def uses_features(self) -> bool:  # type: ignore[override]
        return self.baseline.uses_features or not isinstance(self.search.similarity, RatingSimilarity)

    @property
    def uses_timestamps(self) -> bool:  # type: ignore[override]
        return isinstance(self.search.similarity, PluginCall)

    @property
    def training_user_dependency(self) -> str | None:  # type: ignore[override]
        similarity = self.search.similarity
        stores_table = self.search.model_size is not None or isinstance(similarity, PluginCall)
        if stores_table or not (isinstance(similarity, RatingSimilarity) or self.prediction == "regression"):
            return None
        return f"it computes neighbours from the training ratings, unless {cite('model_size', 200)} stores them"

    @property
    def batch_key(self) -> Hashable:
        return self.search.similarity


def resolve_content_similarity(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """For kNNContent, `cosine` means the cosine of the features."""
    content_name = f"content-{values['similarity']}"
    return {**values, "similarity": content_name} if content_name in SIMILARITIES else values


class UserKnnConfig(ModelConfig):
    name = "user-knn"
    implementation = "knn.user_knn:UserKnn"
    training_user_dependency = "its neighbours are the training users"

    k: int = _declare_neighbour_count()
    search: NeighbourSearchConfig = declare_group(NeighbourSearchConfig)

    def model_post_init(self, context: Any) -> None:
        if not isinstance(self.search.similarity, RatingSimilarity):
            raise SettingsError("user-knn compares users by their ratings. Choose a built-in similarity of ratings.")
        if self.search.symmetric_lists:
            raise SettingsError(f"{cite('symmetric_lists', True)} applies to items' neighbours, not to user-knn.")

    @property
    def batch_key(self) -> Hashable:
        return self.search.similarity
