"""Intervals and verdicts, on simulated errors and through studies."""

from collections import Counter

import numpy as np
import pytest
from support import SMALL_DEMO_FLAGS, run_cli, run_cli_json, write_file, write_frames

from recsys_core.evaluation.statistics import (
    TOO_SMALL,
    EffectEstimate,
    combine_verdicts,
    estimate_effect,
    is_borderline,
)
from recsys_core.metrics.base import UserSums

STUDY = """
study:
  title: Mine
  claims:
    - text: It helps
      for_each: {model: [baseline, knn-content]}
      better: {profile: w-biased}
      worse: [{profile: none}]
"""


def simulate_errors(rng, gain, splits=5, users=100, between_splits=0.004):
    """Two models' absolute errors. The gain varies between users, and between splits."""
    counts = rng.integers(1, 30, (splits, users))
    worse = counts * rng.uniform(0.6, 1, users)
    gains = gain + rng.normal(0, 0.03, users) + rng.normal(0, between_splits, (splits, 1))
    noise = rng.normal(0, 0.1, counts.shape) * np.sqrt(counts)
    return UserSums(counts, worse - counts * gains + noise), UserSums(counts, worse)


def count_verdicts(gain, comparison_count, trial_count, **shape):
    rng = np.random.default_rng(0)
    return Counter(
        combine_verdicts(
            [
                estimate_effect(*simulate_errors(rng, gain, **shape), "mae", comparison_count, 1)
                for _ in range(comparison_count)
            ]
        )
        for _ in range(trial_count)
    )


@pytest.mark.parametrize(("splits", "between_splits"), [(1, 0), (5, 0), (5, 0.004), (5, 0.03)])
def test_the_false_positive_rate_is_five_percent(splits, between_splits):
    verdicts = count_verdicts(0, 1, 2000, splits=splits, between_splits=between_splits)
    assert 0.035 < 1 - verdicts["unclear"] / 2000 < 0.07


def test_many_comparisons_do_not_raise_the_false_rejection_rate():
    assert 0.01 < count_verdicts(0, 14, 500)["does not hold"] / 500 < 0.045


def test_a_simulated_gain_is_detected_and_compared_with_the_minimum_size():
    assert count_verdicts(0.03, 14, 100)["holds"] > 85
    assert count_verdicts(-0.03, 14, 100)["does not hold"] == 100
    assert count_verdicts(0.005, 1, 100, users=2000, between_splits=0)[TOO_SMALL] > 95


@pytest.mark.parametrize("metric", ["rmse", "mae", "ndcg"])
def test_on_one_split_the_interval_is_that_of_a_bootstrap_over_users(metric):
    better, worse = simulate_errors(np.random.default_rng(1), 0.01, splits=1, users=400)
    effect = estimate_effect(better, worse, metric)

    def compute_gain(users):
        candidate, reference = (side.totals[0, users].sum() / side.counts[0, users].sum() for side in (better, worse))
        return {"rmse": reference**0.5 - candidate**0.5, "mae": reference - candidate, "ndcg": candidate - reference}[
            metric
        ]

    resampled = [compute_gain(users) for users in np.random.default_rng(2).integers(400, size=(3000, 400))]
    assert effect.size == pytest.approx(compute_gain(np.arange(400)))
    assert [effect.low, effect.high] == pytest.approx(np.quantile(resampled, [0.025, 0.975]), abs=3e-4)


def test_a_verdict_that_is_not_borderline_is_stable_on_new_splits():
    """The users are fixed and the splits are resampled, as with another seed."""
    rng, change_counts = np.random.default_rng(0), Counter()
    counts = np.full((10, 100), 10)
    for size in np.linspace(0, 0.012, 400):
        user_gains = size + rng.normal(0, 0.03, 100)
        first, second = (
            estimate_effect(
                UserSums(counts, counts * (0.8 - user_gains - noise)), UserSums(counts, counts * 0.8), "mae"
            )
            for noise in rng.normal(0, 0.03, (2, 10, 100))
        )
        change_counts[is_borderline([first]), first.verdict != second.verdict] += 1
    assert change_counts[False, True] < 0.04 * change_counts[False, False]
    assert change_counts[True, True] > 0.2 * change_counts[True, False]


