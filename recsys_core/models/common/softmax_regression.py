"""Softmax regression over a set of candidates (a conditional logit model), with a ridge penalty towards a prior.

    loss(w) = -sum_ec target_ec ln p_ec + sum_k penalty_k (w_k - prior_k)^2 / 2

p_e is the softmax of inputs_e w over the candidates c of the example e.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import run_tasks, use_serial_blas

# The solver stops once the loss is provably within this of its minimum.
_LOSS_TOLERANCE = 0.05
_MAX_ITERATIONS = 30


class SoftmaxExamples(NamedTuple):
    inputs: Array  # (example_count, candidate_count, input_count), float32
    targets: Array  # (example_count, candidate_count), float32: the weight of each chosen candidate, and else 0
    is_candidate: Array  # (example_count, candidate_count): False for padding


def fit_softmax_regression(batches: list[SoftmaxExamples], penalties: Array, prior: Array) -> Array:
    """The coefficients w, of shape (input_count,).

    Args:
        batches: The examples. Each batch is one task, so the result does not depend on the thread count.
        penalties: Shape (input_count,), all positive.
        prior: Shape (input_count,). It is also the starting point.
    """
    from scipy.optimize import minimize

    @cache
    def compute_objective(*coefficients: float) -> tuple[float, Array, Array]:
        by_batch = run_tasks(lambda batch: compute_derivatives(batch, np.array(coefficients, np.float32)), batches)
        loss, gradient, hessian = (np.sum(terms, axis=0, dtype=np.float64) for terms in zip(*by_batch))
        offsets = coefficients - prior
        return loss + penalties @ offsets**2 / 2, gradient + penalties * offsets, hessian + np.diag(penalties)

    # By strong convexity, loss - minimum <= |gradient|^2 / (2 min(penalties)).
    options = {"gtol": np.sqrt(2 * _LOSS_TOLERANCE * penalties.min()), "maxiter": _MAX_ITERATIONS}
    with use_serial_blas():
        result = minimize(
            lambda coefficients: compute_objective(*coefficients)[:2],
            prior,
            method="trust-exact",
            jac=True,
            hess=lambda coefficients: compute_objective(*coefficients)[2],
            options=options,
        )
    return np.asarray(result.x)


def compute_derivatives(batch: SoftmaxExamples, coefficients: Array) -> tuple[float, Array, Array]:
    """The cross-entropy of `batch`, its gradient and its Hessian."""
    inputs, targets = batch.inputs, batch.targets
    logits = np.where(batch.is_candidate, inputs @ coefficients, np.float32(-1e4))
    logits -= logits.max(axis=1, keepdims=True)
    # The floor avoids subnormal numbers in the products, which are slow.
    probabilities = np.exp(np.maximum(logits, -30))
    normalisers, example_weights = probabilities.sum(axis=1, keepdims=True), targets.sum(axis=1, keepdims=True)
    probabilities /= normalisers
    loss = -float((targets * (logits - np.log(normalisers))).sum(dtype=np.float64))
    flat_inputs = inputs.reshape(-1, len(coefficients))
    gradient = (example_weights * probabilities - targets).ravel() @ flat_inputs
    mean_inputs = (probabilities[:, None, :] @ inputs)[:, 0]
    weighted_inputs = flat_inputs * np.sqrt(example_weights * probabilities).reshape(-1, 1)
    return loss, gradient, weighted_inputs.T @ weighted_inputs - (example_weights * mean_inputs).T @ mean_inputs
