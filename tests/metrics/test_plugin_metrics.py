"""Users' own metrics."""

from pathlib import Path

import pytest
from support import SMALL_DEMO_FLAGS, get_cli_error, make_frames, run_cli, run_cli_json, write_file

import recsys_core

METRIC = """
class MyMetric:
    input_kind = "rankings"
    higher_is_better = True
    cache_inputs = []
    {declaration}

    def compute(self, data):
        data.items[:] = 0
        return {expression}
"""
COMMAND = f"compare {SMALL_DEMO_FLAGS} --models ease,popularity --metric mine.py:MyMetric@5"


def write_metric(expression="data.is_hit.mean(axis=1)", declaration=""):
    write_file("mine.py", METRIC.format(expression=expression, declaration=declaration))


def test_results_are_cached_until_the_code_changes():
    write_metric()
    rows = run_cli_json(COMMAND)
    assert [row["my_metric"] for row in rows] == [row["precision"] for row in rows]
    assert all(phrase in run_cli(COMMAND).stdout for phrase in ("MyMetric@5", "MyMetric gain"))
    assert run_cli_json(f"{COMMAND} --dry-run")[0]["cached"] == 1
    write_metric("data.is_hit.any(axis=1)")
    assert [row["my_metric"] for row in run_cli_json(COMMAND)] == [row["hit_rate"] for row in rows]


def test_a_study_that_claims_it_can_be_repeated():
    write_metric("-data.is_hit.mean()", "name = 'negated'")
    claim = "{text: It is better, better: popularity, worse: ease}"
    write_file("study.yaml", f"study: {{title: Mine, metric: 'mine.py:MyMetric@5', claims: [{claim}]}}")
    first = run_cli(f"reproduce study.yaml {SMALL_DEMO_FLAGS} --repeats 2")
    assert "runs this code" in first.stderr
    assert "how much higher the MyMetric is" in " ".join(first.stdout.split())
    (run_directory,) = Path("results").iterdir()
    assert run_cli(f"reproduce {run_directory}").stdout == first.stdout


@pytest.mark.parametrize("is_per_rating", [True, False])
def test_an_instance_is_tested_like_the_equal_built_in_metric(is_per_rating):
    class AbsoluteError:
        input_kind, higher_is_better = "predictions", False

        def compute(self, data):
            errors = abs(data.predictions - data.ratings)
            return errors if is_per_rating else errors.mean()

    actual, expected = (
        recsys_core.paired_test(make_frames()[0], better="baseline", worse="popularity", metric=metric).iloc[0]
        for metric in (AbsoluteError(), "mae")
    )
    assert actual["gain"] == pytest.approx(expected["gain"], abs=1e-5)
    tolerance = 1e-4 if is_per_rating else 0.25
    assert actual["high"] - actual["low"] == pytest.approx(expected["high"] - expected["low"], rel=tolerance)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("input_kind = 'lists'", "input_kind is 'lists'; expected 'predictions' or"),
        ("higher_is_better = None", "higher_is_better is None; expected True or False"),
        ("name = 'My Metric'", "expected a lower-case identifier"),
        ("name = 'ndcg'", "is a built-in metric"),
        ("name = 'ridge'", "is a result column"),
    ],
)
def test_an_invalid_declaration_is_rejected(declaration, message):
    write_metric(declaration=declaration)
    assert message in get_cli_error(COMMAND, 2)


@pytest.mark.parametrize(
    ("expression", "message"),
    [("data.is_hit", "expected a number or shape"), ("None", "not a finite number"), ("1 / 0", "ZeroDivisionError")],
)
def test_an_invalid_result_fails_the_run(expression, message):
    write_metric(expression)
    assert all(message in row["error"] for row in run_cli_json(COMMAND, 5))
