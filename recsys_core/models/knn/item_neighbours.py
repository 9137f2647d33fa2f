"""The neighbours of each item, under a built-in similarity or a plug-in function."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute import memory
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.baseline.biases import fit_plain_biases
from recsys_core.models.common.user_rows import shared_cached_property
from recsys_core.models.knn import panels
from recsys_core.models.knn.config import (
    SIMILARITIES,
    ContentSimilarity,
    ItemKnnConfig,
    PearsonBaseline,
    RatingSimilarity,
)
from recsys_core.models.knn.neighbour_table import NeighbourSelector
from recsys_core.models.knn.similarity import (
    CoRatedSimilarity,
    Similarity,
    build_feature_similarity,
    build_item_similarity,
    centre_ratings,
    count_co_rated_pairs,
    is_over_co_raters,
)
from recsys_core.models.training_set import TrainingSet
from recsys_core.parameters.plugin_code import PluginCall
from recsys_core.storage.npz import CorruptFileError
from recsys_core.storage.records import Stored
from recsys_core.storage.stages import cache_stage
from recsys_core.storage.validation import check_equal


@dataclass(frozen=True, eq=False)
class SimilaritySpec:
    """The inputs from which the untruncated neighbour table of a built-in similarity is computed. It is far smaller."""

    similarity: Annotated[str, Stored("similarity")]
    similarity_settings: Annotated[dict[str, Any], Stored("similarity_settings")]
    negative: Annotated[bool, Stored("negative")]
    # The item vectors. Exactly one of these two is set.
    vectors: Annotated[CsrMatrix | None, Stored("vectors")]
    features: Annotated[FeatureMatrix | None, Stored("features")]
    # The ratings on which the regression coefficients are fitted, if the prediction rule uses them.
    regression_ratings: Annotated[CsrMatrix | None, Stored("regressed")]

    @staticmethod
    def from_training_set(training: TrainingSet, config: ItemKnnConfig) -> SimilaritySpec:
        similarity = config.search.similarity
        assert not isinstance(similarity, PluginCall)
        vectors = _compute_item_vectors(training, similarity) if isinstance(similarity, RatingSimilarity) else None
        features = training.require_item_features("kNNContent") if vectors is None else None
        regression_ratings = training.ratings if config.prediction == "regression" else None
        parameters = similarity.name, similarity.get_params(), config.search.negative
        return SimilaritySpec(*parameters, vectors, features, regression_ratings)

    @shared_cached_property
    def source(self) -> Similarity:
        config = SIMILARITIES[self.similarity].from_params(self.similarity_settings)
        if isinstance(config, ContentSimilarity) and self.features:
            return build_feature_similarity(self.features, config)
        assert isinstance(config, RatingSimilarity) and self.vectors is not None
        return build_item_similarity(self.vectors, config)

    @shared_cached_property
    def selector(self) -> NeighbourSelector:
        selector = NeighbourSelector.from_similarity(self.source, self.negative, None)
        return _with_regression(selector, self.regression_ratings)

    def validate_shapes(self, item_count: int, uses_regression: bool) -> None:
        config = SIMILARITIES[self.similarity].from_params(self.similarity_settings)
        if isinstance(config, ContentSimilarity):
            if self.features is None:
                raise CorruptFileError(f"features is None; expected item features for {self.similarity}")
            self.features.check_row_count("features", item_count)
        else:
            check_equal("the column count of vectors", _get_column_count(self.vectors), item_count)
        expected_count = item_count if uses_regression else None
        check_equal("the column count of regressed", _get_column_count(self.regression_ratings), expected_count)


def _get_column_count(matrix: CsrMatrix | None) -> int | None:
    return None if matrix is None else matrix.column_count


def estimate_max_entry_count(size: DataSize, config: ItemKnnConfig) -> int:
    """An upper bound on the number of entries in the neighbour table."""
    mean_length = (config.search.model_size or size.n_items) * (2 if config.search.symmetric_lists else 1)
    bound = size.n_items * min(mean_length, size.n_items)
    return min(bound, size.item_pairs) if isinstance(config.search.similarity, RatingSimilarity) else bound


def build_item_selector(training: TrainingSet, config: ItemKnnConfig) -> NeighbourSelector:
    """The full similarity matrix is cached as a stage only if it is dense enough and fits the scratch budget."""
    similarity, ratings = config.search.similarity, training.ratings
    matrix_bytes = 4 * ratings.column_count**2
    fits_in_memory = matrix_bytes <= memory.get_scratch_budget(training.memory)
    source: Similarity | Array
    if isinstance(similarity, PluginCall):
        source = _compute_plugin_matrix(training, similarity)
    elif isinstance(similarity, ContentSimilarity):
        features = training.require_item_features("kNNContent")
        if fits_in_memory:
            source = _compute_feature_matrix(features, similarity)
        else:
            source = build_feature_similarity(features, similarity)
    elif fits_in_memory and count_co_rated_pairs(ratings) > ratings.column_count**2 // 16:
        source = _compute_rating_matrix(training, similarity)
    else:
        source = build_item_similarity(_compute_item_vectors(training, similarity), similarity)
    selector = NeighbourSelector.from_similarity(source, config.search.negative, config.search.model_size)
    if config.search.symmetric_lists:
        selector = _make_symmetric(selector)
    return _with_regression(selector, ratings if config.prediction == "regression" else None)


def _make_symmetric(selector: NeighbourSelector) -> NeighbourSelector:
    """Makes j a neighbour of i if either is among the other's top `model_size`."""
    reverse = selector.build_table().similarities.transpose()
    forward = reverse.transpose()  # The original neighbours, sorted by column.
    union = forward.concatenate_entries(reverse.filter_entries(~reverse.mask_entries_in(forward)))[0]
    return replace(selector, similarity=lambda tile: union.take_rows(np.arange(*tile)), model_size=None)


def _with_regression(selector: NeighbourSelector, ratings: CsrMatrix | None) -> NeighbourSelector:
    regression = None if ratings is None else CoRatedSimilarity(ratings.transpose(), ratings, "slope")
    return replace(selector, regression=regression)


def _compute_item_vectors(training: TrainingSet, similarity: RatingSimilarity) -> CsrMatrix:
    biases = fit_plain_biases(training, similarity.biases) if isinstance(similarity, PearsonBaseline) else None
    return centre_ratings(training.ratings, similarity, training.scale.rating_unit, biases)


@cache_stage("similarity")
def _compute_rating_matrix(training: TrainingSet, similarity: RatingSimilarity) -> Array:
    vectors = _compute_item_vectors(training, similarity)
    uses_raw_ratings = is_over_co_raters(similarity) and similarity.centre == "nothing"
    if uses_raw_ratings and panels.is_applicable(vectors, memory.get_scratch_budget(training.memory)):
        return panels.compute_similarity_matrix(vectors, similarity.formula)
    return build_item_similarity(vectors, similarity).compute_matrix()


@cache_stage("similarity")
def _compute_feature_matrix(features: FeatureMatrix, similarity: ContentSimilarity) -> Array:
    return build_feature_similarity(features, similarity).compute_matrix()


@cache_stage("similarity")
def _compute_plugin_matrix(training: TrainingSet, function: PluginCall) -> Array:
    from recsys_core.models.plugin.data import TrainingData, validate_plugin_result

    item_count = training.ratings.column_count
    matrix = function(TrainingData(training))
    return validate_plugin_result(matrix, (item_count, item_count), function.code.name)
