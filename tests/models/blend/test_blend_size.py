"""The elimination of base models, and the rounding of those that remain."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import make_dense_problem, make_training_set, to_csr_matrix

from recsys_core.models.blend import factor_models, item_neighbours, local_ease
from recsys_core.models.blend.base_models import NeighbourRanker
from recsys_core.models.blend.compaction import compact_base_models
from recsys_core.models.blend.elimination import eliminate_groups
from recsys_core.models.blend.model_selection import BaseModelTrainer
from recsys_core.models.blend.validation import BlendValidation
from recsys_core.models.common.quantisation import round_mantissas

seeds = st.integers(0, 10**6)


def eliminate_by_refitting(x, y, groups, max_loss_increase):
    """Backward elimination for least squares, which refits for every candidate."""

    def fit_without(dropped_groups):
        is_free, w = ~np.isin(range(x.shape[1]), dropped_groups), np.zeros(x.shape[1])
        w[is_free] = np.linalg.lstsq(x[:, is_free], y)[0]
        return np.square(x @ w - y).sum() / 2, w

    dropped, remaining, max_loss = [], list(groups), fit_without([])[0] + max_loss_increase
    while len(remaining) > 1:
        losses = [fit_without([*dropped, group])[0] for group in remaining]
        if min(losses) > max_loss:
            break
        dropped.append(remaining.pop(np.argmin(losses)))
    return fit_without(dropped)[1]


@given(seeds, st.sampled_from([0, 1, 3, 1000]))
def test_elimination_equals_refitting(seed, max_loss_increase):
    rng, groups = np.random.default_rng(seed), [np.array([n, n + 4]) for n in range(4)]
    x, y = rng.normal(size=(30, 10)) + rng.normal(size=(30, 1)), rng.normal(size=30)
    actual = eliminate_groups(np.linalg.lstsq(x, y)[0], x.T @ x, groups, max_loss_increase)
    expected = eliminate_by_refitting(x, y, groups, max_loss_increase)
    assert_allclose(actual, expected, atol=1e-9)
    assert_array_equal(actual == 0, expected == 0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_rounding_keeps_four_significant_bits(dtype):
    rng = np.random.default_rng(0)
    values = np.append(rng.choice([-1, 1], 500) * np.exp(rng.uniform(-5, 5, 500)), 0).astype(dtype)
    mantissas, exponents = np.frexp(values.astype(float))
    expected = np.ldexp(np.sign(mantissas) * np.floor(16 * abs(mantissas) + 0.5) / 16, exponents)
    assert_array_equal(round_mantissas(values), expected.astype(dtype), strict=True)


def test_compaction_rounds_a_shared_matrix_once():
    dense = np.random.default_rng(0).normal(size=(9, 9)).astype(np.float32)
    weights = to_csr_matrix(dense)
    first, second = compact_base_models([NeighbourRanker("", name, False, weights) for name in ("seen", "liked")])
    assert first.weights is second.weights
    assert_array_equal(first.weights.to_dense(), round_mantissas(dense))


def test_dropped_base_models_are_not_refitted(monkeypatch):
    training = make_training_set(make_dense_problem(0, 200, 25)[0])
    trainer = BaseModelTrainer(training)
    names = [model.name for model in trainer.fit_base_models(BlendValidation.from_training_set(training)).all]
    monkeypatch.delattr(local_ease, "cluster_items")
    monkeypatch.delattr(item_neighbours, "build_random_walk_neighbours")
    expected = ["leading singular vectors", "iALS"]
    assert [model.name for model in trainer.refit_base_models(np.isin(names, expected)).all] == expected


def test_factor_count_falls_with_the_interaction_count():
    assert [factor_models.choose_factor_count(30_000, 80_000, count) for count in (10**4, 200_000, 10**7)] == [
        16,
        48,
        256,
    ]


def test_factor_models_need_a_user_with_several_items():
    training = make_training_set(np.where(np.eye(5), np.arange(1.0, 6), np.nan))
    assert not factor_models.FactorTrainer(training).can_fit(training)
