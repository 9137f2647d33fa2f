from itertools import chain, groupby

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from support import fit_test_model, make_all_pairs, make_dense_problem, make_frames, make_run_config, make_training_set

import recsys_core
from recsys_core.data.rating_scale import RatingScale
from recsys_core.models.svd import implicit_feedback
from recsys_core.models.svd import model as svd
from recsys_core.models.svd.schedule import SgdSchedule


def iter_tiles(schedule):
    """Each tile of an epoch in order, with original indices: its users, its samples and its block's items."""
    for block in chain(*schedule.rounds):
        for t, start in enumerate(range(block.start_user, block.stop_user, block.tile_size)):
            tile_samples = block.samples[block.tile_offsets[t] : block.tile_offsets[t + 1]]
            samples = list(
                zip(schedule.users[tile_samples["user"]], schedule.items[tile_samples["item"]], tile_samples["rating"])
            )
            users = schedule.users[start : min(start + block.tile_size, block.stop_user)]
            yield users, samples, np.flatnonzero(schedule.item_blocks == block.item_block)


def test_a_schedule_has_each_rating_once_and_disjoint_blocks_in_each_round():
    r, _ = make_dense_problem(0)
    training = make_training_set(r)
    schedule = SgdSchedule.from_training_set(training, [np.arange(len(r))[::-1][band::3] for band in range(3)], 4)
    tiles = list(iter_tiles(schedule))
    users, items, ratings = map(np.array, zip(*(sample for _, samples, _ in tiles for sample in samples)))
    assert sorted(zip(users, items)) == list(zip(*np.nonzero(~np.isnan(r))))
    assert_allclose(ratings, (r[users, items] - training.mean) / training.scale.rating_unit, atol=1e-6)
    assert all(u in tile_users and i in block for tile_users, samples, block in tiles for u, i, _ in samples)
    assert (np.diff(users) > 0).sum() > len(users) / 5
    for blocks in schedule.rounds:
        assert len({block.item_block for block in blocks}) == len({block.start_user for block in blocks}) == 3


def compare_with_reference(name, factors, monkeypatch, run_reference):
    """The model's predictions, and those of `run_reference` from the same initial factors and schedules."""
    epochs, original = [], SgdSchedule.run_epoch
    monkeypatch.setattr(
        SgdSchedule,
        "run_epoch",
        lambda schedule, process_block: epochs.append(schedule) or original(schedule, process_block),
    )
    r, _ = make_dense_problem(factors, users=41)
    settings = {"model": name, "factors": factors, "epochs": 5, "rate": 0.03, "regularisation": 0.1}
    training = make_training_set(r)
    actual = fit_test_model(training, **settings).predict(make_all_pairs(training)).values.reshape(r.shape)
    assert len(epochs) == 5

    counts, config = [np.isfinite(r).sum(axis=axis) for axis in (1, 0, 0)], make_run_config(**settings).model
    p, q, y = (svd._draw_initial_rows(count, config, 0, stream)[:, :factors] for stream, count in enumerate(counts))
    b_u, b_i, rated = np.zeros(len(r)), np.zeros(len(q)), [np.flatnonzero(np.isfinite(row)) for row in r]
    run_reference(epochs, (p, q, b_u, b_i, 0.03, 0.1), y, rated)
    if name == "svdpp":
        p += np.array([y[items].sum(axis=0) / np.sqrt(max(len(items), 1)) for items in rated])
    return actual, np.nanmean(r) + training.scale.rating_unit * (b_u[:, None] + b_i + p @ q.T)


@pytest.mark.parametrize("factors", [1, 15, 40, 127])
@pytest.mark.parametrize("block_count", [1, 2, 4])
def test_svd_matches_korens_sgd_block_by_block(block_count, factors, monkeypatch):
    def run_reference(epochs, state, y, rated):
        assert len(epochs[0].rounds) == block_count
        for _, samples, _ in chain(*map(iter_tiles, epochs)):
            reference.run_svd_epoch(samples, *state)

    monkeypatch.setattr(svd, "_BLOCK_COUNT_BY_MIN_RATINGS", ((0, block_count),))
    assert_allclose(*compare_with_reference("svd", factors, monkeypatch, run_reference), atol=1e-4)


