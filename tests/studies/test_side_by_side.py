"""Published values beside each labelled reading, claims with margins and tuned rivals, and Tag Genome editions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
import yaml
from numpy.testing import assert_allclose
from support import (
    ROOT,
    get_cli_error,
    make_dense_problem,
    make_frames,
    make_training_set,
    make_zip,
    normalise_whitespace,
    predict_all_pairs,
    run_cli,
    run_cli_json,
    run_shell,
    write_file,
)

import recsys_core
from recsys_core.datasets import genome

RATINGS, FEATURES = make_frames(users=150, items=40, ratings=3000)
RATINGS = RATINGS.drop(columns="timestamp")
WITH_S_UI = {"model": "baseline", "profile": "w-biased", "omega": "paper"}
HELD_OUT = {"label": "held-out omega", "text": "omega is validated", "settings": {"omega": "holdout"}}

pytestmark = pytest.mark.usefixtures("disable_plots")


def read_result_file(name):
    return max(Path("results").iterdir(), key=lambda path: path.stat().st_mtime_ns) / name


def write_genome_dataset(directory, seed, movie_count=30):
    """40 rated movies, of which the first `movie_count` have synthetic scores. Returns the scores."""
    scores = np.random.default_rng(seed).integers(1, 4000, (movie_count, genome.TAG_COUNT)) / 4000
    table = pd.DataFrame(scores, pd.RangeIndex(1, movie_count + 1, name="movieId"), range(1, genome.TAG_COUNT + 1))
    write_file(
        f"{directory}/genome-scores.csv", table.stack().rename_axis(["movieId", "tagId"]).rename("relevance").to_csv()
    )
    write_file(
        f"{directory}/ratings.csv", RATINGS.assign(item=RATINGS.item.str[1:].astype(int) + 1).to_csv(index=False)
    )
    return scores


@pytest.fixture
def study(monkeypatch):
    """Its published values are those of the held-out reading on the directory `official`."""
    for directory, seed, movie_count in (("official", 0, 35), ("later", 1, 30)):
        scores = write_genome_dataset(directory, seed, movie_count)
        monkeypatch.setitem(genome.EDITIONS, genome.compute_fingerprint(scores[:20]), directory)
    options = "--dataset official --require-features"
    original, cleaned = run_cli_json(f"preprocess {options} --data-dir elsewhere")
    plain, held_out = run_cli_json(f"compare {options} --models baseline,baseline-sui")
    content = {
        "title": "T",
        "tolerance": 1e-6,
        "summary_only": True,
        "official": {
            "dataset": "mine",
            "content": original["content"],
            "protocol": {"omega": "paper", "require_features": True},
            "genome_edition": "official",
            "items_file": "ids.csv",
            "counts": {"preprocessed": [cleaned[name] for name in ("ratings", "users", "items")]},
        },
        "experiments": [{"name": "main", "title": "Main", "side_by_side": True, "runs": ["baseline", WITH_S_UI]}],
        "published": [
            {"run": "baseline", "rmse": plain["rmse"], "mae": plain["mae"], "seconds": 34},
            {"run": WITH_S_UI, "rmse": held_out["rmse"], "mae": held_out["mae"], "seconds": 122},
        ],
        "claims": [{"text": "Better", "better": WITH_S_UI, "worse": ["baseline"]}],
        "readings": [HELD_OUT],
    }
    return write_file("study.yaml", yaml.safe_dump({"require_features": True, "repeats": 1, "study": content}))


def test_both_readings_are_reported_first_and_in_one_grid(study):
    result = run_cli(f"reproduce {study} --dataset official")
    assert "This is mine, by its fingerprint." in result.stderr
    assert "Published values that match 2 of 4 4 of 4" in normalise_whitespace(result.stdout)
    assert "Main" not in result.stdout
    assert "~" not in result.stdout
    table = pd.read_csv(read_result_file("main.csv"))
    assert list(table.reading) == ["measured", "as printed", "held-out omega"]
    assert list(table.rmse == table.published_rmse) == [True, False, True]
    lines = normalise_whitespace(run_cli(f"compare -c {study} --dataset official").stdout)
    published, as_printed = table.published_rmse[1], table.rmse[1]
    assert f"w-biased published {published:.4f} {table.published_mae[1]:.4f} 122 as printed {as_printed:.4f}" in lines
    assert f"held-out omega m {published:.4f}" in lines


def test_a_forced_setting_leaves_one_reading(study):
    run_cli(f"compare -c {study} --dataset official --omega least-squares")
    table = pd.read_csv(read_result_file("main.csv"))
    assert list(table.reading) == ["measured", "measured"]
    assert table.omega[1] == "least-squares"


def test_another_edition_is_named_in_every_table_and_its_rows_are_approximate(study):
    result = run_cli(f"reproduce {study} --dataset later")
    assert "This is mine" not in result.stderr
    assert "the Tag Genome's edition is later, not official" in result.stderr
    assert "list them in ids.csv" in result.stderr
    tables = [path for path in read_result_file("").glob("*.md") if path.stem != "report"]
    assert len(tables) > 8
    for path in tables:
        assert "later edition of the Tag Genome" in path.read_text(), path
        assert "Split: random, 20% for testing, seed 0" in path.read_text() or path.stem == "table1", path
    assert list(pd.read_csv(read_result_file("published.csv")).approximate) == [False, False, True, True]


def test_runs_without_features_are_also_scored_on_the_listed_items(study):
    write_file("later/ids.csv", "movieId\n" + "\n".join(map(str, range(1, 36))))
    assert "On the paper's exact 35 items, 2 of 2 values match" in normalise_whitespace(
        run_cli(f"reproduce {study} --dataset later").stdout
    )
    table = pd.read_csv(read_result_file("exact-items.csv"))
    assert list(table.measured) == list(table.published) != list(table.measured_on_main_items)
    write_file("later/ids.csv", "movieId\n" + "\n".join(map(str, range(1, 34))))
    assert "are not the paper's" in run_cli(f"reproduce {study} --dataset later").stderr
    assert not read_result_file("exact-items.csv").exists()


def test_the_edition_follows_from_the_scores_in_any_order():
    scores = write_genome_dataset("data_set", 2)
    assert genome.compute_fingerprint(scores[:20, ::-1].astype(np.float32)) == genome.compute_fingerprint(scores[:20])
    assert run_cli_json("baseline --dataset data_set")[0]["genome_edition"] == "unknown"


def test_real_editions_are_identified(real_data):
    assert run_cli_json(f"baseline --dataset {real_data}/dense-genome")[0]["genome_edition"] == "ML-20M"
    if (path := real_data / "ml-20m/genome-scores-2023.parquet").exists():
        pd.read_parquet(path, filters=[("movieId", "<", 30)]).to_csv("scores.csv", index=False)
        (row,) = run_cli_json(f"baseline --ratings {real_data}/dense-genome/ratings.csv --features scores.csv")
        assert row["genome_edition"] == "2023"


@pytest.mark.parametrize("content", ["item\ni1\ni2\ni3\nother\n", "i3\r\ni1\r\ni2", "price;Item\n1;i1\n2;i2\n3;i3\n"])
def test_keep_items_drops_the_other_items(content):
    RATINGS.to_csv("ratings.csv", index=False)
    _, cleaned = run_cli_json(f"preprocess --ratings ratings.csv --keep-items {write_file('keep.csv', content)}")
    assert (cleaned["items"], cleaned["ratings"]) == (3, RATINGS.item.isin(["i1", "i2", "i3"]).sum())


def test_keep_items_refuses_a_list_of_other_ids():
    RATINGS.to_csv("ratings.csv", index=False)
    write_file("keep.csv", "item\nx\ny\n")
    assert "--keep-items" in get_cli_error("preprocess --ratings ratings.csv --keep-items keep.csv", 3)


def test_the_recipe_takes_later_scores_for_the_original_movies():
    def format_scores(movies, relevance):
        return "movieId,tagId,relevance\n" + "".join(f"{movie},1,{relevance}\n" for movie in movies)

    members = dict.fromkeys(("ratings.csv", "movies.csv", "genome-tags.csv"), "x") | {
        "genome-scores.csv": format_scores((1, 2), 0.1)
    }
    write_file("20m.zip", make_zip({f"ml-20m/{name}": text for name, text in members.items()}))
    write_file("latest.zip", make_zip({"ml-latest/genome-scores.csv": format_scores((2, 3), 0.9)}))
    run_shell(f"python {ROOT}/examples/genome_2023.py 20m.zip latest.zip output")
    assert Path("output/genome-scores.csv").read_text() == format_scores([2], 0.9)
    assert Path("output/genome-movie-ids.csv").read_text().split() == ["movieId", "1", "2"]


def judge_claims(*claims, **options):
    study = {"title": "T", "claims": [{"text": "T", **claim} for claim in claims]}
    return recsys_core.reproduce(study, RATINGS, FEATURES, **options)


def test_a_claimed_margin_takes_the_place_of_zero():
    claim = {"better": "baseline", "worse": [{"model": "knn-means", "k": 1}]}
    gain = judge_claims(claim, repeats=2).tables["claims"].iloc[0]
    percentages = [100 * size / gain.other_error for size in (0.9 * gain.low, gain.gain, 1.1 * gain.high)]
    claims = judge_claims(*(claim | {"margin_percent": percentage} for percentage in percentages), repeats=2)
    assert list(claims.tables["claims"].verdict) == ["holds", "unclear", "does not hold"]


def test_a_paired_claim_compares_each_entry_with_its_counterpart():
    sides = {side: [{"model": "knn-means", "k": k} for k in ks] for side, ks in (("better", (3, 4)), ("worse", (1, 2)))}
    table = judge_claims(sides | {"paired": True}, repeats=1).tables["comparisons"]
    assert [(one[-2], other[-2]) for one, other in zip(table.model, table.other)] == [("3", "1"), ("4", "2")]


def test_a_rival_is_tuned_on_each_splits_own_validation_ratings():
    claim = {"better": {"model": "knn-means", "k": 2}, "worse": [{"model": "knn-means", "k": 1}]}
    untuned, tuned = judge_claims(claim, claim | {"tune": {"k": [1, 30]}}, repeats=5).tables["claims"].itertuples()
    assert (untuned.verdict, tuned.verdict) == ("holds", "does not hold")
    expected = recsys_core.evaluate(RATINGS, model="knn-means", k=30, repeats=5).rmse[0]
    assert tuned.other_error == pytest.approx(expected)
    ks = list(range(8, 20))
    validation = judge_claims(claim | {"tune": {"k": ks}}, repeats=1)
    scores = validation.rows[validation.rows.scored_on == "validation"]
    tested = validation.rows[(validation.rows.scored_on == "test") & validation.rows.k.isin(ks)]
    assert list(tested.k) == [scores.k[scores.rmse.idxmin()]]


def test_a_signed_norm_profile_is_centred_on_the_middle_of_the_scale():
    r, q = make_dense_problem(3)
    low, high = np.nanmin(r), np.nanmax(r)
    s = reference.compute_s_ui(r, q, "norm", "pearson", None, ((low + high) / 2, high))
    expected = reference.fit_als(r, s, 0.4 * np.isfinite(r).sum())
    assert_allclose(
        predict_all_pairs(make_training_set(r, q), profile="norm", signed_norm=True, omega="paper"), expected, atol=1e-4
    )


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_standardised_features_leave_out_items_without_any(layout):
    r, q = make_dense_problem(4)
    q[:, 0] = 0.1 * q.any(axis=1)  # A constant feature.
    present = q[q.any(axis=1)]
    standardised = reference.divide_or_zero(q - present.mean(axis=0), present.std(axis=0).round(9)) * q.any(
        axis=1, keepdims=True
    )
    expected = reference.predict_knn(
        r, reference.compute_similarities(r, "content-pearson", standardised), 4, reference.fit_als(r)
    )
    actual = predict_all_pairs(make_training_set(r, q, layout), model="knn-content", k=4, standardise_features=True)
    assert_allclose(actual, expected, atol=2e-4)
