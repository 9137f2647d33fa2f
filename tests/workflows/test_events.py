"""Events together with ratings, several list lengths and datasets, and item list files."""

import re
from pathlib import Path

import pandas as pd
import pytest
from support import drop_timings, get_cli_error, make_frames, run_cli, run_cli_json, write_file

import recsys_core

ALL_RATINGS = make_frames(users=120, items=50, ratings=2400)[0]
# Each rating has a view, and two thirds of the views have no rating.
RATINGS, VIEWS = ALL_RATINGS[::3], ALL_RATINGS.drop(columns="rating")
RATINGS_AND_EVENTS = "--ratings ratings.csv --events views.csv"


@pytest.fixture(autouse=True)
def input_files(working_directory):
    RATINGS.to_csv("ratings.csv", index=False)
    VIEWS.to_csv("views.csv", index=False)


def get_pairs(frame):
    return set(zip(frame.user, frame["item"]))


@pytest.mark.parametrize("split", ["random", "kfold", "user", "leave-one-out", "items", "time", "last"])
def test_no_training_event_leaks_a_test_pair(split):
    frames = recsys_core.split(RATINGS, events=VIEWS, split=split, part=1)
    train, test = frames
    assert get_pairs(train) | get_pairs(test) == get_pairs(RATINGS)
    allowed = VIEWS[~(VIEWS.user + VIEWS["item"]).isin(test.user + test["item"])]
    if split == "items":
        allowed = allowed[~allowed["item"].isin(test["item"])]
    elif split == "time":
        allowed = allowed[allowed.timestamp < test.timestamp.min()]
    elif split == "last":
        allowed = allowed[~(allowed.timestamp >= allowed.user.map(test.set_index("user").timestamp))]
    assert get_pairs(frames.events) == get_pairs(allowed)


def test_the_exported_split_gives_the_same_metrics():
    assert "pairs with events" in run_cli(f"split {RATINGS_AND_EVENTS} --out s").stderr
    expected = run_cli_json(f"compare {RATINGS_AND_EVENTS} --models ease")[0]["ndcg"]
    for events in ("s/events.csv", "views.csv"):  # A predefined test set also removes its pairs' events.
        assert (
            run_cli_json(f"compare --ratings s/train.csv --test s/test.csv --events {events} --models ease")[0]["ndcg"]
            == expected
        )
    assert recsys_core.evaluate(RATINGS, events=VIEWS, model="ease").ndcg[0] == expected


def test_ranking_models_learn_from_events_and_rating_models_do_not():
    separate, combined = (
        run_cli_json(f"compare {data} --models ease,baseline") for data in ("--ratings ratings.csv", RATINGS_AND_EVENTS)
    )
    assert combined[0]["ndcg"] > separate[0]["ndcg"]
    assert combined[1]["rmse"] == separate[1]["rmse"]
    assert "No chosen model learns from events" in run_cli(f"baseline {RATINGS_AND_EVENTS}").stderr
    assert "ease" in [row["model"] for row in run_cli_json(f"compare {RATINGS_AND_EVENTS}")]


def test_tuning_hides_the_events_of_its_validation_pairs():
    """Otherwise those items would count as seen and never be recommended, so every metric would be 0."""
    assert recsys_core.tune(RATINGS, events=VIEWS, model="ease", ridge=[5, 50], folds=2).rows.ndcg.min() > 0


def test_purchases_are_tested_on_and_views_help():
    purchases = RATINGS[["user", "item"]]
    frames = recsys_core.split(purchases, events=VIEWS)
    assert get_pairs(frames.train) | get_pairs(frames.test) == get_pairs(purchases)
    recommended = recsys_core.train(purchases, events=VIEWS, model="ease").recommend()
    assert not get_pairs(recommended) & get_pairs(VIEWS)


def test_a_column_option_applies_to_the_file_that_has_the_column():
    expected = run_cli_json(f"compare {RATINGS_AND_EVENTS} --models ease --split time")[0]["ndcg"]
    VIEWS.set_axis(["wer", "was", "wann"], axis=1).to_csv("views.csv", index=False)
    column_flags = "--user-column wer --item-column was --time-column wann"
    assert (
        run_cli_json(f"compare {RATINGS_AND_EVENTS} --models ease --split time {column_flags}")[0]["ndcg"] == expected
    )
    assert "neither the ratings nor the events" in get_cli_error(f"preprocess {RATINGS_AND_EVENTS} {column_flags}x", 3)


