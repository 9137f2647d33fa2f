"""Two logs that differ only in their test data give the same training inputs, tuned settings and recommendations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import RANKING_MODEL_PARAMS, RATING_MODEL_PARAMS, run_cli, write_file

import recsys_core
from recsys_core.api.arguments import prepare_experiment
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.runner import Runner
from recsys_core.evaluation.scoring import RankingEvaluation
from recsys_core.splitting.registry import SPLITTERS

pytestmark = pytest.mark.filterwarnings("ignore:Dropped .* of a repeated user and item")
DAY, CUTOFF = 86_400, 1_709_251_200
PLUGIN_SPLITTER = f"""
class FromMarch:
    requires_timestamps, is_stochastic = True, False

    def split(self, data, test_size):
        return data.timestamps >= {CUTOFF}
"""
TEMPORAL_PROTOCOLS = {
    "time": {"split": "time", "test_from": "2024-03-01"},
    "rolling": {"split": "rolling", "test_from": "2024-03-01", "test_period": "10d", "folds": 2},
    "plug-in": {"split": "splitter.py:FromMarch"},
}
PROTOCOLS = {name: {"split": name} for name in SPLITTERS} | TEMPORAL_PROTOCOLS
FEATURES = pd.DataFrame({"item": [f"i{n}" for n in range(0, 50, 2)], "genres": ["a|b", "b", "c", "a|c", "d"] * 5})


@pytest.fixture(autouse=True)
def write_plugin_splitter():
    write_file("splitter.py", PLUGIN_SPLITTER)


def draw_events(rng, count, first_day, id_count):
    """Typed events with repeats and returns, over 30 days."""
    return pd.DataFrame(
        {
            "user": [f"u{n}" for n in rng.integers(id_count, size=count)],
            "item": [f"i{n}" for n in rng.integers(id_count, size=count)],
            "timestamp": CUTOFF + DAY * first_day + 3600 * rng.integers(30 * 24, size=count),
            "session_id": [f"s{n}" for n in rng.integers(first_day + 60, size=count)],
            "event_type": rng.choice(["view", "purchase", "return"], count, p=[0.6, 0.3, 0.1]),
            "quantity": rng.integers(1, 6, count),
        }
    )


def shuffle_in(rng, past, future):
    """Interleaves the rows, and keeps the order of each table's."""
    keys = np.concatenate([np.sort(rng.random(len(table))) for table in (past, future)])
    return pd.concat([past, future]).iloc[np.argsort(keys)].reset_index(drop=True)


