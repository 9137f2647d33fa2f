"""The built-in metrics, and their intervals."""

import numpy as np
import pytest
from support import SMALL_DEMO_FLAGS, make_frames, run_cli, run_cli_json, write_file

import recsys_core
from recsys_core.evaluation.statistics import estimate_effect
from recsys_core.metrics.base import UserSums
from recsys_core.metrics.ranking import Rankings
from recsys_core.metrics.registry import METRICS


def make_rankings(items, is_hit=None, relevant_counts=None, item_count=10):
    items, users = np.array(items), np.arange(len(items))
    return Rankings(
        users=users,
        user_ids=[f"u{user}" for user in users],
        items=items,
        is_hit=np.array(is_hit, bool),
        relevant_counts=np.array(relevant_counts),
        is_cold=users == 0,
        item_counts=np.full(item_count, 2),
        training_user_count=8,
        top_n=items.shape[1],
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("precision", [2 / 3, 1 / 3, 0]),
        ("recall", [2 / 5, 1 / 2, 0]),
        ("capped_recall", [2 / 3, 1 / 2, 0]),
        ("map", [(1 + 2 / 3) / 5, 1 / 2 / 2, 0]),
        ("capped_map", [(1 + 2 / 3) / 3, 1 / 2 / 2, 0]),
        ("uncapped_ndcg", [1.5 / (1 / np.log2([2, 3, 4, 5, 6])).sum(), 1 / (np.log2(3) + 1), 0]),
        ("mrr", [1, 1 / 2, 0]),
        ("hit_rate", [1, 1, 0]),
        ("ndcg", [1.5 / (1.5 + 1 / np.log2(3)), 1 / (np.log2(3) + 1), 0]),
    ],
)
def test_per_user_ranking_metrics(name, expected):
    rankings = make_rankings([[0, 1, 2], [0, 3, 4], [5, -1, -1]], [[1, 0, 1], [0, 1, 0], [0, 0, 0]], [5, 2, 1])
    result = METRICS[name].evaluate(rankings, with_user_sums=True)
    assert result.user_sums.totals == pytest.approx(expected)
    assert result.value == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("name", ["coverage", "gini"])
def test_the_jackknife_interval_covers_the_expected_gain(name):
    rng, user_count, item_count = np.random.default_rng(0), 60, 400

    def evaluate(skew, with_user_sums):
        items = (item_count * rng.random((user_count, 4)) ** skew).astype(int)
        return METRICS[name].evaluate(make_rankings(items, items < 0, items[:, 0], item_count), with_user_sums)

    gains = [METRICS[name].direction * (evaluate(1, False).value - evaluate(2, False).value) for _ in range(500)]
    effects = [
        estimate_effect(*(UserSums(*np.array(evaluate(skew, True).user_sums)[:, None]) for skew in (1, 2)), name)
        for _ in range(60)
    ]
    assert np.mean([effect.low < np.mean(gains) < effect.high for effect in effects]) >= 0.9
    assert 1 < np.mean([effect.high - effect.size for effect in effects]) / (1.96 * np.std(gains)) < 2


@pytest.mark.parametrize(
    ("name", "better", "worse"),
    [
        ("coverage", "ease", "popularity"),
        ("gini", "ease", "popularity"),
        ("ndcg_warm", "ease", "baseline"),
        ("capped_recall", "ease", "baseline"),
        ("rmse_warm", "baseline", "popularity"),
        ("log_loss", "{model: bayes, draws: 12}", "{model: bayes, draws: 4}"),
        ("calibration_error", "{model: bayes, draws: 12}", "{model: bayes, draws: 4}"),
    ],
)
def test_any_metric_can_be_claimed(name, better, worse):
    claim = f"{{text: It is better, better: {better}, worse: {worse}}}"
    write_file("study.yaml", f"ridge: 5\nstudy: {{title: Mine, metric: {name}, claims: [{claim}]}}")
    findings = recsys_core.reproduce("study.yaml", make_frames(items=120)[0], repeats=2)
    (comparison,) = findings.tables["comparisons"].to_dict("records")
    assert [comparison["error"], comparison["other_error"]] == pytest.approx(list(findings.rows[name]), rel=1e-6)
    assert comparison["gain"] == pytest.approx(
        METRICS[name].direction * (comparison["error"] - comparison["other_error"])
    )
    assert comparison["low"] < comparison["gain"] < comparison["high"]


def test_a_table_shows_the_requested_metric_with_its_paired_test():
    command = f"compare {SMALL_DEMO_FLAGS} --models ease,popularity --top-n 5"
    run_cli(command)  # This caches results that lack the jackknife.
    text = run_cli(f"{command} --metric gini").stdout
    assert all(phrase in text for phrase in ("Gini@5", "Gini gain", "how much lower"))
    ginis = [row["gini"] for row in run_cli_json("results --metric gini")]
    assert ginis == sorted(ginis)