def test_a_split_by_time_needs_the_events_times():
    VIEWS[["user", "item"]].to_csv("views.csv", index=False)
    assert "the events' timestamps" in get_cli_error(f"compare {RATINGS_AND_EVENTS} --split time", 3)


def test_events_of_other_items_are_refused():
    VIEWS.assign(item="x" + VIEWS["item"]).to_csv("views.csv", index=False)
    assert "--allow-unseen" in get_cli_error(f"preprocess {RATINGS_AND_EVENTS}", 3)


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [
        ("preprocess --min-ratings 12", 0),
        ("preprocess --min-ratings 999", 3),
        ("preprocess --test views.csv", 3),
        ("split --out s", 0),
        ("compare --models ease,rp3beta --metric ndcg", 0),
        ("compare --models ease --relevant 5", 5),
        ("tune --model ease --ridge 5,50 --folds 2", 0),
        ("train --model ease --out m", 0),
    ],
)
def test_no_message_mentions_ratings_when_the_data_is_events(command, exit_code):
    printed = run_cli(f"{command} --events views.csv", exit_code).output.replace(str(Path.cwd()), "")
    assert not re.search(r"(?i)(?<!min-)\brat(ing|ed)", printed), printed


def test_a_table_of_ones_is_read_once_as_events():
    VIEWS.assign(rating=1).to_csv("ones.csv", index=False)
    assert re.findall(r"Read [\d,]+ (\w+)", run_cli("preprocess --ratings ones.csv").stderr) == ["events"]


def test_a_sweep_over_top_n_equals_separate_runs():
    command = "compare --events views.csv --models ease --cache-size 0 --top-n"
    rows = drop_timings(run_cli_json(f"{command} 3,10"))
    assert [row for n in (3, 10) for row in rows if row["top_n"] == n] == drop_timings(
        run_cli_json(f"{command} 3") + run_cli_json(f"{command} 10")
    )


def test_a_metric_chooses_the_paired_tests_and_their_length():
    findings = recsys_core.compare(events=VIEWS, model=["ease", "popularity"], top_n=[3, 10], metric="recall@3")
    (gain,) = next(table for name, table in findings.tables.items() if name != "results").gain
    recall = findings.rows[findings.rows.top_n == 3].set_index("model").recall
    assert gain == pytest.approx(recall["ease"] - recall["popularity"])


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ("compare --metric rmse", "only events"),
        ("tune --metric mae", "only events"),
        ("compare --metric ndcg@5 --top-n 10", "lists of 5"),
        ("compare --metric auc", "one of"),
    ],
)
def test_an_unavailable_metric_is_rejected(options, expected_text):
    assert expected_text in get_cli_error(f"{options} --events views.csv", 2)


def test_results_are_filtered_and_sorted_by_a_metric():
    rows = run_cli_json("compare --events views.csv --models ease,rp3beta --top-n 3,10")
    run_cli("baseline --ratings ratings.csv")
    expected = sorted((row["ndcg"] for row in rows if row["top_n"] == 10), reverse=True)
    assert [row["ndcg"] for row in run_cli_json("results --metric ndcg@10")] == expected
    assert [row["model"] for row in run_cli_json("results --metric rmse")] == ["baseline"]


def test_several_data_sets_in_one_table():
    VIEWS[::2].to_csv("half.csv", index=False)
    separate = [run_cli_json(f"compare --events {name} --models ease")[0]["ndcg"] for name in ("views.csv", "half.csv")]
    rows = run_cli_json("compare --events views.csv --events half.csv --models ease")
    assert [(row["data"], row["ndcg"]) for row in rows[:2]] == list(zip(["views.csv", "half.csv"], separate))
    printed = " ".join(run_cli("compare --ratings ratings.csv --ratings views.csv --models ease").stdout.split())
    assert re.search(r"a test rating of [\d.]+ or more or, in other rows, any test item", printed)


