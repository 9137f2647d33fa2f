"""The sequential models through the command and Python."""

import os
from pathlib import Path

import pandas as pd
import pytest
from support import format_flags, run_cli, run_cli_json, write_file

import recsys_core

TRANSITION_MODELS = "markov", "sequential-rules", "pctm"
# Each user walks a part of the cycle i0, i1, ..., i39.
CYCLE = pd.DataFrame(
    [(f"u{user}", f"i{(user + step) % 40}", 10**9 + step) for user in range(120) for step in range(6)],
    columns=["user", "item", "timestamp"],
)


@pytest.mark.parametrize("flags", ["--events log.csv", "--ratings rated.csv --relevant 1"])
def test_the_next_item_follows_the_timestamps_and_not_the_rows(flags):
    shuffled = CYCLE.sample(frac=1, random_state=0)
    shuffled.to_csv("log.csv", index=False)
    shuffled.assign(rating=1 + shuffled.index % 5).to_csv("rated.csv", index=False)
    rows = run_cli_json(f"compare {flags} --split last --models {','.join(TRANSITION_MODELS)} --top-n 1")
    assert [row["ndcg"] for row in rows if row["model"] in TRANSITION_MODELS] == [1, 1, 1]


@pytest.mark.parametrize("name", TRANSITION_MODELS)
def test_a_history_without_times_is_read_in_row_order(name):
    recsys_core.train(events=CYCLE, model=name).save("m.ursim")
    for first, last, expected in (("i5", "i20", "i21"), ("i20", "i5", "i6")):
        write_file("history.csv", f"user,item\nnew,{first}\nnew,{last}\n")
        row = run_cli_json("recommend m.ursim --history history.csv --reasons")[0]
        assert (row["item"], row["reasons"]) == (expected, f"you chose {last}")
    assert run_cli_json("similar m.ursim --item i7")[0]["item"] == "i8"


def test_tifu_knn_reads_sessions_as_baskets():
    write_file("log.csv", "user,session,item\na,1,milk\na,1,tea\na,2,milk\nb,3,milk\nb,3,jam\n")
    run_cli("train --events log.csv --model tifu-knn --basket-groups 1 --own-weight 1 --out m.ursim")
    model = recsys_core.load("m.ursim")
    assert [model.explain("a", item).value.sum() for item in ("milk", "tea")] == pytest.approx([0.95, 0.45])


@pytest.mark.parametrize("name", [*TRANSITION_MODELS[1:], "tifu-knn"])
def test_the_default_search_space_can_be_tuned(name):
    CYCLE.to_csv("log.csv", index=False)
    assert "nDCG" in run_cli(f"tune --events log.csv --split last --model {name} --trials 3").stdout


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"model": "markov", "ties": "id"}, 0.0492),
        (
            {"model": "sequential-rules", "ties": "id", "window": 10, "distance_weighting": "log", "model_size": 100}
            | {"history_length": 10, "history_power": 2},
            0.0605,
        ),
        (
            {"model": "pctm", "ties": "sha256", "window": 10, "distance_power": 0.5, "smoothing": 11_250}
            | {"popularity_power": -0.04, "history_decay": 0.6, "head_length": 50},
            0.0635,
        ),
    ],
)
def test_ndcg_on_amazon_beauty_is_that_of_petrov_et_al(params, expected):
    """The paper leaves out the 52 users whose test item is absent from training."""
    path = Path(os.environ.get("URSIM_TEST_DATA", ""), "published/sequential/Beauty.txt.gz")
    if not path.exists():
        pytest.skip(f"{path} is missing")
    row = run_cli_json(f"compare --events {path} --layout lists --split last {format_flags(params)}")[0]
    assert round(row["ndcg"] * 22_363 / 22_311, 4) == expected
