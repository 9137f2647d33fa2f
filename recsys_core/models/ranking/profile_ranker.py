"""The first paper's s_ui as a ranking signal, alone or added to the score of an item-based model.

    score = s_ui        or        score = b W / (n c) + profile_weight s_ui

n is the length of the history b. c is the mean of the largest entry in each nonempty row of W, so that the scale of W
has no effect. Every interaction has the weight 1 in the profiles of `baseline.profiles`:

    norm    p_u = sum q / n        w-biased    p_u = sum q |q| / sum |q|
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.simd import LANES, allocate_aligned_zeros
from recsys_core.compute.threads import get_thread_count, split_range
from recsys_core.data.features import MIN_RELATIVE_VARIANCE, FeatureMatrix, compute_inverse_sqrt
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix, as_sparse
from recsys_core.models.base import Contribution
from recsys_core.models.baseline.biases import Biases
from recsys_core.models.baseline.profiles import UserProfiles, normalise_vectors
from recsys_core.models.common.attributions import Attributions, compute_attributions_by_user
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.protocols import SupportsAttribution, SupportsItemSimilarity
from recsys_core.models.ranking import kernels, sparse_products, weighting
from recsys_core.models.ranking.config import ProfileRankerConfig, RankingConfig
from recsys_core.models.ranking.linear import ImplicitFeedbackRanker, summarise_contributions
from recsys_core.models.ranking.neighbour_models import ItemLists
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Stored
from recsys_core.storage.validation import check_condition, check_shape

_PROFILES_PER_BLOCK = 2 * LANES
# The profiles in single and double precision, and the temporary arrays of their normalisation.
_BYTES_PER_PROFILE_VALUE = 40


@dataclass(frozen=True, eq=False)
class ProfileRanker(ImplicitFeedbackRanker, SupportsAttribution, SupportsItemSimilarity):
    profile: Annotated[str, Stored("profile")]
    measure: Annotated[str, Stored("measure")]
    features: Annotated[FeatureMatrix, Stored("features")]  # After weighting, and always sparse.
    profile_weight: Annotated[float, Stored("profile_weight")]
    base_weights: Annotated[CsrMatrix, Stored("base_weights")]  # W / c, which is empty without a base model.

    @classmethod
    def estimate_memory(cls, size: DataSize, config: ProfileRankerConfig) -> MemoryEstimate:
        base, base_estimate = config.base_config, MemoryEstimate(0)
        if base:
            base_estimate = base.load_model_class().estimate_memory(size, base)
        profile_bytes = _BYTES_PER_PROFILE_VALUE * _PROFILES_PER_BLOCK * size.n_features * get_thread_count()
        own_bytes = weighting.estimate_weighting_bytes(size) + profile_bytes
        return MemoryEstimate(base_estimate.size_bytes + own_bytes, base_estimate.advice)

    @classmethod
    def fit(cls, training: TrainingSet, config: ProfileRankerConfig) -> Self:
        features = training.require_item_features("s_ui")
        scheme = weighting.resolve_weighting(features, config.profile_weighting, "profile_weighting")
        vectors = weighting.apply_weighting(weighting.to_nonzero_entries(features), scheme)
        weighted = FeatureMatrix(features.names, None, vectors)
        base_weights = _fit_base_weights(training, config.base_config)
        profile_weight = config.profile_weight if config.base_config else 1.0
        return cls(training.interactions, config.profile, config.measure, weighted, profile_weight, base_weights)

    @shared_cached_property
    def _transposed_base_weights(self) -> CsrMatrix:
        return self.base_weights.transpose()

    def _build_profiles(self, histories: CsrMatrix) -> UserProfiles:
        no_offsets = Biases(0.0, np.zeros(histories.row_count), np.zeros(histories.column_count))
        return UserProfiles(self.profile, self.measure, self.features, histories, no_offsets, 1.0)

    def _compute_s_ui(self, histories: CsrMatrix) -> Array:
        """s_ui of each history with each item. A centred profile sums to 0, so q needs no centring."""
        profiles, s_ui = self._build_profiles(histories), np.empty(histories.shape, np.float32)
        features, moments = self.features, self.features.moments
        inverse_norms = moments.inverse_centred_norms if self.measure == "pearson" else moments.inverse_norms
        for start, end in split_range(histories.row_count, _PROFILES_PER_BLOCK):
            unit_profiles = allocate_aligned_zeros((len(features.names), _PROFILES_PER_BLOCK))
            vectors = profiles.compute_vectors(np.arange(start, end))
            unit_profiles[:, : end - start] = normalise_vectors(vectors, self.measure).T
            products = allocate_aligned_zeros((s_ui.shape[1], _PROFILES_PER_BLOCK))
            kernels.multiply_sparse_dense(as_sparse(features.matrix).arrays, unit_profiles, products)
            s_ui[start:end] = products[:, : end - start].T * inverse_norms.astype(np.float32)
        return s_ui

    def _score_histories(self, histories: CsrMatrix) -> Array:
        scores = sparse_products.multiply_to_dense(sparse_products.normalise_row_sums(histories), self.base_weights)
        scores += np.float32(self.profile_weight) * self._compute_s_ui(histories)
        return scores

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        return self._score_histories(self.interactions.take_rows(users))

    def get_user_batch_size(self, item_count: int) -> int:
        return _PROFILES_PER_BLOCK

    def compute_item_similarities(self, items: Array) -> Array:
        """The scores of a user whose history is that one item."""
        return self._score_histories(CsrMatrix.create_identity(self.interactions.column_count).take_rows(items))

    def fold_in_users(self, histories: UserInteractions) -> Self:
        return replace_user_fields(self, interactions=histories.interactions)

    def _get_base_terms(self, history: Array, items: Array) -> Array:
        """W_ji / c, of shape (len(items), len(history))."""
        return np.asarray(self._transposed_base_weights.take_rows(items).to_dense()[:, history], np.float64)

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        history, profiles = self._get_history(user), self._build_profiles(self.interactions.take_rows(np.array([user])))
        profile, feature_indices, explanations = profiles.compute_vector(0), np.arange(len(self.features.names)), []
        for item, base_terms in zip(items.tolist(), self._get_base_terms(history, items) / max(len(history), 1)):
            feature_terms = self.profile_weight * profiles.compute_feature_terms(profile, item)[0]
            contributions = summarise_contributions("feature", feature_indices, feature_terms)
            if len(self.base_weights):
                contributions += summarise_contributions("your item", history, base_terms)
            explanations.append(contributions)
        return explanations

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        return [compute_attributions_by_user(pairs, self.interactions, self._compute_removal_losses)]

    def _compute_removal_losses(self, user: int, items: Array) -> Array:
        """The exact fall in each item's score without each item of the history, of shape (len(items), n)."""
        history = self._get_history(user)
        base_terms = self._get_base_terms(history, items)
        base_sums = base_terms.sum(axis=1, keepdims=True)
        base_losses = base_sums / len(history) - (base_sums - base_terms) / max(len(history) - 1, 1)
        s_ui = self._compute_leave_one_out_s_ui(history, items)
        return np.asarray(base_losses + self.profile_weight * (s_ui[0] - s_ui[1:]).T)

    def _compute_leave_one_out_s_ui(self, history: Array, items: Array) -> Array:
        """s_ui of `items` for the whole `history`, and then without each of its items: shape (1 + n, len(items))."""
        vectors = as_sparse(self.features.matrix).take_rows(history)
        columns = vectors.indices
        profile, reduced_values = _compute_leave_one_out_profiles(vectors, self.profile)

        # Removing an item changes the profile only at that item's features, so each sum needs only a correction.
        def sum_with_corrections(total: float, corrections: Array) -> Array:
            return total + np.append(0, vectors.sum_per_row(corrections))

        changes = reduced_values - profile[columns]
        sums = sum_with_corrections(profile.sum(), changes)
        squares = sum_with_corrections(profile @ profile, reduced_values**2 - profile[columns] ** 2)
        if self.measure == "pearson":
            squares -= sums**2 / len(profile)
        inverse_norms = compute_inverse_sqrt(squares, MIN_RELATIVE_VARIANCE * (profile @ profile))
        unit_vectors = normalise_vectors(self.features.get_vectors(items), self.measure)
        products = [sum_with_corrections(vector @ profile, changes * vector[columns]) for vector in unit_vectors]
        return np.asarray(np.transpose(products) * inverse_norms[:, None])

    def validate(self) -> None:
        item_count = self.interactions.column_count
        check_condition("profile", self.profile, self.profile in ("norm", "w-biased"), "norm or w-biased")
        check_condition("features.sparse", None, self.features.sparse is not None, "a matrix")
        self.features.check_row_count("features", item_count)
        check_shape("base_weights", self.base_weights, (item_count, item_count))


