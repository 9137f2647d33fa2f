"""Item kNN on features (Ferrari Dacrema et al. 2021). scores = b W, with the 0/1 history b.

W_ji is the `Similarity` of the rows j and i of the weighted matrix M, if j is among the k nearest neighbours of i.

    item-knn-cbf      M = F, the item features
    item-knn-cfcbf    M = [feature_weight F, B'], which is weighted after stacking
"""

from dataclasses import dataclass
from typing import Any, Self

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.ranking import weighting
from recsys_core.models.ranking.config import ContentKnnConfig, HybridKnnConfig
from recsys_core.models.ranking.neighbour_models import ItemLists, estimate_neighbour_memory
from recsys_core.models.ranking.similarity import Similarity
from recsys_core.models.training_set import TrainingSet


@dataclass(frozen=True, eq=False)
class ContentKnn(ItemLists):
    @classmethod
    def estimate_memory(cls, size: DataSize, config: ContentKnnConfig) -> MemoryEstimate:  # type: ignore[override]
        neighbour_bytes, advice = estimate_neighbour_memory(size, min(config.k, size.n_items) * size.n_items)
        return MemoryEstimate(neighbour_bytes + weighting.estimate_weighting_bytes(size), advice)

    @classmethod
    def fit(cls, training: TrainingSet, config: ContentKnnConfig) -> Self:  # type: ignore[override]
        features = training.require_item_features(config.name)
        scheme = weighting.resolve_weighting(features, config.weighting)
        vectors = cls._build_vectors(weighting.to_nonzero_entries(features), training.interactions, config)
        vectors = weighting.apply_weighting(vectors, scheme)
        dense_column_count = 0 if features.dense is None else len(features.names)
        neighbours = Similarity.from_config(config).find_neighbours(vectors, config.k, dense_column_count)
        return cls(training.interactions, neighbours.transpose())

    @staticmethod
    def _build_vectors(features: CsrMatrix, interactions: CsrMatrix, config: Any) -> CsrMatrix:
        """M, before weighting."""
        return features


@dataclass(frozen=True, eq=False)
class HybridKnn(ContentKnn):
    @staticmethod
    def _build_vectors(features: CsrMatrix, interactions: CsrMatrix, config: HybridKnnConfig) -> CsrMatrix:
        scaled_features = features.with_data(config.feature_weight * features.data)
        return CsrMatrix.stack_rows([scaled_features.transpose(), interactions]).transpose()