def test_the_errors_of_warm_and_cold_users_are_reported_apart():
    is_late = RATINGS.user.str.endswith("7") | (RATINGS.index % 4 == 0)
    RATINGS.assign(timestamp=1 + is_late).to_csv("late.csv", index=False)
    command = "baseline --ratings late.csv --split time --test-from 2"
    (row,) = run_cli_json(f"{command} --predictions p.csv")
    predicted = pd.read_csv("p.csv")
    is_cold = ~predicted.user.isin(RATINGS.user[~is_late])
    expected = ((predicted.prediction - predicted.rating) ** 2).groupby(is_cold).mean() ** 0.5
    assert [row["rmse_warm"], row["rmse_cold"]] == pytest.approx(list(expected), abs=1e-4)
    assert "warm" in run_cli(command).stdout
    assert "warm" not in run_cli("baseline --ratings ratings.csv").stdout


@pytest.mark.parametrize("command", ["profile", "audit"])
def test_profiles_need_ratings(command):
    make_frames()[1].to_csv("features.csv", index=False)
    assert "only events" in get_cli_error(f"{command} --events views.csv --features features.csv", 5)


def test_train_joins_several_files_of_events():
    VIEWS[::2].to_csv("a.csv", index=False)
    VIEWS[1::2].to_csv("b.csv", index=False)
    run_cli("train --events a.csv --events b.csv --model ease --out joined")
    run_cli("train --events views.csv --model ease --out single")
    assert run_cli_json("recommend joined --user u3") == run_cli_json("recommend single --user u3")


def test_a_python_error_spells_a_range_as_a_keyword():
    with pytest.raises(recsys_core.SettingsError, match=r"as in ranges=\{'k': \(5, 200\)\}"):
        recsys_core.tune(events=VIEWS, model="ease", ridge=5, trials=2)


def test_a_search_warns_only_at_an_end_of_its_range():
    def get_summary(low, high):
        return recsys_core.tune(events=VIEWS, model="item-lists", ranges={"k": (low, high)}, trials=3, folds=2).summary

    assert "an end of the range" in get_summary(1, 2)
    assert "wider" not in get_summary(1, 100_000)


@pytest.mark.parametrize("file_format", ["commas", "pairs", "frame"])
def test_every_format_of_negatives_gives_the_same_metric(file_format):
    train, test = recsys_core.split(events=VIEWS, split="leave-one-out")
    sampled_pairs = pd.DataFrame(
        [(user, f"i{n}") for user in test.user for n in range(40, 46)], columns=["user", "item"]
    )

    def write_negatives(separator):
        lines = sampled_pairs.groupby("user")["item"].agg(separator.join)
        return write_file("n.txt", "".join(f"{user}{separator}{items}\n" for user, items in lines.items()))

    def compute_ndcg(negatives):
        return recsys_core.evaluate(events=train, test=test, negatives=negatives, model="ease").ndcg[0]

    expected = compute_ndcg(write_negatives(" "))
    writers = {
        "commas": lambda: write_negatives(","),
        "pairs": lambda: write_file("n.csv", sampled_pairs.to_csv(index=False, sep="\t")),
    }
    assert compute_ndcg(writers[file_format]() if file_format in writers else sampled_pairs) == expected


def test_a_leave_one_out_file_without_a_header_is_no_list_of_row_numbers():
    numbered = ALL_RATINGS.assign(user=ALL_RATINGS.user.str[1:].astype(int)).sort_values("user")
    is_last = ~numbered.user.duplicated(keep="last")
    numbered[~is_last].to_csv("train.tsv", sep="\t", index=False, header=False)
    numbered[is_last].to_csv("test.tsv", sep="\t", index=False, header=False)
    for kind in ("ratings", "events"):
        test = recsys_core.split(**{kind: "train.tsv"}, test="test.tsv").test
        assert get_pairs(test) == get_pairs(numbered[is_last].astype(str))
    numbered[is_last].reset_index(drop=True).to_csv("test.tsv", sep="\t", header=False)
    assert "numbers the rows" in get_cli_error("baseline --ratings train.tsv --test test.tsv", 3)


