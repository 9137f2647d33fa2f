"""Grid and range searches."""

import pytest
from support import SMALL_DEMO_FLAGS, get_cli_error, make_run_config, run_cli, run_cli_json


def test_a_search_over_the_fit_limit_is_rejected_before_any_fit():
    command = f"tune {SMALL_DEMO_FLAGS} --model baseline,svd --folds 20 --dry-run"
    run_cli(f"{command} --trials 2500")
    assert "takes 100,040 fits; the limit is 100,000" in get_cli_error(f"{command} --trials 2501", 2)


@pytest.mark.parametrize(("metric", "select_best"), [("coverage", max), ("gini", min), ("ndcg_warm", max)])
def test_tuning_follows_the_direction_of_any_metric(metric, select_best):
    command = f"tune {SMALL_DEMO_FLAGS} --model ease --ridge 1,30,5000 --folds 2 --metric {metric}@5"
    *candidates, best = run_cli_json(command)
    assert best["ridge"] == select_best(candidates, key=lambda row: row[metric])["ridge"]


def test_a_candidate_without_the_metric_is_never_the_best():
    command = f"tune {SMALL_DEMO_FLAGS} --folds 2 --metric log_loss"
    assert run_cli_json(f"{command} --model baseline,bayes --draws 8")[-1]["model"] == "bayes"
    assert "No candidate has a value of log_loss" in get_cli_error(f"{command} --model baseline", 5)


@pytest.mark.parametrize(
    ("model", "expected"),
    [("baseline", ["lambda_user", "lambda_item"]), ("knn-baseline", ["k"]), ("rp3beta", ["k", "alpha", "beta"])],
)
def test_a_models_own_search_bounds_replace_those_of_its_nested_groups(model, expected):
    assert list(make_run_config(model=model).model.get_search_bounds()) == expected
