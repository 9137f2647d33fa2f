"""The corrections of `bayes` against their formulas: residual neighbours, temporal effects and ordinal calibration."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import norm
from support import fit_test_model, make_dense_problem, make_training_set, to_csr_matrix, to_dense_with_nan

from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.evaluation.scoring import build_probability_input, evaluate_metrics
from recsys_core.models.bayes.neighbour_kernels import NEIGHBOUR_COUNT
from recsys_core.models.bayes.ordinal_calibration import OrdinalCalibration
from recsys_core.models.bayes.regression import fit_scaled_bayesian_ridge
from recsys_core.models.bayes.residual_neighbours import ResidualNeighbours
from recsys_core.models.bayes.temporal_effects import TemporalEffects
from recsys_core.storage.npz import CorruptFileError

SMALL_BAYES = {"model": "bayes", "rank": 4, "draws": 24}


def compute_cosines(columns, shrinkage):
    products = columns.T @ columns
    norms = np.sqrt(products.diagonal() + shrinkage)
    return products / np.outer(norms, norms)


@pytest.mark.parametrize(("user_count", "item_count", "density"), [(60, 17, 1), (40, 90, 1), (30, 120, 0.05)])
def test_residual_neighbour_weights_and_terms(user_count, item_count, density):
    """With fewer items than neighbours, with more, and with so few ratings that most items share no user."""
    ratings, features = make_dense_problem(4, user_count, item_count)
    ratings[np.random.default_rng(0).random(ratings.shape) > density] = np.nan
    residuals, is_rated, e = to_csr_matrix(ratings - 3), np.isfinite(ratings), np.nan_to_num(ratings - 3)
    rating_counts = is_rated.sum(axis=1, keepdims=True)
    a = compute_cosines(is_rated * (rating_counts + 1.0) ** -0.4, 0.1) * (1 - np.eye(item_count))
    a *= a >= np.sort(a, axis=1)[:, [-min(NEIGHBOUR_COUNT, item_count)]]
    s, c = compute_cosines(e, 3), compute_cosines(features.T, 1e-30)
    expected_weights = (a * s.clip(0)) ** 2, a**8, (a * c.clip(0)) ** 3

    pairs = to_csr_matrix(np.zeros(ratings.shape))
    model = ResidualNeighbours.from_residuals(residuals, features.astype(np.float32)).fit_dampings(residuals, pairs)
    actual_weights = model.residual_weights, model.cooccurrence_weights, model.content_weights
    for actual, expected in zip(actual_weights, expected_weights):
        assert_allclose(np.nan_to_num(to_dense_with_nan(actual)), expected, rtol=1e-3, atol=1e-8)
    terms = [e @ w.T / (1.5 * (is_rated @ w.T).mean() + is_rated @ w.T) for w in expected_weights]
    terms = np.stack([*terms, e @ c / (50 + rating_counts)], axis=2)
    assert_allclose(model.compute_terms(residuals, pairs), terms.reshape(-1, 4), atol=1e-4)

    model, scores = replace(model, coefficients=np.float32([1, -2, 3, 4])), np.zeros(ratings.shape, np.float32)
    model.add_to_scores(residuals, scores)
    assert_allclose(scores, terms @ model.coefficients, atol=1e-3)


def test_temporal_terms():
    rng, dense_ratings = np.random.default_rng(0), make_dense_problem(5)[0]
    ratings, pairs = to_csr_matrix(dense_ratings), to_csr_matrix(rng.normal(3, 1, dense_ratings.shape))
    residuals = rng.normal(size=len(ratings)).astype(np.float32)
    times, pair_times = (1e9 + np.round(np.exp(rng.uniform(0, 9, len(matrix)))) for matrix in (ratings, pairs))
    effects = TemporalEffects.from_timestamps(ratings, times)
    actual = effects.predict(ratings, residuals, times, pairs, pair_times)
    for pair, user in enumerate(pairs.get_row_indices()):
        entries = ratings.get_row_slice(user)
        e, predictions = residuals[entries], (ratings.data - residuals)[entries]
        mean_prediction = predictions.mean() if len(predictions) else 0
        d, pair_d = predictions - mean_prediction, pairs.data[pair] - mean_prediction
        k = np.exp(-np.abs(pair_times[pair] - times[entries]) / effects.time_scales[:, None])
        n = k.sum(axis=1)
        mean_d = k @ d / (n + 1)
        slope = (k @ (d * e) - mean_d * (k @ e)) / (k @ d**2 - mean_d * (k @ d) + 3)
        expected = k @ e / (n + 4), k @ d / (n + 4), pair_d * n / (n + 4), (pair_d - mean_d) * slope
        assert_allclose(actual[pair], np.concatenate(expected), atol=1e-4)
    assert TemporalEffects.from_timestamps(ratings, ratings.get_row_indices() * 1.0) is None


def test_bayesian_ridge_shrinks_only_unsupported_coefficients():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2000, 13)) * [100, 0.01, 0, *[1] * 10]
    targets = inputs[:, 0] / 100 + inputs[:, 1] * 50 + rng.normal(size=2000)
    coefficients = fit_scaled_bayesian_ridge(inputs, targets, np.array([0, 1, 2, *[3] * 10]))
    assert_allclose(coefficients[:3], [0.01, 50, 0], rtol=0.1)
    unpenalised = np.linalg.lstsq(inputs, targets, rcond=None)[0]
    assert np.linalg.norm(coefficients[3:]) < 0.5 * np.linalg.norm(unpenalised[3:])


def test_calibration_recovers_the_probabilities_that_generated_the_ratings():
    rng, levels = np.random.default_rng(1), np.float32([1, 2, 3, 5])
    history = np.array([rng.choice(levels, 30, p=rng.dirichlet([1] * 4)) for _ in range(100)])
    ratings, pairs = to_csr_matrix(history), to_csr_matrix(np.zeros((100, 80)))
    moments = rng.uniform(1, 5, 8000), rng.uniform(0.6, 1.2, 8000)
    uncalibrated = OrdinalCalibration.from_ratings(ratings)
    planted = replace(uncalibrated, coefficients=np.array([0.7, 0.6, -0.4, 0.3, 0, -0.5, 0.2]))

    def compute_masses(means, deviations):
        return np.diff(norm.cdf([-np.inf, 1.5, 2.5, 4, np.inf], means[:, None], deviations[:, None])) + 1e-4

    counts = (history[..., None] == levels).sum(axis=1)
    histograms = (counts + 5 * counts.sum(axis=0) / counts.sum()) / 35
    user_masses = compute_masses(histograms @ levels, np.sqrt(histograms @ levels**2 - (histograms @ levels) ** 2))
    user_logits = np.repeat(0.6 * np.log(histograms) - 0.4 * np.log(user_masses), 80, axis=0)
    expected = softmax(0.7 * np.log(compute_masses(*moments)) + user_logits + planted.coefficients[3:], axis=1)
    assert_allclose(planted.predict_probabilities(ratings, pairs, *moments), expected, atol=1e-5)

    sampled = levels[(expected.cumsum(axis=1)[:, :-1] < rng.random((8000, 1))).sum(axis=1)]
    calibrated = uncalibrated.calibrate(ratings, pairs.with_data(sampled), *moments)
    assert np.abs(calibrated.predict_probabilities(ratings, pairs, *moments) - expected).mean() < 0.008


def test_probability_metrics():
    probabilities = np.float32([[0.25, 0.75], [0.25, 0.75], [0.95, 0.05]])
    test = CsrMatrix.from_dense(np.float32([[1, 3, 1.5]]))
    metrics, _ = evaluate_metrics(build_probability_input(np.float32([1, 3]), probabilities, test, []))
    assert metrics["log_loss"] == pytest.approx(-np.log(0.25 * 0.75 * 0.95) / 3)
    assert metrics["calibration_error"] == pytest.approx((0.5 + 0.5 + 0.05 + 0.05) / 6)
    assert metrics["mae_of_median"] == pytest.approx(2.5 / 3)


def test_attribution_equals_the_fall_in_score_without_that_rating():
    ratings, features = make_dense_problem(2, 120, 30)
    ratings[3, 5:], ratings[4] = np.nan, np.where(np.arange(30) == 7, 5, np.nan)
    model, histories = fit_test_model(make_training_set(ratings, features), **SMALL_BAYES), ratings[2:12]
    assert model.correction.neighbours.coefficients.any()

    def fold_in_and_score(dense):
        folded_in = model.fold_in_users(UserInteractions(to_csr_matrix(dense)))
        return folded_in, folded_in.score_users(np.arange(len(dense)), dense.shape)

    folded_in, scores = fold_in_and_score(histories)
    unrated = to_csr_matrix(np.where(np.isnan(histories), 0, np.nan))
    (attributions,) = folded_in.compute_attributions(unrated)
    pairs, ranks = np.nonzero(attributions.values)
    users, items, cases = unrated.get_row_indices()[pairs], unrated.indices[pairs], np.arange(len(pairs))
    reduced_histories = histories[users]
    reduced_histories[cases, attributions.indices[pairs, ranks]] = np.nan
    expected = scores[users, items] - fold_in_and_score(reduced_histories)[1][cases, items]
    assert len(expected) > 200
    assert_allclose(attributions.values[pairs, ranks], expected, rtol=0.1, atol=0.002)


def test_items_with_the_same_planted_factor_are_similar():
    rng, items = np.random.default_rng(0), np.arange(12)
    ratings = rng.normal(size=(150, 3))[:, items % 3] + 0.3 * rng.normal(size=(150, 12))
    similarities = fit_test_model(make_training_set(ratings), **SMALL_BAYES).compute_item_similarities(items)
    assert ((similarities > 0.5) == (items[:, None] % 3 == items % 3)).all()
    assert similarities.max() <= 1


def test_validation_names_the_field_and_both_values():
    low_rank = fit_test_model(make_training_set(make_dense_problem(0)[0]), **SMALL_BAYES).low_rank
    low_rank.validate()
    with pytest.raises(CorruptFileError, match=r"item_noise_precisions has shape \(16,\); expected \(17,\)"):
        replace(low_rank, item_noise_precisions=low_rank.item_noise_precisions[1:]).validate()
    with pytest.raises(CorruptFileError, match=r"prior_precisions\.dtype is float64; expected float32"):
        replace(low_rank, prior_precisions=low_rank.prior_precisions.astype(float)).validate()
