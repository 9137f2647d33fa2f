"""Ranking models and events, through the command and Python."""

import re
from pathlib import Path

import ir_measures
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from support import (
    RANKING_MODEL_PARAMS,
    drop_timings,
    format_flags,
    get_cli_error,
    make_frames,
    run_cli,
    run_cli_json,
    write_file,
)

import recsys_core

RATINGS, FEATURES = make_frames(users=150, items=60, ratings=2500)
EVENTS = RATINGS.drop(columns="rating")


@pytest.fixture(params=RANKING_MODEL_PARAMS)
def model_parameters(request):
    return RANKING_MODEL_PARAMS[request.param]


@pytest.fixture(autouse=True)
def input_files(working_directory):
    EVENTS.to_csv("events.csv", index=False)
    FEATURES.to_csv("features.csv", index=False)


def test_model_passes_check_model(model_parameters):
    assert set(recsys_core.check_model(**model_parameters).outcome) == {"passed"}


def test_contributions_sum_to_the_score_and_fold_in_matches_training(model_parameters):
    model = recsys_core.train(events=EVENTS, features=FEATURES, **model_parameters)
    recommended, history = model.recommend("u3", 5), EVENTS[EVENTS.user == "u3"][["item", "timestamp"]]
    assert not recommended["item"].isin(history["item"]).any()
    assert_allclose(
        [model.explain("u3", item).value.sum() for item in recommended["item"]], recommended.score, atol=2e-4
    )
    folded_in = model.recommend(n=5, history=history)
    assert list(folded_in["item"]) == list(recommended["item"])
    assert_allclose(folded_in.score, recommended.score, atol=2e-4)


def test_the_command_trains_and_recommends(model_parameters):
    run_cli(f"train --events events.csv --features features.csv {format_flags(model_parameters)} --out m.ursim")
    rows = run_cli_json("recommend m.ursim --user u3 --reasons")
    model = recsys_core.train(events=EVENTS, features=FEATURES, **model_parameters)
    assert rows == model.recommend("u3", reasons=True).to_dict("records")
    is_personalised = model_parameters["model"] not in ("recent-popularity", "user-frequency")
    assert ("chose" if is_personalised else "popular") in rows[0]["reasons"]
    assert "predicts no ratings" in run_cli("predict m.ursim --pairs events.csv", 5).stderr


def test_recommendations_do_not_depend_on_the_thread_count(model_parameters):
    large = {"dataset": "demo", "demo_users": 2500, "demo_items": 700, "demo_ratings": 100_000}
    serial, parallel = (recsys_core.train(**large, **model_parameters, threads=count).recommend() for count in (1, 3))
    assert_frame_equal(serial, parallel, check_exact=True)


def test_three_interactions_suffice(model_parameters):
    events = pd.DataFrame({"user": ["a", "a", "b"], "item": ["x", "y", "x"]})
    features = pd.DataFrame({"item": ["x", "y"], "size": [1, 1]})
    model = recsys_core.train(events=events, features=features, **model_parameters)
    assert model.recommend()[["user", "item"]].to_numpy().tolist() == [["b", "y"]]


def test_metrics_match_trec_eval():
    train, test = recsys_core.split(events=EVENTS)
    recommendations = recsys_core.train(events=train, model="ease").recommend(test.user.unique(), n=7)
    run = [
        ir_measures.ScoredDoc(user, item, -float(rank)) for user, rank, item in recommendations.iloc[:, :3].to_numpy()
    ]
    qrels = [ir_measures.Qrel(user, item, 1) for user, item in zip(test.user, test["item"])]
    row = recsys_core.evaluate(events=EVENTS, model="ease", top_n=7).iloc[0]
    names = {"precision": "P", "recall": "R", "ndcg": "nDCG", "hit_rate": "Success", "map": "AP"}
    measures = {name: getattr(ir_measures, measure_name) @ 7 for name, measure_name in names.items()} | {
        "mrr": ir_measures.RR
    }
    for name, measure in measures.items():
        assert row[name] == pytest.approx(measure.calc_aggregate(qrels, run)), name
    exposures = recommendations["item"].value_counts().reindex(EVENTS["item"].unique(), fill_value=0).to_numpy()
    assert row.coverage == pytest.approx((exposures > 0).mean())
    assert row.gini == pytest.approx(abs(exposures[:, None] - exposures).mean() / (2 * exposures.mean()))
    assert row.novelty == pytest.approx(-np.log2(recommendations.ratings / train.user.nunique()).mean())


def test_compare_needs_no_further_option_and_skips_rating_models():
    output = run_cli("compare --events events.csv").stdout
    assert all(word in output for word in ("EASE", "Blend", "Popularity", "nDCG@10"))
    assert all(words in " ".join(output.split()) for words in ("Precision@N is", "hit rate is", "Coverage is"))
    assert "RMSE" not in output
    skipped, ease, _ = run_cli_json("compare --events events.csv --models svd,ease")
    assert (skipped["status"], ease["status"]) == ("skipped", "ok")
    assert "only events" in skipped["error"]