def _compute_leave_one_out_profiles(vectors: CsrMatrix, kind: str) -> tuple[Array, Array]:
    """The profile of the items `vectors`, up to a factor; and at each entry, its value without that entry's item."""
    values, columns = vectors.data.astype(np.float64), vectors.indices
    if kind == "norm":
        sums = vectors.sum_per_column(values)
        return sums, sums[columns] - values
    magnitudes = np.abs(values)
    numerators, denominators = vectors.sum_per_column(values * magnitudes), vectors.sum_per_column(magnitudes)
    reduced_values = _divide_or_zero(numerators[columns] - values * magnitudes, denominators[columns] - magnitudes)
    return _divide_or_zero(numerators, denominators), reduced_values


def _divide_or_zero(numerators: Array, denominators: Array) -> Array:
    return np.asarray(np.divide(numerators, denominators, out=np.zeros_like(numerators), where=denominators > 0))


def _fit_base_weights(training: TrainingSet, config: RankingConfig | None) -> CsrMatrix:
    """W / c"""
    if config is None:
        return CsrMatrix.create_empty(training.ratings.column_count, training.ratings.column_count)
    model = config.load_model_class().fit(training, config)
    assert isinstance(model, ItemLists)
    weights = model.weights
    if not len(weights):
        return weights
    row_maxima = np.maximum.reduceat(weights.data, weights.indptr[:-1][weights.nnz_per_row > 0])
    return weights.with_data(weights.data / np.float32(row_maxima.mean(dtype=np.float64)))