@pytest.mark.parametrize("factors", [1, 15, 40, 127])
def test_svdpp_with_one_user_per_tile_matches_korens_sgd(factors, monkeypatch):
    def run_reference(epochs, state, y, rated):
        for _, samples, _ in chain(*map(iter_tiles, epochs)):
            reference.run_svd_epoch(samples, *state, y, rated)

    monkeypatch.setattr(svd, "_SVDPP_TILE_SIZES", {1: 1})
    assert_allclose(*compare_with_reference("svdpp", factors, monkeypatch, run_reference), atol=1e-4)


@pytest.mark.parametrize("factors", [1, 15, 40, 127])
@pytest.mark.parametrize(("min_ratings", "block_counts"), [(10**9, [1] * 5), (0, [2, 2, 2, 1, 1])])
def test_svdpp_at_the_default_tile_sizes(min_ratings, block_counts, factors, monkeypatch):
    def run_reference(epochs, state, y, rated):
        assert [len(schedule.rounds) for schedule in epochs] == block_counts
        for _, same_schedule in groupby(epochs, id):
            y_copies = [y.astype(float) for _ in rated]
            pending_updates = [(np.ones(y.shape), np.zeros(y.shape)) for _ in rated]
            for users, samples, block in chain(*map(iter_tiles, same_schedule)):
                reference.run_svdpp_block(users, samples, *state, y, rated, y_copies, pending_updates, block)

    monkeypatch.setattr(svd, "_MIN_RATINGS_FOR_TWO_BLOCKS", min_ratings)
    monkeypatch.setattr(implicit_feedback, "_TILES_PER_CALL", 3)
    assert_allclose(*compare_with_reference("svdpp", factors, monkeypatch, run_reference), atol=1e-4)


def test_svdpp_in_two_blocks_has_the_error_of_one_block_at_any_thread_count(monkeypatch):
    ratings, _ = make_frames(users=1000, items=200, ratings=40_000)

    def compute_rmse(threads):
        return recsys_core.evaluate(ratings, model="svdpp", factors=8, epochs=40, threads=threads).rmse[0]

    single_block_rmse = compute_rmse(1)
    monkeypatch.setattr(svd, "_MIN_RATINGS_FOR_TWO_BLOCKS", 0)
    assert single_block_rmse != compute_rmse(1) == compute_rmse(3) == pytest.approx(single_block_rmse, abs=0.002)


@pytest.mark.parametrize("model", ["svd", "svdpp"])
def test_outliers_do_not_set_the_rating_unit(model):
    ratings, _ = make_frames(users=400, items=100, ratings=12_000)
    ratings["rating"] = np.round(np.exp(ratings.rating - 1.2 + np.random.default_rng(0).normal(0, 0.3, len(ratings))))
    test = ratings[::5]
    expected_mae = recsys_core.evaluate(ratings.drop(test.index), test=test, model=model).mae[0]
    ratings.loc[1:5000:1000, "rating"] = 300_000
    row = recsys_core.evaluate(ratings.drop(test.index), test=test, model=model).iloc[0]
    assert row.mae == pytest.approx(expected_mae, rel=0.1)
    assert not row.worse_than_mean


@pytest.mark.parametrize(
    ("values", "rating_unit"), [([1, 2, 3, 4, 5], 1), ([1, *[5, 7, 8, 10] * 50], 2.25), ([0, 50, 100], 25)]
)
def test_the_rating_unit_of_a_bounded_scale_follows_its_range(values, rating_unit):
    assert RatingScale.from_ratings(np.array(values, np.float32)).rating_unit == rating_unit