TITLES = {"i1": "The Matrix", "i2": "I, Robot", "i3": "Up"}
ITEM_LISTS = {
    "bare": "The Matrix\nI, Robot\nUp\n",
    "a header": "item\nThe Matrix\nI, Robot\nUp\n",
    "quotes": 'title\n"The Matrix"\n"I, Robot"\n"Up"\n',
    "a title above": "In stock today\n\nitem\nThe Matrix\nI, Robot\nUp\n",
    "titles beside": 'item,title\nThe Matrix,a\n"I, Robot",b\nUp,c\n',
    "prices beside": "sku;price;stock\nThe Matrix;3;\nI, Robot;4;2\nUp;5;1\n",
    "an id": "id\tshelf\nThe Matrix\ta\nI, Robot\tb\nUp\tc\n",
    "a spreadsheet's empty column": "item;\nThe Matrix;\nI, Robot;\nUp;\n",
    "JSON": '["The Matrix", "I, Robot", "Up"]',
}


@pytest.fixture
def model():
    views = pd.concat([VIEWS.replace({"item": TITLES}), pd.DataFrame({"user": ["ann", "bob"], "item": "i9"})])
    recsys_core.train(events=views[["user", "item"]], model="ease").save("m.ursim")


@pytest.mark.parametrize("file_format", ITEM_LISTS)
def test_every_format_of_item_list_filters_recommendations(model, file_format):
    name = write_file("items.json" if file_format == "JSON" else "items.txt", ITEM_LISTS[file_format])
    for option in ("only", "candidates"):
        result = run_cli(f"recommend m.ursim --user ann --{option} {name} --format csv")
        assert result.stdout.count("\n") == 4
        assert all(title in result.stdout for title in TITLES.values())
        assert "not know" not in result.stderr
    recommended = {row["item"] for row in run_cli_json(f"recommend m.ursim --user ann -n 50 --exclude {name}")}
    assert len(recommended) == 46
    assert not recommended & {*TITLES.values()}


@pytest.mark.parametrize("file_format", ["bare", "a header", "quotes", "JSON"])
def test_a_history_may_be_one_column_of_items(model, file_format):
    name = write_file("items.json" if file_format == "JSON" else "items.txt", ITEM_LISTS[file_format])
    expected = recsys_core.load("m.ursim").recommend(history=list(TITLES.values()))
    assert [row["item"] for row in run_cli_json(f"recommend m.ursim --history {name}")] == list(expected["item"])


def test_candidates_for_each_user(model):
    write_file("c.csv", "item,user\nUp,bob\ni4,bob\ni5,ann\n")
    rows = run_cli_json("recommend m.ursim --candidates c.csv")
    assert {(row["user"], row["item"]) for row in rows} == {("bob", "Up"), ("bob", "i4"), ("ann", "i5")}
    assert "--item-column" in get_cli_error(f"recommend m.ursim --candidates {write_file('c.csv', 'bob,Up')}", 3)


def test_a_history_of_ones_is_events_where_the_model_can_use_them():
    recsys_core.train(RATINGS, model="ease").save("m.ursim")
    write_file("ones.csv", "item,rating\ni1,1\ni2,1\ni3,1\n")
    result = run_cli("recommend m.ursim --history ones.csv --format json")
    assert "read as events" in result.stderr
    assert result.stdout == run_cli("recommend m.ursim --events ones.csv --format json").stdout
    assert "3 ratings" in run_cli("recommend m.ursim --history ones.csv --rating-column rating").stderr


@pytest.mark.parametrize("name", ["Quantity", "Qty"])
def test_a_shops_quantities_are_weights(name):
    orders = VIEWS.rename(columns={"user": "Customer Email", "item": "SKU"}).assign(**{name: 2, "Unit Price": 9.5})
    orders.to_csv("orders.csv", index=False)
    assert f"weight = '{name}'" in run_cli("preprocess --events orders.csv").stderr
    assert "give the file as --events" in get_cli_error("preprocess --ratings orders.csv", 3)


@pytest.mark.usefixtures("disable_plots")
def test_a_study_reads_its_data_once_though_only_one_model_uses_times():
    notes = run_cli("reproduce paper --ratings ratings.csv --repeats 1 --draws 4 --epochs 2").stderr
    assert len(re.findall(r"^Read \d", notes, re.MULTILINE)) == 1