def test_a_claim_is_as_strong_as_its_weakest_comparison():
    positive, small, negative, unclear = (
        EffectEstimate(0, 0, size, size - 1, size + 1, min_size=3) for size in (5, 2, -2, 0)
    )
    cases = [positive, positive], [positive, small], [small, unclear], [positive, None], [unclear, negative]
    assert [combine_verdicts(case) for case in cases] == ["holds", TOO_SMALL, "unclear", "unclear", "does not hold"]
    assert estimate_effect(*simulate_errors(np.random.default_rng(0), 0.5, users=5), "mae") is None


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_claim_holds_with_true_features_and_not_with_shuffled_ones(shuffled):
    _, features = write_frames(users=900, items=300, ratings=60_000)
    if shuffled:
        features.assign(item=np.random.default_rng(0).permutation(features["item"])).to_csv("features.csv", index=False)
    study = STUDY if shuffled else STUDY.replace("[baseline, knn-content]", "baseline")
    text = run_cli(
        f"reproduce {write_file('study.yaml', study)} --ratings ratings.csv --features features.csv --repeats 3"
    ).stdout
    assert (" holds " in next(line for line in text.splitlines() if "It helps" in line)) != shuffled


def test_the_audit_distinguishes_real_gains_from_spurious_ones():
    write_file("rivals.yaml", "models: [{model: svd, epochs: [5, 20]}]")
    checks = {(row["check"], row["model"]): row for row in run_cli_json("audit --dataset demo -c rivals.yaml")}
    leaked = checks["omega: paper, test ratings LEAKED into profiles", "baseline"]
    assert checks["omega: holdout", "baseline"]["verdict"] == "holds"
    assert checks["features shuffled between items", "baseline"]["verdict"] == "control passed"
    assert leaked["gain"] > 1.5 * checks["omega: paper", "baseline"]["gain"]
    assert "Not a real gain" in leaked["reading"]
    assert {"split by time", "cold items", "against tuned SVD", "least active users", "most rated items"} <= {
        check for check, _ in checks
    }


def test_published_metrics_are_compared_only_on_the_official_data():
    ratings, _ = write_frames()
    content, measured = run_cli_json("preprocess --ratings ratings.csv")[0]["content"], run_cli_json("baseline")[0]
    published = f"{{run: baseline, rmse: {measured['rmse'] + 0.004}, mae: {measured['mae'] - 0.006}}}"
    study = f"title: T, official: {{dataset: mine, content: '{content}'}}, published: [{published}]"
    write_file("study.yaml", f"study: {{{study}, experiments: [{{name: one, title: One, runs: [baseline]}}]}}")
    text = run_cli("reproduce study.yaml").stdout
    assert all(words in text for words in ("-0.0040  matches", "+0.0060  worse than published"))
    assert "Published beside" not in run_cli("reproduce study.yaml --min-ratings 9").stdout
    ratings[1:].to_csv("ratings.csv", index=False)
    assert "Published beside" not in run_cli("reproduce study.yaml").stdout


def test_the_audit_compares_with_default_parameters_and_the_plain_baseline():
    write_file("rivals.yaml", "models: [{model: knn-baseline, k: [1, 2]}]")
    checks = {row["check"]: row for row in run_cli_json(f"audit {SMALL_DEMO_FLAGS} -c rivals.yaml")}
    default, plain = run_cli_json(f"compare {SMALL_DEMO_FLAGS} --models knn-baseline,baseline")
    assert checks["against tuned kNNBaseline"]["other_error"] == pytest.approx(default["rmse"])
    assert checks["omega: paper, against the plain baseline"]["other_error"] == pytest.approx(plain["rmse"])
