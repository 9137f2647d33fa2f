"""SLIM's defaults, limits and messages. The shared tests of ranking models cover serving."""

import tracemalloc

import numpy as np
import pytest
from support import get_cli_error, make_frames, run_cli, run_cli_json

import recsys_core
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.slim import solver

EVENTS = make_frames(users=150, items=60, ratings=2500)[0][["user", "item"]]


@pytest.fixture(autouse=True)
def events_file(working_directory):
    EVENTS.to_csv("events.csv", index=False)


def test_inspect_shows_an_alpha_that_reproduces_the_default_model():
    run_cli("train --events events.csv --model slim --out m.ursim")
    model = recsys_core.load("m.ursim")
    user_count, item_count = EVENTS.nunique()
    alpha = f"{4 * len(EVENTS) / (user_count * item_count) ** 0.5 / user_count:.2g}"
    assert alpha in run_cli("inspect m.ursim").stdout
    assert model.recommend().equals(recsys_core.train(events=EVENTS, model="slim", alpha=float(alpha)).recommend())


def test_a_penalty_that_removes_every_weight_gives_the_popular_items():
    slim, popularity = run_cli_json("compare --events events.csv --models slim,popularity --alpha 5 --l1-ratio 1")
    assert slim["ndcg"] == popularity["ndcg"]


@pytest.mark.parametrize("flag", ["--alpha 0", "--l1-ratio 1.5", "--tolerance 0"])
def test_invalid_settings_are_rejected(flag):
    assert flag.split()[0].removeprefix("--") in get_cli_error(f"compare --events events.csv --models slim {flag}", 2)


def test_a_range_search_varies_the_penalties():
    output = run_cli("tune --events events.csv --model slim --trials 3 --folds 2").stdout
    assert "alpha" in output
    assert "l1" in output


def test_unconverged_items_are_reported(monkeypatch):
    solve = solver.kernels.solve_with_gram
    monkeypatch.setattr(solver.kernels, "solve_with_gram", lambda item, *rest: (*solve(item, *rest)[:2], item > 1))
    assert "did not converge for 2 of" in run_cli("train --events events.csv --model slim --out m.ursim").stderr


def test_a_sparse_catalogue_needs_no_dense_matrix():
    rng, size = np.random.default_rng(0), 5000
    rows, columns = np.divmod(np.unique(rng.integers(size**2, size=3 * size)), size)
    interactions = CsrMatrix.from_entries(rows, columns, np.ones(len(rows)), (size, size))[0]
    solver.solve_weights(interactions.take_rows(np.arange(50)), 0.1, 10, 100, 1e-3)  # Loads the kernels.
    tracemalloc.start()
    weights = solver.solve_weights(interactions, 0.1, 10, 100, 1e-3)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(weights) > 5 * size
    assert peak_bytes < size**2 / 2
