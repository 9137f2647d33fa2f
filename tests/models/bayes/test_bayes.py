"""The Gibbs sampler of `bayes` against closed-form posteriors, and the whole model on planted data."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from support import (
    SMALL_DEMO_FLAGS,
    fit_test_model,
    make_all_pairs,
    make_dense_problem,
    make_frames,
    make_training_set,
    run_cli,
    run_cli_json,
    to_csr_matrix,
)

import recsys_core
from recsys_core.data.features import FeatureMatrix
from recsys_core.models.bayes import gibbs
from recsys_core.models.bayes.low_rank import compute_moments
from recsys_core.models.bayes.side_information import reduce_item_features


def make_rng_factory(seed):
    return lambda *substream: np.random.default_rng([seed, *substream])


def sample_normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.mark.parametrize(("rank", "item_count"), [(1, 9), (14, 30), (15, 30), (46, 250)])
def test_conditionals_are_the_gaussian_posteriors(rank, item_count):
    ratings, _ = make_dense_problem(rank, 37, item_count)
    rng, d = np.random.default_rng(0), rank + 1
    items = 0.3 * sample_normal(rng, item_count, d)
    prior_means, normals = sample_normal(rng, 37, d), sample_normal(rng, 37, d)
    item_noise, user_noise = (rng.uniform(0.5, 2, size).astype(np.float32) for size in (item_count, 37))
    precision_root = 0.3 * sample_normal(rng, d, d)
    precision = precision_root @ precision_root.T + np.eye(d, dtype=np.float32)
    noise = np.sqrt(item_noise), user_noise
    means, draws, squared_errors = gibbs.sample_conditionals(
        (0, 37), to_csr_matrix(ratings), gibbs.pack_rows(items), *noise, precision, prior_means, normals
    )
    for user, is_rated in enumerate(np.isfinite(ratings)):
        regressors = np.column_stack([items[is_rated, :-1], np.ones(is_rated.sum())])
        targets, weights = ratings[user, is_rated] - items[is_rated, -1], user_noise[user] * item_noise[is_rated]
        prior = prior_means[user], precision
        mean, posterior_precision = reference.compute_gaussian_posterior(regressors, targets, weights, *prior)
        draw = mean + np.linalg.solve(np.linalg.cholesky(posterior_precision).T, normals[user])
        assert_allclose([means[user], draws[user]], [mean, draw], atol=1e-3)
        expected_error = item_noise[is_rated] @ (targets - regressors @ draw) ** 2
        assert_allclose(squared_errors[user], expected_error, rtol=2e-3, atol=1e-3)


def test_sampler_matches_a_posterior_computed_by_quadrature():
    """One row under a fixed prior: its parameters and its noise precision are drawn in turn, as in the real chain."""
    rng, chain_count = np.random.default_rng(1), 6000
    items = sample_normal(rng, 8, 2)
    ratings = 1.2 * items[None, :, 0] - 0.4 + items[:, 1] + 0.5 * sample_normal(rng, 1, 8)
    regressors, targets = np.column_stack([items[:, 0], np.ones(8)]), ratings[0] - items[:, 1]
    sampler = gibbs.FactorSampler(to_csr_matrix(np.tile(ratings, (chain_count, 1))), [], 1, 2.0, make_rng_factory(0))
    sampler.precision, sampler._sample_prior = np.eye(2, dtype=np.float32), lambda *sums: None
    fixed_items = gibbs.FactorSampler(sampler.ratings.transpose(), [], 1, 2.0, make_rng_factory(1))
    fixed_items.rows = gibbs.pack_rows(items)
    for iteration in range(20):
        sampler.sample(fixed_items, iteration, learn_noise_mean=False)

    taus = np.linspace(0.005, 25, 2500)
    covariances = regressors @ regressors.T + np.eye(8) / taus[:, None, None]
    evidence = np.exp(-0.5 * (np.linalg.slogdet(covariances)[1] + np.linalg.inv(covariances) @ targets @ targets))
    mass = evidence * taus * np.exp(-2 * taus)
    mass /= mass.sum()
    means, precisions = zip(
        *(reference.compute_gaussian_posterior(regressors, targets, tau, np.zeros(2), np.eye(2)) for tau in taus)
    )
    mean = mass @ means
    variance = mass @ (np.linalg.inv(precisions).diagonal(axis1=1, axis2=2) + np.square(means)) - mean**2
    draws = sampler.rows[:, [0, 2]]
    assert_allclose(draws.mean(axis=0), mean, atol=0.015)
    assert_allclose(draws.var(axis=0), variance, rtol=0.07)
    assert sampler.noise.values.mean() == pytest.approx(mass @ taus, rel=0.03)


def test_prior_draws_have_the_normal_wishart_moments():
    rng = np.random.default_rng(2)
    group = sample_normal(rng, 40, 2)
    sampler = gibbs.FactorSampler(to_csr_matrix(np.ones((40, 1))), [group], 1, 2.0, make_rng_factory(0))
    x, f = group @ sample_normal(rng, 2, 2) + 0.5 * sample_normal(rng, 40, 2), sampler.regressors.astype(float)
    draws = []
    for _ in range(3000):
        sampler.penalties = np.ones(2)
        sampler._sample_prior(f.T @ x, (x.T @ x).astype(float))
        draws.append((sampler.coefficients, sampler.precision))
    coefficients, precisions = map(np.array, zip(*draws))
    row_covariance = np.linalg.inv(f.T @ f + np.eye(3))
    mean = row_covariance @ f.T @ x
    scatter = np.diag([gibbs._FACTOR_WISHART_SCALE, gibbs._BIAS_WISHART_SCALE]) + x.T @ (x - f @ mean)
    assert_allclose(coefficients.mean(axis=0), mean, atol=0.01)
    assert_allclose(precisions.mean(axis=0), 42 * np.linalg.inv(scatter), atol=0.06)
    assert_allclose(coefficients.var(axis=0), np.outer(row_covariance.diagonal(), scatter.diagonal() / 39), rtol=0.1)


def test_moments_over_draws():
    rng = np.random.default_rng(3)
    users, items = sample_normal(rng, 5, 6, 20), sample_normal(rng, 5, 4, 20)
    products = users[..., :-1] @ items[..., :-1].mT + users[..., -1:] + items[:, None, :, -1]
    actual = compute_moments(to_csr_matrix(np.zeros((6, 4))), list(users), gibbs.pack_rows(items))
    assert_allclose(actual, [products.mean(axis=0).ravel(), products.var(axis=0).ravel()], atol=1e-4)


def test_reduction_of_wide_sparse_features_preserves_dot_products():
    rng = np.random.default_rng(0)
    vectors = rng.random((20, 300)) * (rng.random((20, 300)) < 0.1)
    features = FeatureMatrix([""] * 300, None, to_csr_matrix(vectors, np.logical_not))
    reduced, centred = reduce_item_features(features, np.arange(15), 20, rng), vectors - vectors[:15].mean(axis=0)
    assert_allclose(reduced @ reduced.T, centred @ centred.T / np.square(centred[:15]).sum(axis=1).mean(), atol=1e-4)


def test_bayes_recovers_planted_factors():
    rng = np.random.default_rng(5)
    expected = sample_normal(rng, 200, 2) @ sample_normal(rng, 2, 60)
    ratings = np.where(rng.random(expected.shape) < 0.5, expected + 0.3 * sample_normal(rng, 200, 60), np.nan)
    training = make_training_set(ratings)
    actual = fit_test_model(training, model="bayes", rank=6, draws=60).predict(make_all_pairs(training)).values
    assert np.std(actual - expected.ravel()) < 0.16


def test_bayes_has_the_lowest_rmse_on_the_demo_and_calibrated_intervals():
    bayes, *others = run_cli_json("compare --dataset demo --models bayes,knn-content-sui,svd --rank 14 --draws 40")
    assert all(bayes["rmse"] < other["rmse"] for other in others)
    assert 0.88 < bayes["interval_coverage"] < 0.92
    assert not bayes["in_papers"]
    assert "Log loss" in run_cli(f"compare {SMALL_DEMO_FLAGS} --models bayes --draws 4").stdout


def test_item_features_lower_the_error_on_cold_items():
    command = "compare --dataset demo --split items --models bayes --rank 14 --draws 30"
    assert run_cli_json(command)[0]["rmse"] < run_cli_json(f"{command} --dataset-features none")[0]["rmse"] - 0.01


def test_interval_of_an_unknown_item_covers_the_variance_between_items():
    ratings, features = make_frames(300, 80, 9000)
    ratings["rating"] += ratings["item"].map(features.set_index("item").space) * 8
    predictions = recsys_core.train(ratings, features, rank=6, draws=40).predict(ratings.assign(item="unknown"))
    assert 0.84 < ratings.rating.between(predictions.low, predictions.high).mean() < 0.95
