"""BPR's training as a whole. The shared tests of ranking models cover serving."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import fit_test_model, get_cli_error, make_frames, make_training_set, run_cli

from recsys_core.compute.threads import limit_threads
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.bpr import training

EVENTS = make_frames(users=150, items=60, ratings=2500)[0][["user", "item"]]
# Four groups of users, each of which has a random third of its own 20 items.
IS_IN_GROUP = np.arange(300)[:, None] % 4 == np.arange(80) % 4
B = IS_IN_GROUP & (np.random.default_rng(0).random(IS_IN_GROUP.shape) < 1 / 3)


@pytest.fixture(autouse=True)
def events_file(working_directory):
    EVENTS.to_csv("events.csv", index=False)


def fit_and_score(b, **parameters):
    model = fit_test_model(make_training_set(np.where(b, 1, np.nan)), model="bpr", factors=5, **parameters)
    return model.score_users(np.arange(len(b)), b.shape)


@pytest.mark.parametrize("block_count", [1, 4])
def test_unseen_items_of_a_users_group_rank_first_at_any_thread_count(block_count, monkeypatch):
    monkeypatch.setattr(training, "choose_block_count", lambda *_: block_count)
    with limit_threads(1):
        scores = fit_and_score(B)
    with limit_threads(3):
        assert_array_equal(fit_and_score(B), scores)
    is_separated = np.where(IS_IN_GROUP, scores, np.inf).min(axis=1) > np.where(IS_IN_GROUP, -np.inf, scores).max(
        axis=1
    )
    assert is_separated.mean() > 0.95


def test_items_without_interactions_change_no_score():
    scores = fit_and_score(np.pad(B, ((0, 0), (0, 7))), epochs=5)
    assert not scores[:, 80:].any()
    assert_array_equal(scores[:, :80], fit_and_score(B, epochs=5))


def test_factors_that_shrink_to_zero_give_finite_scores():
    assert np.isfinite(fit_and_score(B, regularisation=5)).all()


def test_divergence_is_an_error_that_names_the_rate():
    assert "Lower --rate" in get_cli_error("train --events events.csv --model bpr --rate 50 --out m.ursim", 5)


def test_the_seed_changes_the_factors():
    data = make_training_set(np.where(B, 1, np.nan))
    first, second = (fit_test_model(replace(data, seed=seed), model="bpr", factors=5, epochs=1) for seed in (1, 2))
    assert not np.allclose(first.item_factors, second.item_factors)


def test_a_range_search_varies_the_rate_and_lambda():
    output = run_cli("tune --events events.csv --model bpr --factors 5 --epochs 5 --trials 3 --folds 2").stdout
    assert "rate" in output
    assert "regularisation" in output


def test_an_attribution_is_the_fall_of_the_score_without_its_item():
    data = make_training_set(np.where(B, 1, np.nan))
    model = fit_test_model(data, model="bpr", factors=5)
    pairs = CsrMatrix.from_cartesian_product(np.array([0]), np.flatnonzero(IS_IN_GROUP[0] & ~B[0]), B.shape)
    (attributions,) = model.compute_attributions(pairs)
    pair_indices, ranks = np.nonzero(attributions.values)
    ablated = B[0] & (np.arange(80) != attributions.indices[pair_indices, ranks][:, None])
    folded_in = model.fold_in_users(make_training_set(np.where(ablated, 1, np.nan)))
    rows, items = np.arange(len(ablated)), pairs.indices[pair_indices]
    falls = (
        model.score_users(np.array([0]), B.shape)[0, items] - folded_in.score_users(rows, ablated.shape)[rows, items]
    )
    assert len(falls) > 10
    assert_allclose(attributions.values[pair_indices, ranks], falls, atol=1e-4)
