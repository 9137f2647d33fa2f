"""iALS (Hu et al. 2008, with the weights of Rendle et al. 2021). scores = w H'.

Users and items are solved alternately. Let H be the n rows of the fixed side, R the interactions of the row to solve,
and a the unobserved weight:

    A w = sum_R h        A = sum_R h h' + a H'H + lambda (|R| + a n) I

Without `scale_regularisation` the last term is lambda I. That is the model of Hu et al.: their confidence c in observed
pairs and their ridge r give a = 1 / (c - 1) and lambda = r / c, and scores that differ by a constant factor.

Both sides are first rotated so that H'H is diagonal, which changes no score. A few steps of conjugate gradients from
the previous epoch's w then take time in proportion to |R|.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.messages import track_progress
from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.compute.simd import allocate_aligned_zeros, pad_to_lanes
from recsys_core.compute.threads import run_tasks, split_into_blocks, use_serial_blas
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import cite
from recsys_core.models.base import Contribution
from recsys_core.models.common.attributions import Attributions, compute_attributions_by_user
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.protocols import SupportsAttribution
from recsys_core.models.ranking import kernels
from recsys_core.models.ranking.config import IalsConfig
from recsys_core.models.ranking.factor_ranker import FactorRanker
from recsys_core.models.ranking.linear import summarise_contributions
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Stored

_CG_STEPS = 2
# The last solve runs to convergence, so that training users, folded-in users and explanations agree.
_FINAL_CG_STEPS = 100
_ROWS_PER_TASK = 1024


def estimate_regularisation(interactions: CsrMatrix, unobserved_weight: float, is_scaled: bool = True) -> float:
    """lambda = c (sqrt(d_u) + sqrt(d_i)) / sqrt((d_u + a item_count) (d_i + a user_count)), c = sqrt(a / (2 a + 0.2))

    d_u and d_i are the mean counts of a user and of an item. A ridge penalty on both sides removes the directions whose
    singular value is below it, and random interactions reach sqrt(d_u) + sqrt(d_i). So this sets the mean penalty to a
    fraction c of that noise level. c was selected on validation splits of ten training sets, with 3,000 to a million
    interactions. Unless `is_scaled`, lambda is the penalty itself, so the denominator is 1.
    """
    counts = np.array([np.count_nonzero(interactions.nnz_per_row), np.count_nonzero(interactions.nnz_per_column)])
    mean_degrees = len(interactions) / counts
    noise_level = np.sqrt(mean_degrees).sum()
    penalty_per_lambda = np.sqrt(np.prod(mean_degrees + unobserved_weight * counts[::-1])) if is_scaled else 1
    fraction = np.sqrt(unobserved_weight / (2 * unobserved_weight + 0.2))
    return float(f"{fraction * noise_level / penalty_per_lambda:.2g}")  # Rounded, so that a user can pass it back.


@dataclass(frozen=True, eq=False)
class Ials(FactorRanker, SupportsAttribution):
    regularisation: Annotated[float, Stored("regularisation")]
    unobserved_weight: Annotated[float, Stored("unobserved_weight")]
    scales_regularisation: Annotated[bool, Stored("scales_regularisation")] = True

    @classmethod
    def estimate_memory(cls, size: DataSize, config: IalsConfig) -> MemoryEstimate:
        factor_bytes = 12 * pad_to_lanes(config.factors) * (size.n_users + size.n_items)
        return MemoryEstimate(factor_bytes + 16 * size.n_ratings, f"lower {cite('factors')}")

    @classmethod
    def fit(cls, training: TrainingSet, config: IalsConfig) -> Self:
        model = cls.initialise(training.interactions, config, training.seed)
        model.run_epochs(config.epochs)
        return model

    @classmethod
    def initialise(cls, by_user: CsrMatrix, config: IalsConfig, seed: int) -> Self:
        factor_count, rng = config.factors, create_rng(seed, RandomStream.INITIAL_FACTORS)
        users, items = (allocate_aligned_zeros((count, pad_to_lanes(factor_count))) for count in by_user.shape)
        is_active = by_user.nnz_per_column > 0
        normals = rng.standard_normal((is_active.sum(), factor_count), np.float32)
        items[is_active, :factor_count] = normals * 0.1 / np.sqrt(factor_count)
        weight, is_scaled = config.unobserved_weight, config.scale_regularisation
        regularisation = config.regularisation or estimate_regularisation(by_user, weight, is_scaled)
        return cls(by_user, factor_count, users, items, regularisation, weight, is_scaled)

    def run_epochs(self, epoch_count: int, final_steps: int = _FINAL_CG_STEPS) -> None:
        """Updates the factors in place, and then solves for the users again by `final_steps` of conjugate gradients."""
        by_user, users, items = self.interactions, self.user_factors, self.item_factors
        by_item = by_user.transpose()
        with track_progress("iALS", epoch_count) as advance:
            for _ in range(epoch_count):
                self._update_side(by_user, users, items, _CG_STEPS)
                self._update_side(by_item, items, users, _CG_STEPS)
                advance(1)
        self._update_side(by_user, users, items, final_steps)

    def _update_side(self, interactions: CsrMatrix, factors: Array, fixed: Array, steps: int) -> None:
        """Rotates `factors` and `fixed` in place, and solves for `factors`, which has the rows of `interactions`."""
        fixed_blocks = split_into_blocks(fixed[:, : self.factor_count], _ROWS_PER_TASK)
        free_blocks = split_into_blocks(factors[:, : self.factor_count], _ROWS_PER_TASK)
        with use_serial_blas():
            gram = np.sum(run_tasks(lambda block: block.T @ block, fixed_blocks), axis=0)
            rotation = np.linalg.eigh(gram)[1]
            run_tasks(lambda block: np.copyto(block, block @ rotation), fixed_blocks + free_blocks)
            diagonal = np.zeros(factors.shape[1], np.float32)
            diagonal[: self.factor_count] = (rotation * (gram @ rotation)).sum(axis=0)
        self._solve(interactions, factors, fixed, diagonal, int(np.count_nonzero(interactions.nnz_per_column)), steps)

    def _solve(self, matrix: CsrMatrix, factors: Array, fixed: Array, diagonal: Array, n: int, steps: int) -> None:
        """`diagonal` is that of H'H, and `n` is the number of rows of `fixed` that have an interaction."""
        base_diagonal, penalty_per_pair = self._split_diagonal(diagonal, n)
        arguments = matrix.arrays, fixed, base_diagonal, diagonal / np.float32(n), penalty_per_pair, steps, factors
        run_tasks(lambda block: kernels.solve_rows(block, *arguments), matrix.partition_rows(20_000))

    def _split_diagonal(self, gram_diagonal: Array, n: int) -> tuple[Array, float]:
        """The diagonal of A for a row without interactions, and the penalty that each interaction adds to it."""
        weight = np.float32(self.unobserved_weight)
        if self.scales_regularisation:
            return weight * (gram_diagonal + np.float32(self.regularisation * n)), self.regularisation
        return weight * gram_diagonal + np.float32(self.regularisation), 0.0

    @shared_cached_property
    def gram_diagonal(self) -> Array:
        """The diagonal of H'H."""
        return np.asarray(np.square(self.item_factors).sum(axis=0, dtype=np.float64), np.float32)

    @shared_cached_property
    def _active_item_count(self) -> int:
        return int(self.item_factors.any(axis=1).sum())

    def fold_in_users(self, histories: UserInteractions) -> Self:
        matrix = histories.interactions
        factors = allocate_aligned_zeros((matrix.row_count, self.item_factors.shape[1]))
        self._solve(matrix, factors, self.item_factors, self.gram_diagonal, self._active_item_count, _FINAL_CG_STEPS)
        return replace_user_fields(self, interactions=matrix, user_factors=factors)

    def _solve_exactly(self, history_factors: Array, vectors: Array) -> Array:
        """A^-1 h for each row h of `vectors`, for the user whose items have the factors `history_factors`."""
        from scipy.linalg.lapack import sposv

        base_diagonal, penalty_per_pair = self._split_diagonal(self.gram_diagonal, self._active_item_count)
        diagonal = base_diagonal + np.float32(penalty_per_pair * len(history_factors))
        if len(history_factors) >= len(diagonal):
            return np.asarray(sposv(history_factors.T @ history_factors + np.diag(diagonal), vectors.T)[1].T)
        # With fewer items than factors, Woodbury's identity gives a smaller system.
        scaled = history_factors / diagonal
        capacitance = scaled @ history_factors.T + np.eye(len(history_factors), dtype=np.float32)
        return np.asarray(vectors / diagonal - sposv(capacitance, scaled @ vectors.T)[1].T @ scaled)

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        """The user's item j contributes h_j' A^-1 h_i to the score of item i."""
        history, terms = self._get_history(user), np.zeros((len(items), 0))
        if len(history):
            history_factors = self.item_factors[history]
            terms = self._solve_exactly(history_factors, self.item_factors[items]) @ history_factors.T
        return [summarise_contributions("your item", history, item_terms) for item_terms in terms]

    def solve_leave_one_out(self, history: Array) -> Array:
        """The factors w of a user with the items `history`, and then those without each item j, at the same penalty.

        w without j = w - A^-1 h_j (1 - h_j' w) / (1 - h_j' A^-1 h_j)
        """
        history_factors = self.item_factors[history]
        solutions = self._solve_exactly(history_factors, history_factors)
        w = solutions.sum(axis=0)
        multipliers = (1 - history_factors @ w) / np.maximum(1 - (history_factors * solutions).sum(axis=1), 1e-4)
        return np.vstack([w, w - solutions * multipliers[:, None] if len(history) > 1 else np.zeros_like(w)])

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        def compute_for_user(user: int, items: Array) -> Array:
            factors = self.solve_leave_one_out(self._get_history(user))
            return np.asarray(self.item_factors[items] @ (factors[0] - factors[1:]).T)

        return [compute_attributions_by_user(pairs, self.interactions, compute_for_user)]

    def get_diagnostics(self) -> dict[str, float]:
        return {"regularisation": self.regularisation}
