"""One half of a Gibbs iteration: the users' factors, noise precisions and prior given the items, or the reverse.

A row's d = rank + 1 parameters are (factors, bias).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy.linalg import cholesky, solve_triangular

from recsys_core.compute.simd import allocate_aligned_zeros, pad_to_lanes
from recsys_core.compute.threads import run_tasks
from recsys_core.data.sparse import CsrMatrix, RowRange, partition_by_cost
from recsys_core.models.bayes import kernels
from recsys_core.models.common.dense_products import multiply

# Solving one row costs about as much as accumulating this many ratings.
_ROW_COST = 60
# The inverse scales of the Wishart prior. That of the factors is small, so that unneeded factors can shrink to 0.
# That of the bias is larger, since on sparse data the bias would shrink to 0 too.
_FACTOR_WISHART_SCALE, _BIAS_WISHART_SCALE = 0.3, 3.0


class Conditionals(NamedTuple):
    """The conditional posteriors of some rows."""

    means: Array  # (row_count, d)
    draws: Array  # (row_count, d)
    squared_errors: Array  # (row_count,): the weighted sum of squared errors under the draw


def _partition_rows(ratings: CsrMatrix) -> list[RowRange]:
    costs = ratings.indptr + _ROW_COST * np.arange(ratings.row_count + 1)
    return partition_by_cost(costs, 2 * (int(costs[-1]) // 600_000 + 1) if costs[-1] > 50_000 else 1)


def pack_rows(parameters: Array, bias_last: bool = True) -> Array:
    """Pads (factors, bias) to (factors, 1, bias) or (factors, bias, 1). The dot product of the two is a prediction."""
    d = parameters.shape[-1]
    rows = allocate_aligned_zeros((*parameters.shape[:-1], pad_to_lanes(d + 1)))
    rows[..., :d], rows[..., d] = parameters, 1
    if bias_last:
        rows[..., d - 1], rows[..., d] = 1, parameters[..., -1]
    return rows


def sample_conditionals(
    block: RowRange,
    ratings: CsrMatrix,
    column_rows: Array,
    sqrt_column_noise: Array,
    row_noise: Array,
    prior_precision: Array,
    prior_means: Array,
    standard_normals: Array,
) -> Conditionals:
    """The Gaussian posterior of each row u of `block`, with a sum over its ratings r:

        precision_u = Lambda + tau_u sum w v v'
        mean_u = precision_u^-1 (Lambda prior_u + tau_u sum w v (r - the column's bias))

    Args:
        block: The first row of `ratings` to solve, and the end of the range.
        ratings: Standardised, of shape (row_count, column_count).
        column_rows: Each column's packed (v, bias), where v = (factors, 1).
        sqrt_column_noise: sqrt(w), of shape (column_count,).
        row_noise: tau, of shape (row_count,).
        prior_precision: Lambda, of shape (d, d).
        prior_means: Shape (block_size, d).
        standard_normals: The random numbers of the draws, of shape (block_size, d).
    """
    means, draws = np.empty((2, *prior_means.shape), np.float32)
    result = Conditionals(means, draws, np.empty(len(means), np.float32))
    prior = prior_precision, multiply(prior_means, prior_precision)
    buffers = kernels.ConditionalBuffers.allocate(len(prior_precision), column_rows.shape[1])
    kernels.sample_conditionals(
        block[0], ratings.arrays, column_rows, sqrt_column_noise, row_noise, *prior, standard_normals, buffers, *result
    )
    return result


@dataclass
class NoisePrecisions:
    """A noise precision for each row, under a shared Gamma prior."""

    values: Array
    prior_shape: float
    prior_mean: float = 1.0

    def sample(self, rating_counts: Array, squared_errors: Array, rng: np.random.Generator, learn_mean: bool) -> Array:
        """Draws new `values`, and returns their posterior means."""
        shapes = self.prior_shape + rating_counts / 2
        rates = self.prior_shape / self.prior_mean + squared_errors / 2
        self.values = (rng.standard_gamma(shapes) / rates).astype(np.float32)
        if learn_mean:
            self.prior_mean = min(float(self.values.mean()), 1e3)
        return np.asarray(shapes / rates)


class FactorSampler:
    """The state of all users, or of all items: parameters ~ N(F A, Lambda^-1).

    Args:
        ratings: Standardised, with a row for each user or item of this side.
        regressor_groups: The columns of F, without its constant. Each group has one ridge penalty on its rows of A.
        rank: The number of factors.
        noise_shape: The shape of the Gamma prior on the noise precisions.
        create_rng: Returns this side's random stream or, with arguments, a substream of it.
    """

    def __init__(
        self,
        ratings: CsrMatrix,
        regressor_groups: list[Array],
        rank: int,
        noise_shape: float,
        create_rng: Callable[..., np.random.Generator],
    ) -> None:
        self.ratings, self._create_rng, self._rng = ratings, create_rng, create_rng()
        self.regressors = np.hstack([*regressor_groups, np.ones((ratings.row_count, 1), np.float32)])
        group_sizes = [*(group.shape[1] for group in regressor_groups), 1]
        self._groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
        self._blocks = _partition_rows(ratings)
        self._gram = sum(run_tasks(lambda block: self._project(block, self.regressors[slice(*block)]), self._blocks))
        self.penalties = np.ones(len(group_sizes))
        self.coefficients = np.zeros((len(self._groups), rank + 1), np.float32)
        self.precision = np.eye(rank + 1, dtype=np.float32) * np.float32(10)
        self.means = np.zeros((ratings.row_count, rank + 1), np.float32)
        self.rows = pack_rows(0.01 * self._rng.standard_normal(self.means.shape, np.float32))
        self.noise = NoisePrecisions(np.ones(ratings.row_count, np.float32), noise_shape)

    def _project(self, block: RowRange, values: Array) -> Array:
        """F' `values`, over the rows of `block`."""
        return np.asarray(self.regressors[slice(*block)].T @ values, np.float64)

    def sample(self, other: FactorSampler, iteration: int, learn_noise_mean: bool) -> Array:
        """Draws every variable of this side once. Returns the posterior means of the noise precisions."""
        sqrt_other_noise, squared_errors = np.sqrt(other.noise.values), np.empty(self.ratings.row_count)

        def sample_block(block: RowRange) -> tuple[Array, Array]:
            rows = slice(*block)
            normals = self._create_rng(iteration, block[0]).standard_normal(self.means[rows].shape, np.float32)
            prior = self.precision, self.regressors[rows] @ self.coefficients
            self.means[rows], draws, squared_errors[rows] = sample_conditionals(
                block, self.ratings, other.rows, sqrt_other_noise, self.noise.values, *prior, normals
            )
            self.rows[rows] = pack_rows(draws)
            return self._project(block, draws), np.asarray(draws.T @ draws, np.float64)

        cross_products, draw_gram = (np.sum(terms, axis=0) for terms in zip(*run_tasks(sample_block, self._blocks)))
        self._sample_prior(cross_products, draw_gram)
        return self.noise.sample(self.ratings.nnz_per_row, squared_errors, self._rng, learn_noise_mean)

    def _sample_prior(self, cross_products: Array, draw_gram: Array) -> None:
        """Given F'X and X'X of the draws X: samples Lambda with A integrated out, then A, then the penalties."""
        rng, d, row_count = self._rng, len(self.precision), self.ratings.row_count
        gram_root = cholesky(self._gram + np.diag(self.penalties[self._groups]), lower=True, check_finite=False)
        whitened = solve_triangular(gram_root, cross_products, lower=True, check_finite=False)
        scales = np.append(np.full(d - 1, _FACTOR_WISHART_SCALE), _BIAS_WISHART_SCALE)
        scatter_root = np.linalg.cholesky(np.diag(scales) + draw_gram - whitened.T @ whitened)
        bartlett_factor = np.tril(rng.standard_normal((d, d)), -1)
        bartlett_factor += np.diag(np.sqrt(rng.chisquare(d + row_count - np.arange(d))))
        precision_root = np.linalg.solve(scatter_root.T, bartlett_factor)
        self.precision = (precision_root @ precision_root.T).astype(np.float32)

        noise = rng.standard_normal(whitened.shape) @ np.linalg.inv(precision_root)
        coefficients = solve_triangular(gram_root, whitened + noise, lower=True, trans="T", check_finite=False)
        self.coefficients = coefficients.astype(np.float32, order="C")

        group_squares = np.bincount(self._groups, ((coefficients @ precision_root) ** 2).sum(axis=1))
        penalties = rng.standard_gamma(0.5 + d * np.bincount(self._groups) / 2) / (0.5 + group_squares / 2)
        self.penalties = np.maximum(penalties, 1e-5 * row_count)
