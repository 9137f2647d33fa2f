"""User profiles (Eq. 7-9), and s_ui: the cosine or the correlation of a profile p_u and an item's features q_i.

    norm       p_u = sum n q / count                 n = (r - low) / (high - low), or 2 n - 1 with `signed_norm`
    biased     p_u = sum z q / sum |z|               z = r - the plain baseline
    w-biased   p_u = sum z q |q| / sum |z| |q|

The sums run over the items that the user rated, feature by feature. Each profile is discarded once its s_ui is
computed, so no user-by-feature matrix is allocated.
"""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import run_tasks, split_into_blocks
from recsys_core.data.features import MIN_RELATIVE_VARIANCE, FeatureMatrix, compute_inverse_sqrt
from recsys_core.data.sparse import CsrArrays, CsrMatrix, as_sparse, partition_by_cost
from recsys_core.models.baseline import profile_kernels as kernels
from recsys_core.models.baseline.biases import Biases, fit_plain_biases
from recsys_core.models.baseline.config import BaselineConfig, BiasConfig
from recsys_core.models.baseline.profile_kernels import COSINE, PEARSON, FeatureStatistics, ProfileWeighting, SUiQuery
from recsys_core.models.common.attributions import Attributions
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.training_set import TrainingSet
from recsys_core.parameters.plugin_code import PluginCall
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.stages import cache_stage
from recsys_core.storage.validation import check_condition

_PLUGIN_PROFILE = "function"
_ITEM_SAMPLE_SIZE = 500
_COST_PER_TASK = 16_000_000
_TERMS_PER_TASK = 2**17


class SUi(NamedTuple):
    """s_ui under one measure, at the training ratings and at the query pairs."""

    training_values: Array
    query_values: Array
    # By user and by item: False where the vector is zero or constant, so that s_ui is undefined and stored as 0.
    has_profile: Array
    has_features: Array

    def get_defined_mask(self, pairs: CsrMatrix) -> Array:
        return np.asarray(pairs.repeat_per_entry(self.has_profile) & self.has_features[pairs.indices])


@dataclass(frozen=True, eq=False)
class SUiByMeasure:
    """Each array has a row for the cosine and one for the correlation, which share all but the last step."""

    training_values: Array
    query_values: Array
    has_profile: Array