def test_ratings_without_values_or_all_ones_are_events():
    expected = run_cli_json("compare --events events.csv --models ease")[0]["ndcg"]
    for table in (EVENTS[["user", "item"]], EVENTS.assign(rating=1)):
        table.to_csv("input.csv", index=False)
        assert "read as events" in run_cli("preprocess --ratings input.csv").stderr
        assert run_cli_json("compare --ratings input.csv --models ease")[0]["ndcg"] == expected


@pytest.mark.parametrize("header", ["user,item,plays,time\n", ""])
def test_repeated_events_add_up_and_keep_their_first_time(header):
    write_file("e.csv", header + "a,x,2,9\na,x,3,5\na,y,0,1\nb,y,1,7\nb,x,4,8\n")
    pairs = pd.concat(recsys_core.split(events="e.csv", split="leave-one-out", layout="rows")).sort_values(
        ["user", "item"]
    )
    assert pairs.to_numpy().tolist() == [["a", "x", 5, 5], ["b", "x", 4, 8], ["b", "y", 1, 7]]


def test_weight_column_is_not_read_as_the_user_column():
    write_file("e.csv", "item,plays\nx,2\nx,3\ny,1\ny,7\nz,2\n")
    assert "--user-column" in get_cli_error("preprocess --events e.csv", 3)


def test_third_column_of_timestamps_is_not_read_as_weights():
    EVENTS.assign(timestamp=EVENTS.timestamp + 10**9).to_csv("bare.csv", index=False, header=False)
    train, _ = recsys_core.split(events="bare.csv", split="time")
    assert set(train.weight) == {1}


@pytest.mark.parametrize("text", ["user,item\nn,1\nn,2\nn,3\n", "item,rating\n1,1\n2,1\n3,1\n"])
def test_a_history_of_events_never_becomes_ratings(text):
    recsys_core.train(dataset="demo", model="baseline").save("m.ursim")
    assert "--rating-column" in get_cli_error(f"recommend m.ursim --history {write_file('h.csv', text)}", 3)


def test_leave_one_out_splits_hold_out_one_pair_per_user():
    for split in ("leave-one-out", "last"):
        train, test = recsys_core.split(events=EVENTS, split=split)
        assert sorted(test.user) == sorted(set(EVENTS.user))
    assert (test.set_index("user").timestamp >= train.groupby("user").timestamp.max()[test.user]).all()


def test_provided_negatives_are_the_only_other_candidates():
    train, test = recsys_core.split(events=EVENTS, split="leave-one-out")
    recommendations = recsys_core.train(events=train, model="ease").recommend(n=60)
    others = (
        recommendations[~(recommendations.user + recommendations["item"]).isin(test.user + test["item"])]
        .groupby("user")
        .head(3)
    )
    lines = others.groupby("user")["item"].agg("\t".join)
    write_file("n.tsv", "".join(f"({user},{item})\t{lines[user]}\n" for user, item in zip(test.user, test["item"])))
    options = {"events": train, "test": test, "model": "ease", "negatives": "n.tsv"}
    ranks = test.merge(recommendations, on=["user", "item"])["rank"].clip(upper=4)
    assert recsys_core.evaluate(**options).mrr[0] == pytest.approx((1 / ranks).mean())
    assert "sampled" in repr(recsys_core.compare(**options))
    write_file("n.tsv", "u1\ti1\ti2\n")
    with pytest.raises(recsys_core.DataError, match="no line for"):
        recsys_core.evaluate(**options)


def test_a_split_at_a_date():
    dated = EVENTS.assign(timestamp=pd.Timestamp("2024-03-25") + pd.to_timedelta(EVENTS.index % 10, "D"))
    train, test = recsys_core.split(events=dated, split="time", test_from="2024-03-31")
    assert len(test) == (dated.timestamp >= "2024-03-31").sum() == len(dated) - len(train)
    rows = recsys_core.evaluate(events=dated, split="time", test_from=["2024-03-27", "2024-04-02"])
    assert rows.ndcg.nunique() == 2
    assert "--split time" in get_cli_error("compare --events events.csv --test-from 5", 2)


def test_ratings_are_neither_written_nor_scored_on_events():
    assert "only rank" in get_cli_error("compare --events events.csv --predictions p.csv", 2)
    EVENTS.assign(prediction=1).to_csv("external.csv", index=False)
    assert "column called rank" in run_cli("compare --events events.csv --external external.csv", 3).stderr