def draw_log_pair(protocol_name, seed):
    """The second log has other test events. Under a split by time they have other users, items and sessions too."""
    rng = np.random.default_rng(seed)
    past = draw_events(rng, 700, -30, 40)
    if protocol_name in TEMPORAL_PROTOCOLS:
        return [shuffle_in(rng, past, draw_events(rng, count, 0, count // 5)) for count in (200, 350)]
    if protocol_name == "last":
        users = past.user.unique()
        futures = [draw_events(rng, len(users), 0, id_count).assign(user=users) for id_count in (40, 70)]
        return [shuffle_in(rng, past, future) for future in futures]
    test_pairs = recsys_core.split(events=past, part=1, **PROTOCOLS[protocol_name]).test[["user", "item"]]
    repeats = draw_events(rng, len(test_pairs), -30, 40).assign(**test_pairs, event_type="purchase")
    return [past, shuffle_in(rng, past, repeats)]


def to_inputs(log, kind):
    """As events, or as ratings with later re-ratings, beside views."""
    if kind == "events":
        return {"events": log}
    ratings = log[log.event_type != "view"].rename(columns={"quantity": "rating"})
    views = log[log.event_type == "view"][["user", "item", "timestamp"]]
    return {"ratings": ratings[["user", "item", "rating", "timestamp"]], "events": views}


def prepare_first_split(inputs, settings):
    config, dataset_cache = prepare_experiment(inputs.pop("ratings", None), FEATURES, inputs | settings)
    (run_config,) = config.expand_runs()
    return Runner(dataset_cache).prepare(Run(run_config).list_fits()[0]), run_config


def list_recommendations(split, run_config, user_ids):
    """The ids of the top items of each of `user_ids`, ranked as an evaluation ranks them."""
    config, training = run_config.model, split.training
    model = config.load_model_class().fit(split.model_input.training, config)
    model = model.fold_in_users(split.fold_in) if split.fold_in else model
    users = np.array(sorted(map(training.user_ids.index, user_ids)))
    targets = type(split.test).from_cartesian_product(users, np.array([0]), split.test.shape).with_ones()
    settings = run_config.copy_with(top_n=5, relevant=0)
    evaluation = RankingEvaluation(
        split.model_input.restore_scorer(model), split._replace(rankable_test=targets), settings
    )
    rows = zip(users, evaluation.rankings.items.tolist())
    return {training.user_ids[user]: [training.item_ids[item] for item in items] for user, items in rows}


@pytest.mark.parametrize("protocol_name", PROTOCOLS)
def test_every_model_recommends_the_same(protocol_name):
    logs = draw_log_pair(protocol_name, seed=0)
    user_ids = [f"u{n}" for n in range(0, 40, 3)]
    # The splitter's output is the same for every model, so each splitter covers a share of them, and "time" all.
    stride = 1 if protocol_name == "time" else len(PROTOCOLS)
    for params in list(RANKING_MODEL_PARAMS.values())[list(PROTOCOLS).index(protocol_name) % stride :: stride]:
        settings = PROTOCOLS[protocol_name] | params | {"include_seen": "view"}
        first, second = (
            list_recommendations(*prepare_first_split({"events": log}, settings), user_ids) for log in logs
        )
        assert first == second, params


@pytest.mark.parametrize("name", RATING_MODEL_PARAMS)
def test_every_rating_model_recommends_the_same(name):
    settings, user_ids = PROTOCOLS["time"] | RATING_MODEL_PARAMS[name], [f"u{n}" for n in range(0, 40, 3)]
    first, second = (
        list_recommendations(*prepare_first_split(to_inputs(log, "ratings"), settings), user_ids)
        for log in draw_log_pair("time", seed=1)
    )
    assert first == second


class Recorder:
    """A plug-in that records everything that it is given."""

    inputs = []  # noqa: RUF012

    def fit(self, data):
        self.item_count = data.ratings.shape[1]
        matrices = [None if matrix is None else matrix.toarray().tolist() for matrix in (data.ratings, data.events)]
        features = data.features.toarray() if hasattr(data.features, "toarray") else data.features
        sequences = [sequence.tolist() for sequence in data.sequences]
        arrays = data.times.tolist(), features.tolist()
        Recorder.inputs.append(
            [data.user_ids, data.item_ids, data.scale, data.log.to_csv(), matrices, arrays, sequences]
        )

    def scores(self, users):
        return np.zeros((len(users), self.item_count))

    def for_users(self, ratings, log):
        Recorder.inputs[-1].append(log.to_csv())


CASES = [(name, "events") for name in PROTOCOLS] + [(name, "ratings") for name in TEMPORAL_PROTOCOLS]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("protocol_name", "kind"), CASES)
def test_a_plugin_gets_the_same_inputs(protocol_name, kind, seed):
    first_inputs = []
    for log in draw_log_pair(protocol_name, seed):
        Recorder.inputs.clear()
        recsys_core.evaluate(features=FEATURES, model=Recorder, **to_inputs(log, kind), **PROTOCOLS[protocol_name])
        first_inputs.append(Recorder.inputs[0])
    assert first_inputs[0] == first_inputs[1]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(("protocol_name", "kind"), CASES)
def test_exported_training_files_have_the_same_bytes(protocol_name, kind, suffix):
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in PROTOCOLS[protocol_name].items())
    contents = []
    for index, log in enumerate(draw_log_pair(protocol_name, seed=2)):
        inputs = to_inputs(log, kind)
        for name, frame in inputs.items():
            frame.to_csv(f"{name}.csv", index=False)
        run_cli(f"split {' '.join(f'--{name} {name}.csv' for name in inputs)} {flags} --as {suffix} --out out{index}")
        directory = Path(f"out{index}/1") if Path(f"out{index}/1").exists() else Path(f"out{index}")
        contents.append({path.name: path.read_bytes() for path in directory.glob(f"*.{suffix}")})
    is_equal = {name: contents[0][name] == contents[1][name] for name in contents[0]}
    assert is_equal == {name: not name.startswith("test") for name in is_equal}


@pytest.mark.parametrize("protocol_name", [name for name in PROTOCOLS if name != "kfold"])
def test_tuning_sees_the_same_validation_results(protocol_name):
    validation_values = []
    for log in draw_log_pair(protocol_name, seed=3):
        settings = {"folds": 2} | PROTOCOLS[protocol_name]
        rows = recsys_core.tune(events=log, model="rp3beta", k=[2, 20], **settings).rows
        validation_values.append(rows[rows.scored_on == "validation"][["k", "ndcg"]].to_numpy().tolist())
    assert len(validation_values[0]) == 2
    assert validation_values[0] == validation_values[1]
