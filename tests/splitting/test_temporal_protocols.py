"""Splits by time: their windows, their validation sets, repeats, and the baselines that join them."""

import numpy as np
import pandas as pd
import pytest
from support import get_cli_error, normalise_whitespace, run_cli, run_cli_json

import recsys_core
from recsys_core.api.arguments import prepare_experiment
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.runner import Runner

DAY, START = 86_400, 1_704_067_200  # 2024-01-01


@pytest.fixture
def log():
    """Synthetic events over 100 days, at distinct times. Some users arrive late, and items' popularity drifts."""
    rng = np.random.default_rng(0)
    days = np.sort(rng.choice(100 * 1440, 3000, replace=False)) / 1440
    users = (rng.random(3000) * (40 + days)).astype(int)
    items = np.where(rng.random(3000) < 0.4, users % 20, 20 + days // 5 + rng.integers(8, size=3000)).astype(int)
    frame = pd.DataFrame({"user": users, "item": items, "timestamp": START + np.round(days * DAY).astype(int)})
    frame["event_type"] = rng.choice(["view", "purchase"], 3000)
    frame.to_csv("log.csv", index=False)
    return frame


def prepare_validation_split(log, **settings):
    config, dataset_cache = prepare_experiment(None, (), {"events": log, "model": "blend", **settings})
    fit, *_ = Run(*config.expand_runs(), validation_folds=1).list_fits()
    return Runner(dataset_cache).prepare(fit)


def list_pairs(matrix, training):
    users, items = np.array(training.user_ids, int), np.array(training.item_ids, int)
    return set(zip(users[matrix.get_row_indices()].tolist(), items[matrix.indices].tolist()))


def get_pairs(frame):
    return set(zip(frame.user, frame.item))


def test_rolling_windows_are_consecutive_and_train_on_all_earlier_events(log):
    settings = {"split": "rolling", "test_from": "2024-03-01", "test_period": "1w", "folds": 3, "include_seen": True}
    for index in range(3):
        start = START + DAY * (60 + 7 * index)
        logs = recsys_core.split(events=log, part=index + 1, **settings).logs
        assert sorted(logs["train"].timestamp) == log.timestamp[log.timestamp < start].tolist()
        assert (
            sorted(logs["test"].timestamp) == log.timestamp[log.timestamp.between(start, start + 7 * DAY - 1)].tolist()
        )


def test_rolling_reports_each_window_and_an_interval_across_them(log):
    command = "compare --events log.csv --split rolling --folds 4 --models ease --include-seen"
    row = run_cli_json(command)[0]
    values = np.array(row["ndcg_by_window"])
    assert row["ndcg"] == pytest.approx(values.mean())
    assert row["ndcg_high"] - row["ndcg"] == pytest.approx(3.18245 * values.std(ddof=1) / 2, rel=1e-4)
    assert row["window_starts"][0][:10] == str(pd.Timestamp(log.timestamp[2400], unit="s").date())
    assert all(f"{value:.4f}" in run_cli(command).stdout for value in values)


def test_validation_under_time_is_the_period_before_the_cutoff(log):
    split = prepare_validation_split(log, split="time", test_from="2024-03-01", test_period="10d")
    end = log.timestamp[log.timestamp < START + 60 * DAY].max()
    assert list_pairs(split.test, split.training) == get_pairs(log[log.timestamp.between(end - 10 * DAY + 1, end)])
    assert split.training.log.timestamps.max() <= end - 10 * DAY


def test_validation_under_last_is_the_previous_event(log):
    split = prepare_validation_split(log, split="last")
    previous_events = log.groupby("user").filter(lambda events: len(events) > 2).groupby("user").nth(-2)
    assert list_pairs(split.test, split.training) == get_pairs(previous_events)


def test_validation_under_items_holds_out_whole_items(log):
    split = prepare_validation_split(log, split="items")
    assert not (split.test.nnz_per_column * split.training.ratings.nnz_per_column).any()


@pytest.mark.parametrize("split_name", ["time", "last", "items"])
def test_self_tuning_models_validate_by_the_protocol(log, split_name):
    ratings = log.drop_duplicates(["user", "item"]).assign(rating=lambda frame: 3 + frame.item % 3)
    config, dataset_cache = prepare_experiment(ratings, (), {"model": "blend", "split": split_name})
    training = Runner(dataset_cache).prepare(Run(*config.expand_runs()).list_fits()[0]).model_input.training
    ranking_split = next(training.splitter.iter_ranking_holdouts(training, 0.1, np.random.default_rng(0)))
    for holdout in (training.split_validation()[1], ranking_split.test):
        is_held_out = training.ratings.mask_entries_in(holdout)
        frame = pd.DataFrame({"user": training.ratings.get_row_indices(), "item": training.ratings.indices})
        frame["time"] = training.timestamps
        held_out, retained = frame[is_held_out], frame[~is_held_out]
        if split_name == "time":
            assert held_out.time.min() > retained.time.max()
        elif split_name == "last":
            assert (held_out.time == frame.groupby("user").time.transform("max")[is_held_out]).all()
        else:
            assert set(held_out.item).isdisjoint(retained.item)
        assert len(held_out)


@pytest.mark.parametrize("split_name", ["time", "last", "random"])
def test_beside_a_given_test_set_rankers_validate_as_its_times_suggest(log, split_name):
    logs = recsys_core.split(events=log, split=split_name).logs
    settings = {"events": logs["train"], "test": logs["test"], "model": "blend", "include_seen": True}
    config, dataset_cache = prepare_experiment(None, (), settings)
    training = Runner(dataset_cache).prepare(Run(*config.expand_runs()).list_fits()[0]).training
    split = next(training.splitter.iter_ranking_holdouts(training, 0.1, np.random.default_rng(0)))
    assert (split.test_start is not None) == (split_name == "time")
    assert (split.test.nnz_per_row.max() == 1) == (split_name == "last")


def test_equal_times_are_ordered_by_row_for_ratings_too():
    ratings = pd.DataFrame({"user": [1, 1, 1, 2, 2], "item": [7, 9, 8, 9, 7], "rating": [1, 2, 3, 4, 5], "time": 5})
    assert get_pairs(recsys_core.split(ratings, split="last").test) == {(1, 8), (2, 7)}


def test_last_refuses_a_log_that_is_merely_sorted_by_item(log):
    log.sort_values(["user", "item"])[["user", "item"]].to_csv("sorted.csv", index=False)
    assert "sorted by item" in normalise_whitespace(get_cli_error("split --events sorted.csv --split last --out o", 3))


@pytest.mark.parametrize("split_flags", ["--split last", "--split time", "--test test.csv"])
def test_repeats_on_a_fixed_split_repeat_the_seeds(log, split_flags):
    pd.DataFrame({"user": range(30), "item": 39}).to_csv("test.csv", index=False)
    command = f"compare --events log.csv {split_flags} --overlap drop --models ials --factors 3 --epochs 1"
    values = [run_cli_json(f"{command} --seed {seed}")[0]["ndcg"] for seed in range(2)]
    row = run_cli_json(f"{command} --repeats 2")[0]
    assert values[0] != values[1]
    assert (row["splits"], row["ndcg"]) == (2, pytest.approx(np.mean(values)))


def compute_reference_ndcg(lists, targets):
    discounts = 1 / np.log2(np.arange(2, 12))
    gains = [
        discounts[: len(lists[user])] @ np.isin(lists[user], list(items)) / discounts[: len(items)].sum()
        for user, items in targets.items()
        if items
    ]
    return np.mean(gains)


@pytest.mark.parametrize("include_seen", [False, True, "view"])
def test_user_frequency_matches_a_reference_evaluation(log, include_seen):
    train, test = log[:2400], log[2400:]
    recent_counts = train[train.timestamp > train.timestamp.max() - 28 * DAY].item.value_counts().to_dict()
    user_counts = train.drop_duplicates(["user", "item"]).item.value_counts().to_dict()
    excluding_events = {False: train, True: train[:0], "view": train[train.event_type != "view"]}[include_seen]
    lists, targets, repeats = {}, {}, {}
    for user, events in test.groupby("user"):
        counts, excluded = (
            train[train.user == user].item.value_counts().to_dict(),
            set(excluding_events.item[excluding_events.user == user]),
        )
        keys = {
            item: (-counts.get(item, 0), -recent_counts.get(item, 0), -user_counts[item], item)
            for item in set(train.item)
        }
        lists[user] = sorted(keys.keys() - excluded, key=keys.get)[:10]
        targets[user] = set(events.item) - excluded
        repeats[user] = targets[user] & set(counts)
    (row,) = recsys_core.evaluate(events=log, split="time", model="user-frequency", include_seen=include_seen).to_dict(
        "records"
    )
    assert row["ndcg"] == pytest.approx(compute_reference_ndcg(lists, targets))
    test_pairs = pd.Series(list(zip(test.user, test.item)))
    assert row["repeat_share"] == pytest.approx(test_pairs.isin(get_pairs(train)).mean())
    assert row["left_out_share"] == pytest.approx(test_pairs.isin(get_pairs(excluding_events)).mean())
    if include_seen:
        new_items = {user: targets[user] - repeats[user] for user in targets}
        assert row["ndcg_repeat"] == pytest.approx(compute_reference_ndcg(lists, repeats))
        assert row["ndcg_new"] == pytest.approx(compute_reference_ndcg(lists, new_items))


def test_the_baselines_join_and_left_out_repeats_are_reported(log):
    assert {"recent-popularity", "user-frequency"} <= {row["model"] for row in run_cli_json("compare --events log.csv")}
    command = "compare --events log.csv --split time --models ease"
    rows = run_cli_json(command)
    assert [row["model"] for row in rows] == ["ease", "popularity", "recent-popularity"]
    assert f"{rows[0]['left_out_share']:.1%} of the test events are left out" in normalise_whitespace(
        run_cli(command).stdout
    )


def test_paired_tests_compare_warm_users_where_many_are_cold(log):
    findings = recsys_core.compare(events=log, split="time", model=["recent-popularity", "ease"], metric="ndcg")
    rows, test = findings.rows, findings.tables["paired"].iloc[0]
    assert rows.cold_user_share[0] > 0.05
    assert (test.users, test.gain) == ("warm", pytest.approx(rows.ndcg_warm[0] - rows.ndcg_warm[1]))


@pytest.mark.parametrize("rule", ["id", "sha256"])
def test_the_tie_rule_can_be_set(rule):
    events = pd.DataFrame({"user": [1, 1, 2, 3, 4, 5], "item": ["a", "b", "d", "d", "b", "c"], "time": range(6)})
    rows = recsys_core.evaluate(events=events, split="last", model="ease", ties=rule)
    # No item co-occurs with "a". The hashes of d, c and b begin with 18, 2e and 3e.
    assert rows.mrr[0] == pytest.approx({"id": 1, "sha256": 1 / 3}[rule])


@pytest.mark.parametrize(
    ("cutoff", "include_seen", "model", "expected"),
    [
        ("2011-06-01", "yes", "user-frequency", 0.333),
        ("2011-11-01", "yes", "user-frequency", 0.334),
        ("2011-06-01", "yes", "recent-popularity", 0.143),
        ("2011-11-01", "yes", "recent-popularity", 0.129),
        ("2011-06-01", "no", "recent-popularity", 0.087),
        ("2011-11-01", "no", "recent-popularity", 0.077),
    ],
)
def test_baselines_on_online_retail(product_purchases, cutoff, include_seen, model, expected):
    """The expected values are from an independent NumPy implementation."""
    split_flags = f"--split time --test-from {cutoff} --test-period 28d --include-seen {include_seen}"
    row = run_cli_json(f"compare --events {product_purchases} {split_flags} --models {model}")[0]
    assert row["ndcg_warm"] == pytest.approx(expected, abs=0.01)


@pytest.fixture
def product_purchases(real_data, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "purchases.parquet"
    if not path.exists():
        rows = pd.read_csv(
            real_data / "online-retail" / "transactions.csv.gz", dtype={"InvoiceNo": str}, engine="pyarrow"
        )
        rows[rows.CustomerID.notna() & (rows.Quantity > 0) & rows.StockCode.str.match(r"\d{5}")].to_parquet(path)
    return path


@pytest.mark.parametrize(
    ("name", "expected_notes"),
    [
        ("online-retail", ["541,909 events", "empty in 135,080 rows", "3,710 sessions", "Netted 10,624 events"]),
        ("retailrocket", ["504,056 events", "486,158 view", "13,625 addtocart", "4,273 transaction"]),
    ],
)
def test_shop_logs_load_with_no_options(real_data, name, expected_notes):
    notes = normalise_whitespace(run_cli(f"preprocess --events {real_data / name}").stderr)
    assert [note for note in expected_notes if note not in notes] == []