def test_cold_users_have_separate_metrics():
    late = EVENTS.assign(timestamp=np.where(EVENTS.user.str.endswith("7") | (EVENTS.index % 9 == 0), 2, 1))
    row = recsys_core.evaluate(events=late, model="ease", split="time", test_size=0.3).iloc[0]
    assert 0 < (cold_fraction := row.cold_user_share) < 1
    assert row.ndcg == pytest.approx(cold_fraction * row.ndcg_cold + (1 - cold_fraction) * row.ndcg_warm)


def test_tuning_and_claims_maximise_ranking_metrics():
    grid = {"events": EVENTS, "model": "item-lists", "k": [1, 30]}
    tuning = recsys_core.tune(**grid)
    validation = tuning.tables["validation"]
    assert tuning.best["k"] == validation.k[validation.ndcg.idxmax()] == 30
    sides = {"better": {"model": "item-lists", "k": 30}, "worse": {"model": "item-lists", "k": 1}}
    (test,) = recsys_core.paired_test(events=EVENTS, metric="recall", **sides).to_dict("records")
    recall = recsys_core.evaluate(**grid).recall
    assert (test["gain"], test["verdict"]) == (pytest.approx(recall[1] - recall[0]), "holds")


def test_tuned_config_runs_and_results_sort_by_ndcg():
    run_cli("tune --events events.csv --model ease --ridge 5,50 --metric map --out best.yaml")
    first = run_cli_json("compare -c best.yaml")
    assert drop_timings(first)[0]["ridge"] in (5, 50)
    assert run_cli_json("results --sort -ndcg")[0]["ndcg"] == max(row["ndcg"] for row in run_cli_json("results"))


def test_ridge_sweep_matches_single_fits():
    def evaluate_ridges(ridges):
        rows = run_cli_json(f"compare --events events.csv --model ease --cache-size 0 --ridge {ridges}")
        return {row["ridge"]: row["ndcg"] for row in rows if row["model"] == "ease"}

    assert evaluate_ridges("5,500") == evaluate_ridges(5) | evaluate_ridges(500)


def test_ials_adapts_its_regularisation_to_small_data():
    run_cli("split --dataset demo --demo-users 600 --demo-items 150 --out sample")
    pd.read_csv("sample/train.csv").query("rating >= 4")[["user", "item"]].to_csv("views.csv", index=False)
    rows = run_cli_json("compare --events views.csv --models popularity,ials --regularisation none,0.005")
    ndcgs = {(row["model"], row.get("regularisation")): row["ndcg"] for row in rows}
    assert ndcgs["ials", None] > ndcgs["popularity", None] > ndcgs["ials", 0.005]
    (run_directory,) = Path("results").iterdir()
    assert drop_timings(run_cli_json(f"compare -c {run_directory}")) == drop_timings(rows)


def test_ials_accepts_the_regularisation_that_it_reports():
    automatic = recsys_core.train(events=EVENTS, model="ials")
    automatic.save("m.ursim")
    reported = re.search(r"regularisation\W+([\d.]+)", str(run_cli("inspect m.ursim").stdout))[1]
    explicit = recsys_core.train(events=EVENTS, model="ials", regularisation=reported)
    assert_frame_equal(explicit.recommend(EVENTS.user[:1]), automatic.recommend(EVENTS.user[:1]))


def test_search_is_seeded_and_resumes():
    command = "tune --events events.csv --model rp3beta --k 20 --folds 2 --trials"
    short, again, longer = (run_cli_json(f"{command} {count}") for count in (12, 12, 14))
    assert short == again  # Even the times, since they come from the cache.
    assert longer[:12] == short[:12]
    assert [row["scored_on"] for row in longer] == ["validation"] * 14 + ["test"]
    assert {row["k"] for row in longer} == {20}
    assert longer[-1]["alpha"] == max(longer[:-1], key=lambda row: row["ndcg"])["alpha"]


def test_search_repeats_from_its_run_directory():
    first = run_cli_json("tune --events events.csv --model ease --folds 2 --trials 3")
    (run_directory,) = Path("results").iterdir()
    assert run_cli_json(f"tune --trials 3 -c {run_directory}") == first


def test_search_stays_within_its_range():
    values = recsys_core.tune(events=EVENTS, model="item-lists", ranges={"k": (2, 9)}, trials=6, folds=2).rows.k
    assert values[1:-1].between(2, 9).all()
    for invalid_range, expected in (("k=9..2", "lowest"), ("kk=1..5", "nearest"), ("k=0..5", "cannot be")):
        assert expected in get_cli_error(f"tune --events events.csv --model item-lists --range {invalid_range}", 2)


def test_ease_is_refused_before_fitting_if_its_matrix_exceeds_the_memory_limit():
    command = (
        "compare --dataset demo --demo-items 40000 --demo-users 20000 --demo-features 0 --models ease --memory 1GB"
    )
    assert re.search(r"needs about .* GB.*rp3beta", run_cli(command, 4).output)
