"""Fitting b_ui = mu + b_u + b_i + omega * s_ui.

ALS (Eq. 13-15) repeats three steps:

    b_i   = sum_u (r - mu - b_u - omega s) / (lambda_item + the item's rating count)
    b_u   = sum_i (r - mu - b_i - omega s) / (lambda_user + the user's rating count)
    omega = sum s (r - mu - b_u - b_i) / (lambda_omega + the total rating count)

SGD (Eq. 12) updates each parameter at each rating, with e = r - b_ui:

    b_u += rate (e - lambda b_u)      b_i += rate (e - lambda b_i)      omega += rate (e s - lambda omega)
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import kernel, reduction_kernel
from recsys_core.compute.messages import track_progress
from recsys_core.compute.simd import fma, get_row_range
from recsys_core.data.sparse import CsrArrays, CsrMatrix
from recsys_core.errors import ModelError, cite
from recsys_core.models.base import check_converged
from recsys_core.models.baseline.config import BaselineConfig, BiasConfig
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.stages import cache_stage

# ALS stops beyond this value: omega has diverged, and further epochs would overflow float32.
_MAX_ABS_OMEGA = 1e15
_S_UI_RANGE = 2.0  # From -1 to 1.
# The user biases, the item biases, and omega before the first epoch and after each one.
type _OptimizerResult = tuple[Array, Array, list[float]]


@dataclass(frozen=True, eq=False)
class Biases:
    mean: Annotated[float, Stored("mean")]
    user_bias: Annotated[Array, Stored("user_bias", Axis.USER)]
    item_bias: Annotated[Array, Stored("item_bias", Axis.ITEM)]
    # For fold-in after ALS: lambda_user, and the value of omega in the last update of the user biases.
    shrinkage: Annotated[float, Stored("shrinkage")] = 0.0
    user_step_omega: Annotated[float, Stored("user_step_omega")] = 0.0
    # For fold-in after SGD. `sgd_epochs` is 0 after ALS.
    sgd_epochs: Annotated[int, Stored("sgd_epochs")] = 0
    sgd_rate: Annotated[float, Stored("sgd_rate")] = 0.0
    sgd_regularisation: Annotated[float, Stored("sgd_regularisation")] = 0.0

    def predict(self, pairs: CsrMatrix) -> Array:
        """mu + b_u + b_i for each pair, of shape (len(pairs),)."""
        return pairs.compute_outer_sum(self.mean + self.user_bias, self.item_bias)

    def fold_in_users(self, ratings: CsrMatrix, s_ui: Array | None = None) -> Biases:
        """Fits the biases of new users, with the item biases fixed.

        After ALS this is Eq. 14. After SGD it is the closed form of n updates from 0, given the mean residual e:

            b_u = e / (1 + lambda) * (1 - (1 - rate (1 + lambda))^n)

        Args:
            ratings: The new users' ratings, of shape (new user count, item count).
            s_ui: The s_ui of each rating, of shape (len(ratings),), if the biases were fitted together with omega.
        """
        item_baselines = self.mean + self.item_bias
        residual_sums = ratings.sum_per_row(ratings.data) - ratings.sum_per_row(item_baselines, per_column=True)
        if s_ui is not None:
            residual_sums -= self.user_step_omega * ratings.sum_per_row(s_ui)
        counts = ratings.nnz_per_row
        if not self.sgd_epochs:
            return replace(self, user_bias=_compute_shrunk_means(residual_sums, counts, self.shrinkage))
        curvature = 1 + self.sgd_regularisation
        converged_fraction = 1 - (1 - self.sgd_rate * curvature) ** (counts * float(self.sgd_epochs))
        return replace(self, user_bias=_compute_shrunk_means(residual_sums, counts, 0) / curvature * converged_fraction)


@cache_stage("biases")
def fit_plain_biases(training: TrainingSet, config: BiasConfig) -> Biases:
    return fit_with_s_ui(training, BaselineConfig(biases=config), None)[0]


def fit_s_ui_biases(training: TrainingSet, config: BiasConfig, s_ui: Array) -> Biases:
    """d_u and d_i: the biases that the optimiser fits to `s_ui`, of shape (len(training.ratings),), with mu = 0.

    Both optimisers are linear in their targets, so for any fixed omega they give the plain biases minus omega * d.
    An item with no rating gets the mean d_i, since its s_ui has the same offset as that of the rated items.
    """
    ratings = training.ratings
    biases, _, _ = _fit_biases(ratings.with_data(s_ui), 0.0, _S_UI_RANGE, BaselineConfig(biases=config), None)
    rating_counts = ratings.nnz_per_column
    mean_item_bias = np.average(biases.item_bias, weights=rating_counts)
    return replace(biases, item_bias=np.where(rating_counts > 0, biases.item_bias, mean_item_bias))


def fit_with_s_ui(training: TrainingSet, config: BaselineConfig, s_ui: Array | None) -> tuple[Biases, float, bool]:
    """The biases, omega, and whether omega diverged. `s_ui` has shape (len(training.ratings),)."""
    return _fit_biases(training.ratings, training.mean, training.scale.high - training.scale.low, config, s_ui)


def _fit_biases(
    targets: CsrMatrix, mean: float, target_range: float, config: BaselineConfig, s_ui: Array | None
) -> tuple[Biases, float, bool]:
    bias_config = config.biases
    is_als = bias_config.optimizer == "als"
    with np.errstate(over="ignore", invalid="ignore"):
        user_bias, item_bias, omegas = (_run_als if is_als else _run_sgd)(targets, mean, config, s_ui)
        changes = np.abs(np.diff(omegas))
    # Eq. 15 is a linear iteration, so it cannot converge once omega's changes stop shrinking.
    has_diverged = bool(is_als and len(changes) > 2 and changes[-1] >= changes[-2] > 1e-6 * abs(omegas[-1]))
    if not has_diverged:
        remedy = f"{cite('baseline_epochs')}, or use {cite('omega', 'holdout')}" if is_als else cite("baseline_rate")
        check_converged(np.concatenate([user_bias, item_bias]), target_range, "The baseline", remedy)
    sgd_fields = () if is_als else (bias_config.epochs, bias_config.baseline_rate, bias_config.baseline_regularisation)
    biases = Biases(mean, user_bias, item_bias, bias_config.lambda_user, float(omegas[-2]), *sgd_fields)
    return biases, float(omegas[-1]), has_diverged


def _compute_shrunk_means(sums: Array, counts: Array, shrinkage: float) -> Array:
    return np.asarray(sums / np.where(counts > 0, counts + shrinkage, 1.0))


class _OmegaUpdate:
    """Eq. 15. Its sum decomposes into sums by user and by item, so an update needs no pass over the ratings."""

    def __init__(self, ratings: CsrMatrix, mean: float, config: BaselineConfig, s_ui: Array) -> None:
        self.user_sums, self.item_sums = ratings.sum_per_row(s_ui), ratings.sum_per_column(s_ui)
        self.centred_rating_product = compute_dot_product(s_ui, ratings.data) - mean * self.user_sums.sum()
        if config.omega == "least-squares":
            self.denominator = compute_dot_product(s_ui, s_ui) or 1.0
            return
        lambda_omega = config.lambda_omega
        if lambda_omega is None:
            lambda_omega = config.lambda_omega_share * len(ratings)
        self.denominator = len(ratings) + lambda_omega
        if self.denominator <= 0:
            raise ModelError(
                f"lambda_omega = {lambda_omega:,.0f} with {len(ratings):,} training ratings makes Eq. 15's denominator "
                f"{self.denominator:,.0f}, which must be above 0. Omit it to scale the paper's value to this data."
            )

    def __call__(self, user_bias: Array, item_bias: Array) -> float:
        bias_product = (self.user_sums * user_bias).sum() + (self.item_sums * item_bias).sum()
        return float((self.centred_rating_product - bias_product) / self.denominator)


def _run_als(ratings: CsrMatrix, mean: float, config: BaselineConfig, s_ui: Array | None) -> _OptimizerResult:
    user_totals = ratings.sum_per_row(ratings.data) - mean * ratings.nnz_per_row
    item_totals = ratings.sum_per_column(ratings.data) - mean * ratings.nnz_per_column
    update_omega = None if s_ui is None else _OmegaUpdate(ratings, mean, config, s_ui)
    user_s_ui_sums, item_s_ui_sums = (update_omega.user_sums, update_omega.item_sums) if update_omega else (0.0, 0.0)
    user_bias, omegas = np.zeros(ratings.row_count), [0.0]
    for _ in range(config.biases.epochs):
        residual_sums = item_totals - ratings.sum_per_column(user_bias, per_row=True) - omegas[-1] * item_s_ui_sums
        item_bias = _compute_shrunk_means(residual_sums, ratings.nnz_per_column, config.biases.lambda_item)
        residual_sums = user_totals - ratings.sum_per_row(item_bias, per_column=True) - omegas[-1] * user_s_ui_sums
        user_bias = _compute_shrunk_means(residual_sums, ratings.nnz_per_row, config.biases.lambda_user)
        omegas.append(update_omega(user_bias, item_bias) if update_omega else 0.0)
        if abs(omegas[-1]) > _MAX_ABS_OMEGA:
            break
    return user_bias, item_bias, omegas


def _run_sgd(ratings: CsrMatrix, mean: float, config: BaselineConfig, s_ui: Array | None) -> _OptimizerResult:
    """Serial, in order of user and then item, because every update changes omega."""
    user_bias, item_bias, omegas = np.zeros(ratings.row_count), np.zeros(ratings.column_count), [0.0]
    is_least_squares = config.omega == "least-squares"
    update_omega = _OmegaUpdate(ratings, mean, config, s_ui) if s_ui is not None and is_least_squares else None
    rate, epochs = config.biases.baseline_rate, config.biases.epochs
    arguments = ratings.arrays, mean, user_bias, item_bias, rate
    decay = 1 - rate * config.biases.baseline_regularisation
    # With least squares, omega is constant during a pass.
    omega_rate, omega_decay = (0.0, 1.0) if update_omega else (rate, decay)
    with track_progress("baseline by SGD", epochs) as advance:
        for _ in range(epochs):
            omega = omegas[-1]
            for block in ratings.partition_rows(20_000_000):
                omega = _run_sgd_pass(*block, *arguments, decay, s_ui, omega, omega_rate, omega_decay)
            omegas.append(update_omega(user_bias, item_bias) if update_omega else omega)
            advance(1)
    return user_bias, item_bias, omegas


@reduction_kernel
def compute_dot_product(left: Array, right: Array) -> float:
    total = 0.0
    for p in range(len(left)):
        total += np.float64(left[p]) * right[p]
    return total


@kernel
def _run_sgd_pass(
    start: int,
    stop: int,
    ratings: CsrArrays,
    mu: float,
    b_u: Array,
    b_i: Array,
    rate: float,
    decay: float,
    s: Array | None,
    omega: float,
    omega_rate: float,
    omega_decay: float,
) -> float:
    indptr, items, r = ratings
    # Eq. 12 is expanded, to shorten the dependency chain between consecutive updates.
    for u in range(start, stop):
        bias = b_u[u]
        for p in get_row_range(indptr, u):
            residual = r[p] - mu - b_i[items[p]]
            if s is None:
                b_i[items[p]] = fma(decay, b_i[items[p]], rate * (residual - bias))
                bias = fma(decay - rate, bias, rate * residual)
            else:
                b_i[items[p]] = fma(decay, b_i[items[p]], rate * (residual - bias - omega * s[p]))
                omega_step = omega_rate * s[p]
                bias, omega = (
                    fma(decay - rate, bias, fma(-rate * s[p], omega, rate * residual)),
                    fma(omega_decay - omega_step * s[p], omega, fma(-omega_step, bias, omega_step * residual)),
                )
        b_u[u] = bias
    return omega
