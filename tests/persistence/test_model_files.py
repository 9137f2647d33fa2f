"""Saved models must open in every later release. Running this file saves any missing fixture."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import RANKING_MODEL_PARAMS, RATING_MODEL_PARAMS, ROOT, get_cli_error, make_frames, write_file

import recsys_core
from recsys_core.storage import npz

FIXTURES = ROOT / "tests/fixtures"
SMALL_SHAPE = {"users": 16, "items": 14, "ratings": 150}
# Components that require larger data: a full blend, the residual correction of bayes, and a kNN's similarity spec.
EXTRA_FIXTURE_SPECS = {
    "default": ({"rank": 4, "draws": 8}, {"users": 330, "items": 20, "ratings": 3500}),
    "knn-recipe": ({"model": "knn-content-sui", "k": 5}, {"users": 16, "items": 70, "ratings": 330}),
    # Format 5, which stores the rating levels and the biases of s_ui.
    "knn-sui-biases": ({"model": "knn-content-sui", "k": 5}, SMALL_SHAPE),
}
FIXTURE_SPECS = {
    name: (params, SMALL_SHAPE) for name, params in (RATING_MODEL_PARAMS | RANKING_MODEL_PARAMS).items()
} | EXTRA_FIXTURE_SPECS

# Format 6: a blend with an event log, trends and a repeat scorer.
EVENTS_FIXTURE_NAME = "default-events"


def train_on_events():
    """The events are synthetic. Half are on a user's three favourite items."""
    rng = np.random.default_rng(0)
    users, days = rng.integers(250, size=5000), np.sort(rng.integers(120, size=5000))
    items = np.where(rng.random(5000) < 0.5, users + rng.integers(3, size=5000), rng.integers(40, size=5000)) % 40
    events = pd.DataFrame({"user": [f"u{user}" for user in users], "item": [f"i{item}" for item in items]})
    types = rng.choice(["view", "purchase"], 5000)
    return recsys_core.train(events=events.assign(event=types, timestamp=1_704_067_200 + 86_400 * days))


def compute_event_outputs(model):
    history = pd.DataFrame({"item": ["i1", "i2", "i1"], "event": "purchase", "timestamp": 1_714_000_000})
    return [
        *model.recommend("u2", 3).score.tolist(),
        *model.recommend("u2", 3, include_seen=True).score.tolist(),
        *model.recommend("u2", 3, include_seen="view").score.tolist(),
        *model.recommend(n=3, history=history, include_seen=True).score.tolist(),
    ]


def compute_outputs(model):
    pairs = pd.DataFrame({"user": ["u1", "u2", "nobody", "u1"], "item": ["i3", "i9", "i3", "cold"]})
    history = pd.DataFrame({"item": ["i1", "i2", "i5"], "rating": [4, 2, 3]})
    return [
        *([] if model.about["model"] in RANKING_MODEL_PARAMS else model.predict(pairs).prediction.tolist()),
        *model.recommend("u2", 2).score.tolist(),
        *model.recommend(n=2, history=history).score.tolist(),
        model.explain("u1", "i3").value.sum(),
    ]


def test_every_model_has_a_fixture():
    assert {*FIXTURE_SPECS, EVENTS_FIXTURE_NAME} <= {path.stem for path in FIXTURES.glob("*.ursim")}


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.ursim")), ids=lambda path: path.stem)
def test_a_stored_model_reproduces_its_recorded_outputs(path):
    expected = json.loads((FIXTURES / "answers.json").read_text())[path.stem]
    compute = compute_event_outputs if path.stem == EVENTS_FIXTURE_NAME else compute_outputs
    assert compute(recsys_core.load(path)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("fixture_name", ["knn-content-sui", "svd", "bayes", "blend"])
def test_a_saved_file_needs_no_pickle(fixture_name):
    params, shape = FIXTURE_SPECS[fixture_name]
    recsys_core.train(*make_frames(**shape), **params).save("model.ursim")
    with np.load("model.ursim", allow_pickle=False) as stored:
        members = dict(stored)
    array_names = json.loads(members.pop("header.json"))["arrays"]
    assert array_names
    assert list(members) == array_names
    assert all(array.dtype.kind in "biuf" for array in members.values())


@pytest.mark.parametrize("damage", ["cut", "flip", "text", "empty"])
def test_a_corrupt_file_is_rejected(damage):
    content = bytearray((FIXTURES / "svd.ursim").read_bytes())
    content[content.index(b"model.user_rows.npy") + 400] ^= 1
    write_file("m", {"cut": bytes(content[:-99]), "flip": bytes(content), "text": "user,item", "empty": ""}[damage])
    assert "damaged, or is not a model file" in get_cli_error("recommend m --user u1", 3)


def test_a_loaded_model_is_independent_of_its_file():
    shutil.copyfile(FIXTURES / "bayes.ursim", "live.ursim")
    model = recsys_core.load("live.ursim")
    expected = compute_outputs(recsys_core.load(FIXTURES / "bayes.ursim"))
    write_file("live.ursim", bytes(Path("live.ursim").stat().st_size))
    assert compute_outputs(model) == expected
    write_file("live.ursim", "")
    assert compute_outputs(model) == expected


def test_a_validation_error_names_the_field_and_both_shapes():
    header, arrays = npz.load(FIXTURES / "svd.ursim")
    npz.save(Path("m"), header, arrays | {"item_counts": arrays["item_counts"][1:]})
    with pytest.raises(recsys_core.DataError, match=r"item_counts has shape \(14,\); expected \(15,\)"):
        recsys_core.load("m")


def test_a_newer_format_is_rejected():
    header, arrays = npz.load(FIXTURES / "svd.ursim")
    npz.save(Path("m"), header | {"format": 999}, arrays)
    assert "Upgrade ursim" in get_cli_error("recommend m --user u1", 3)


@pytest.mark.parametrize("fixture_name", [*FIXTURE_SPECS, EVENTS_FIXTURE_NAME])
def test_inconsistent_arrays_are_rejected_on_load(fixture_name):
    header, arrays = npz.load(FIXTURES / f"{fixture_name}.ursim")
    for name, array in arrays.items():
        if len(array):
            npz.save(Path("m"), header, arrays | {name: array + 10**6 if name.endswith("columns") else array[1:]})
            assert "damaged" in get_cli_error("recommend m --user u1", 3), name


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    outputs_path = FIXTURES / "answers.json"
    expected_outputs = json.loads(outputs_path.read_text()) if outputs_path.exists() else {}
    for name in sorted(FIXTURE_SPECS.keys() - expected_outputs.keys()):
        params, shape = FIXTURE_SPECS[name]
        model = recsys_core.train(*make_frames(**shape), **params)
        model.save(FIXTURES / f"{name}.ursim")
        expected_outputs[name] = [round(value, 6) for value in compute_outputs(model)]
    if EVENTS_FIXTURE_NAME not in expected_outputs:
        model = train_on_events()
        model.save(FIXTURES / f"{EVENTS_FIXTURE_NAME}.ursim")
        expected_outputs[EVENTS_FIXTURE_NAME] = [round(value, 6) for value in compute_event_outputs(model)]
    outputs_path.write_text(
        "{\n" + ",\n".join(f'"{name}": {json.dumps(outputs)}' for name, outputs in expected_outputs.items()) + "\n}\n"
    )
