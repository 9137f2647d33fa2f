"""Softmax regression against a derivative-free statement of its loss."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special

from recsys_core.models.common.softmax_regression import SoftmaxExamples, fit_softmax_regression

PENALTIES, PRIOR = np.array([1.0, 5.0, 20.0]), np.array([0.0, 1.0, -1.0])


@pytest.mark.parametrize("seed", range(5))
def test_coefficients_minimise_the_loss(seed):
    rng = np.random.default_rng(seed)
    inputs, is_candidate = rng.normal(size=(40, 9, 3)).astype(np.float32), rng.random((40, 9)) < 0.9
    targets = ((inputs[..., 0] + rng.normal(size=(40, 9)) > 1) & is_candidate).astype(np.float32)

    def compute_loss(w):
        log_probabilities = scipy.special.log_softmax(np.where(is_candidate, inputs @ w, -1e4), axis=1)
        return -(targets * log_probabilities).sum() + PENALTIES @ (w - PRIOR) ** 2 / 2

    batches = [SoftmaxExamples(inputs[rows], targets[rows], is_candidate[rows]) for rows in np.split(np.arange(40), 4)]
    actual_loss = compute_loss(fit_softmax_regression(batches, PENALTIES, PRIOR))
    assert actual_loss == pytest.approx(scipy.optimize.minimize(compute_loss, PRIOR).fun, abs=0.05)


def test_without_examples_the_result_is_the_prior():
    empty = SoftmaxExamples(np.zeros((0, 9, 3), np.float32), np.zeros((0, 9), np.float32), np.zeros((0, 9), bool))
    assert fit_softmax_regression([empty], PENALTIES, PRIOR) == pytest.approx(PRIOR)