@dataclass(frozen=True, eq=False)
class UserProfiles:
    """The inputs from which any user's profile is computed on demand."""

    profile: Annotated[str, Stored("profile")]
    measure: Annotated[str, Stored("measure")]
    features: Annotated[FeatureMatrix, Stored("features")]
    ratings: Annotated[CsrMatrix, Stored("ratings", Axis.USER_BY_ITEM)]
    # A rating's weight in the profile is (r - offsets) / unit: z, or n for the norm profile.
    offsets: Annotated[Biases, Stored("offsets")]
    unit: Annotated[float, Stored("unit")]
    # A plug-in function that replaces the built-in formulas.
    function: Annotated[PluginCall | None, Stored("function")] = None

    @staticmethod
    def from_training_set(training: TrainingSet, config: BaselineConfig) -> UserProfiles:
        features, ratings, scale = training.require_item_features("s_ui"), training.ratings, training.scale
        if config.profile == "norm":
            low, high = scale.levels.low, scale.levels.high
            origin = (low + high) / 2 if config.signed_norm else low
            offsets = Biases(origin, np.zeros(ratings.row_count), np.zeros(ratings.column_count))
            return UserProfiles("norm", config.measure, features, ratings, offsets, high - origin)
        plain_biases = fit_plain_biases(training, config.biases)
        if isinstance(config.profile, PluginCall):
            return UserProfiles(_PLUGIN_PROFILE, config.measure, features, ratings, plain_biases, 1.0, config.profile)
        return UserProfiles(config.profile, config.measure, features, ratings, plain_biases, 1.0)

    def fold_in_users(self, ratings: CsrMatrix) -> UserProfiles:
        offsets = self.offsets.fold_in_users(ratings)
        if self.profile == "norm":
            offsets = replace(offsets, user_bias=np.zeros(ratings.row_count))
        return replace_user_fields(self, ratings=ratings, offsets=offsets)

    def compute_s_ui(self, pairs: CsrMatrix, ratings: CsrMatrix | None = None) -> SUi:
        """s_ui at `pairs` and, if given, at the entries of `ratings`. Both have shape (user count, item count)."""
        return self.select_measure(self.compute_s_ui_by_measure(ratings or CsrMatrix.create_empty(*pairs.shape), pairs))

    def select_measure(self, s_ui: SUiByMeasure) -> SUi:
        row, moments = PEARSON if self.measure == "pearson" else COSINE, self.features.moments
        has_features = (moments.inverse_centred_norms if row == PEARSON else moments.inverse_norms) > 0
        return SUi(s_ui.training_values[row], s_ui.query_values[row], s_ui.has_profile[row], has_features)

    def validate(self) -> None:
        has_one_formula = (self.profile in kernels.PROFILE_KINDS) != (self.function is not None)
        check_condition("profile", self.profile, has_one_formula, f"either one of {kernels.PROFILE_KINDS} or a plug-in")
        self.features.check_row_count("features", self.ratings.column_count)

    def _get_weighting(self) -> ProfileWeighting:
        kind = kernels.PROFILE_KINDS.index(self.profile)
        offsets = self.offsets.mean, self.offsets.user_bias, self.offsets.item_bias
        return ProfileWeighting(kind, self.ratings.arrays, *offsets, self.unit)

    def compute_s_ui_by_measure(self, ratings: CsrMatrix, pairs: CsrMatrix) -> SUiByMeasure:
        """s_ui at the entries of `ratings` and of `pairs`, building each profile once."""
        rating_query, pair_query = queries = _create_query(ratings), _create_query(pairs)
        has_profile = np.zeros((2, pairs.row_count), bool)
        if self.function:
            self._fill_plugin_s_ui(queries, has_profile)
        else:
            self._fill_built_in_s_ui(queries, has_profile)
        return SUiByMeasure(rating_query.s_ui, pair_query.s_ui, has_profile)

    def _fill_built_in_s_ui(self, queries: tuple[SUiQuery, SUiQuery], has_profile: Array) -> None:
        matrix, feature_count = self.features.matrix, len(self.features.names)
        vectors: CsrArrays | Array
        if isinstance(matrix, CsrMatrix):
            kernel, vectors = kernels.compute_sparse_s_ui, matrix.arrays
            cost_per_pair = 10 + len(matrix) // matrix.row_count
        else:
            kernel, vectors = kernels.compute_dense_s_ui, self.features.column_blocks
            cost_per_pair = 10 + feature_count // 16
        statistics = FeatureStatistics(feature_count, self.features.moments, MIN_RELATIVE_VARIANCE)
        arguments = self._get_weighting(), vectors, statistics, queries, has_profile
        cumulative_pairs = queries[0].indptr + queries[1].indptr
        blocks = partition_by_cost(cumulative_pairs, int(cumulative_pairs[-1]) * cost_per_pair // _COST_PER_TASK + 1)
        run_tasks(lambda block: kernel(*block, *arguments), blocks, "profiles and s_ui")

    def _fill_plugin_s_ui(self, queries: tuple[SUiQuery, SUiQuery], has_profile: Array) -> None:
        for user in np.flatnonzero(sum(np.diff(query.indptr) for query in queries)).tolist():
            profile = self.compute_vector(user)
            for row, measure in ((COSINE, "cosine"), (PEARSON, "pearson")):
                unit_profile = normalise_vectors(profile, measure)
                has_profile[row, user] = unit_profile.any()
                for query in queries:
                    entries = slice(query.indptr[user], query.indptr[user + 1])
                    item_vectors = self.features.get_vectors(query.items[entries])
                    query.s_ui[row, entries] = normalise_vectors(item_vectors, measure) @ unit_profile

    @shared_cached_property
    def _sparse_features(self) -> CsrMatrix:
        return as_sparse(self.features.matrix)

    def compute_vectors(self, users: Array) -> Array:
        """The profiles of `users`, of shape (len(users), feature count)."""
        if self.function:
            return np.array([self._call_plugin(user, self.function) for user in users.tolist()])
        profiles = np.zeros((len(users), len(self.features.names)), np.float32)
        kernels.build_sparse_profiles(users, self._get_weighting(), self._sparse_features.arrays, profiles)
        return profiles.astype(np.float64)

    def compute_vector(self, user: int) -> Array:
        return np.asarray(self.compute_vectors(np.array([user]))[0])

    def _call_plugin(self, user: int, function: PluginCall) -> Array:
        from recsys_core.models.plugin.data import validate_plugin_result

        entries, feature_count = self.ratings.get_row_slice(user), len(self.features.names)
        items, offsets = self.ratings.indices[entries], self.offsets
        if not len(items):
            return np.zeros(feature_count)
        ratings = self.ratings.data[entries].astype(np.float64)
        weights = (ratings - offsets.mean - offsets.user_bias[user] - offsets.item_bias[items]) / self.unit
        profile = function(ratings, weights, self.features.get_vectors(items))
        return validate_plugin_result(profile, (feature_count,), function.code.name).astype(np.float64)

    @shared_cached_property
    def _mean_item_vector(self) -> Array:
        """The mean of the items' unit vectors, estimated from an evenly spaced sample."""
        items = np.arange(0, self.ratings.column_count - 1, 1 + self.ratings.column_count // _ITEM_SAMPLE_SIZE)
        return np.asarray(normalise_vectors(self.features.get_vectors(items), self.measure).mean(axis=0))

    def compute_attributions(self, recommended: CsrMatrix, omega: float) -> Attributions:
        """For each `recommended` pair, the features that are positive in the profile and above average in the item."""
        attributions = Attributions.create_empty(len(recommended), "feature")
        users, features = np.flatnonzero(recommended.nnz_per_row), np.arange(len(self.features.names))
        mean_item_vector = np.maximum(self._mean_item_vector, 0)

        def fill_block(block_users: Array) -> None:
            pairs = recommended.take_rows(block_users)
            preferences = np.maximum(normalise_vectors(self.compute_vectors(block_users), self.measure), 0)
            excess = normalise_vectors(self.features.get_vectors(pairs.indices), self.measure) - mean_item_vector
            terms = omega * preferences[pairs.get_row_indices()] * np.maximum(excess, 0)
            attributions.update_top(recommended.get_entry_indices(block_users), features, terms)

        terms_per_user = int(recommended.nnz_per_row.max(initial=1)) * len(features)
        run_tasks(fill_block, split_into_blocks(users, max(1, _TERMS_PER_TASK // terms_per_user)))
        return attributions

    def compute_feature_terms(self, profile: Array, item: int) -> tuple[Array, Array]:
        """Each feature's term of s_ui, and a mask of the features that are positive in the item's unit vector."""
        item_vector = normalise_vectors(self.features.get_vector(item), self.measure)
        return normalise_vectors(profile, self.measure) * item_vector, item_vector > 0

    def is_s_ui_defined(self, profile: Array, item: int) -> bool:
        return all(
            normalise_vectors(vector, self.measure).any() for vector in (profile, self.features.get_vector(item))
        )


def _create_query(pairs: CsrMatrix) -> SUiQuery:
    return SUiQuery(pairs.indptr, pairs.indices, np.empty((2, len(pairs)), np.float32))


def normalise_vectors(vectors: Array, measure: str) -> Array:
    """Unit vectors whose dot product is `measure`. A zero vector stays 0, as does a constant one under Pearson."""
    centred = vectors - vectors.mean(axis=-1, keepdims=True) if measure == "pearson" else vectors
    squares, uncentred_squares = ((array**2).sum(axis=-1, keepdims=True) for array in (centred, vectors))
    return np.asarray(centred * compute_inverse_sqrt(squares, MIN_RELATIVE_VARIANCE * uncentred_squares))


def compute_cached_s_ui(training: TrainingSet, pairs: CsrMatrix, config: BaselineConfig) -> SUi:
    """s_ui at the training ratings and at `pairs`, from the stage cache where possible."""
    # The stage's key omits omega and the measure, and for the norm profile the biases, so such runs share it.
    biases = BiasConfig() if config.profile == "norm" else config.biases
    shared_config = BaselineConfig(profile=config.profile, signed_norm=config.signed_norm, biases=biases)
    by_measure = _compute_s_ui_stage(training, pairs, shared_config)
    return UserProfiles.from_training_set(training, config).select_measure(by_measure)


@cache_stage("profiles")
def _compute_s_ui_stage(training: TrainingSet, pairs: CsrMatrix, config: BaselineConfig) -> SUiByMeasure:
    return UserProfiles.from_training_set(training, config).compute_s_ui_by_measure(training.ratings, pairs)
