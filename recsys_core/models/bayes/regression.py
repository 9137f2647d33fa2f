"""Bayesian ridge regression. It estimates its penalties, so inputs that the data does not support get no weight."""

import numpy as np
from numpy import ndarray as Array

_ITERATION_COUNT = 30
# In units of the mean sum of squares of an input column.
_MIN_PENALTY, _MAX_PENALTY = 1e-4, 1e6


def fit_bayesian_ridge(inputs: Array, targets: Array, groups: Array) -> Array:
    """B = (X'X + diag(penalty))^-1 X'Y, with the penalties that maximise the marginal likelihood (MacKay 1992):

        penalty_g = noise variance * (the group's effective number of coefficients) / (their sum of squares)

    Args:
        inputs: X, of shape (sample_count, input_count).
        targets: Y, of shape (sample_count,) or (sample_count, target_count). All targets share the penalties.
        groups: The group index of each input, of shape (input_count,). A group shares one penalty.

    Returns:
        B, of shape (input_count,) or (input_count, target_count).
    """
    x, y = inputs.astype(np.float64), targets.astype(np.float64).reshape(len(targets), -1)
    gram, cross_products, total_squares = x.T @ x, x.T @ y, np.square(y).sum()
    unit = gram.trace() / max(len(gram), 1) or 1.0
    penalties = np.full(len(gram), 0.01 * unit)
    for _ in range(_ITERATION_COUNT):
        inverse = np.linalg.inv(gram + np.diag(penalties))
        coefficients = inverse @ cross_products
        effective_counts = 1 - penalties * inverse.diagonal()
        residual_squares = total_squares - np.sum(coefficients * (2 * cross_products - gram @ coefficients))
        noise_variance = residual_squares / max(len(x) - effective_counts.sum(), 1)
        group_squares = np.bincount(groups, np.square(coefficients).sum(axis=1)) + 1e-30
        group_penalties = noise_variance * np.bincount(groups, effective_counts) / group_squares
        penalties = np.clip(group_penalties[groups], _MIN_PENALTY * unit, _MAX_PENALTY * unit)
    return np.asarray(coefficients.reshape(len(gram), *targets.shape[1:]), np.float32)


def fit_scaled_bayesian_ridge(inputs: Array, targets: Array, groups: Array) -> Array:
    """`fit_bayesian_ridge` for a single target, with each input scaled to an RMS of 1 during the fit."""
    scales = np.sqrt(np.square(inputs, dtype=np.float64).mean(axis=0))
    scales[scales < 1e-6] = np.inf
    return np.asarray(fit_bayesian_ridge(inputs / scales, targets, groups) / scales, np.float32)
