"""Backward elimination of groups of regression coefficients (Hassibi and Stork 1993).

Near its minimum w the loss is quadratic, with the Hessian H = C^-1. Fixing a group g at 0 and refitting gives

    loss increase = w_g' C_gg^-1 w_g / 2        w -= C_.g C_gg^-1 w_g        C -= C_.g C_gg^-1 C_g.
"""

import numpy as np
from numpy import ndarray as Array


def eliminate_groups(coefficients: Array, hessian: Array, groups: list[Array], max_loss_increase: float) -> Array:
    """The coefficients after fixing groups at 0, the least useful first. At least one group remains.

    Args:
        coefficients: The minimum of the loss.
        hessian: Positive definite.
        groups: Disjoint arrays of indices into `coefficients`. Other coefficients are only refitted.
        max_loss_increase: The limit on the total over all the eliminated groups.
    """
    w, covariance, groups = coefficients.copy(), np.linalg.inv(hessian), list(groups)
    while len(groups) > 1:
        increases = [w[group] @ np.linalg.solve(covariance[np.ix_(group, group)], w[group]) / 2 for group in groups]
        max_loss_increase -= min(increases)
        if max_loss_increase < 0:
            break
        group = groups.pop(int(np.argmin(increases)))
        gain = np.linalg.solve(covariance[np.ix_(group, group)], covariance[group]).T
        w -= gain @ w[group]
        covariance -= gain @ covariance[group]
        w[group], covariance[group] = 0, 0  # Removes the rounding error.
        covariance[:, group] = 0
    return w
