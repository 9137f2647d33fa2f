"""Plug-in models, similarities and profile formulas."""

import json
import re
import runpy
import shutil
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from support import (
    ROOT,
    SMALL_DEMO_FLAGS,
    get_cli_error,
    make_dense_problem,
    make_frames,
    make_training_set,
    predict_all_pairs,
    run_cli,
    run_cli_json,
    run_cli_subprocess,
    run_shell,
    write_file,
)

import recsys_core
from recsys_core.data.features import FeatureMatrix
from recsys_core.models.plugin.data import TrainingData
from recsys_core.models.plugin.state import deserialize_state, serialize_state

ITEM_MEAN = "examples/item_mean.py:ItemMean"
ItemMean = runpy.run_path(str(ROOT / "examples/item_mean.py"))["ItemMean"]
RATINGS, FEATURES = make_frames()
CONSTANT = """
import numpy as np
from {helper} import OFFSET

class Constant:
    cache_inputs = []
    def __init__(self, shrinkage: float = 0, measure: str = "mine"):
        self.value = {value} + OFFSET + shrinkage + (measure == "other")
    def fit(self, data):
        pass
    def predict(self, users, items):
        return np.full(len(users), self.value)
"""


@pytest.fixture(autouse=True)
def examples(working_directory, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr(sys, "path", sys.path.copy())


def write_constant_model(value=2, offset=0):
    write_file("offsets.py", f"OFFSET = {offset}")
    return write_file("mine.py", CONSTANT.format(value=value, helper="offsets")) + ":Constant"


def compute_rmses(command):
    return [row["rmse"] for row in run_cli_json(f"compare {SMALL_DEMO_FLAGS} {command}")]


# The genome scripts need GroupLens's archives.
EXAMPLES = [path for path in sorted((ROOT / "examples").glob("*.py")) if not path.name.startswith("genome_")]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_each_examples_commands_run(path):
    if "surprise" in path.name:
        pytest.importorskip("surprise")
    commands = [command for command in path.read_text().splitlines() if command.startswith(("ursim ", "python "))]
    assert commands
    for command in commands:
        command = command.replace("--dataset demo", SMALL_DEMO_FLAGS)
        if command.startswith("python") or " split " in command:
            run_shell(command)
        else:
            assert all(0.5 < row["rmse"] < 1.5 for row in run_cli_json(command.removeprefix("ursim ")))


def test_a_plugin_is_evaluated_on_the_same_split():
    train, test = recsys_core.split(RATINGS)
    means = train.groupby("item").rating.mean()
    errors = test.rating - test["item"].map(means).fillna(train.rating.mean())
    actual = recsys_core.evaluate(RATINGS, model=ItemMean, damping=0)
    assert actual.rmse[0] == pytest.approx(np.sqrt((errors**2).mean()), abs=1e-6)


def test_a_model_works_unchanged_by_file_module_entry_point_and_registration(monkeypatch):
    expected = compute_rmses(f"--models {ITEM_MEAN} --damping 1,9")
    assert expected[0] != expected[1]
    shutil.copy("examples/item_mean.py", "installed_mean.py")
    assert compute_rmses("--models installed_mean:ItemMean --damping 1,9") == expected

    write_file("site/mean-1.dist-info/METADATA", "Name: mean\nVersion: 1\n")
    write_file("site/mean-1.dist-info/entry_points.txt", "[ursim.models]\nmy-mean = installed_mean:ItemMean\n")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=":")
    process = run_cli_subprocess(f"compare {SMALL_DEMO_FLAGS} --models my-mean --damping 1,9 --format json")
    assert [row["rmse"] for row in json.loads(process.stdout)] == expected

    register = 'r.MODELS["item-mean"] = r.ModelEntry("Item mean", "installed_mean:ItemMean")'
    write_file(
        "built_in.py", f"from recsys_core.models import registry as r\n{register}\nfrom ursim.main import main\nmain()"
    )
    actual = json.loads(
        run_shell(f"python built_in.py compare {SMALL_DEMO_FLAGS} --models item-mean --damping 1,9 --format json")
    )
    assert [row["rmse"] for row in actual] == expected
    assert "--damping" in run_shell("python built_in.py compare --help-all")
    run_shell(f"python built_in.py train {SMALL_DEMO_FLAGS} --model item-mean --out m.ursim")
    assert "prediction" in run_shell("python built_in.py recommend m.ursim --user 7")


def test_settings_with_built_in_names_reach_the_class():
    rmses_of_3 = compute_rmses(f"--models {write_constant_model(3)}")
    assert compute_rmses(f"--models {write_constant_model(2)} --shrinkage 1") == rmses_of_3
    assert compute_rmses(f"--models {write_constant_model(2)} --measure other") == rmses_of_3
    assert compute_rmses(f"--models {write_constant_model(2)} --set shrinkage=1") == rmses_of_3
    assert "shrinkage" in get_cli_error(
        f"compare {SMALL_DEMO_FLAGS} --models {write_constant_model()} --shrinkage much", 2
    )


def test_an_option_that_no_code_declares_is_still_unknown():
    assert compute_rmses(f"--models {ITEM_MEAN} --damping=9") == compute_rmses(f"--set damping=9 --models {ITEM_MEAN}")
    for command in (
        f"compare --models {ITEM_MEAN} --dampng 3",
        "compare --damping 3",
        "compare --dry-rn",
        "check --fast svd",
    ):
        assert "No such option" in get_cli_error(command, 2)


def test_the_cache_follows_the_code_and_what_it_imports():
    rmses_of_2 = compute_rmses(f"--models {write_constant_model(2)}")
    assert run_cli_json(f"compare {SMALL_DEMO_FLAGS} --models mine.py:Constant --dry-run")[0]["cached"] == 1
    rmses_of_3 = compute_rmses(f"--models {write_constant_model(3)}")
    assert rmses_of_3 != rmses_of_2
    assert compute_rmses(f"--models {write_constant_model(2, offset=1)}") == rmses_of_3


def test_each_file_imports_modules_from_its_directory():
    for directory, offset in (("a", 0), ("b", 1)):
        write_file(f"{directory}/offsets.py", f"OFFSET = {offset}")
        write_file(f"{directory}/mine.py", CONSTANT.format(value=2, helper="offsets"))
    combined = compute_rmses("--models a/mine.py:Constant,b/mine.py:Constant")
    assert combined == compute_rmses(f"--models {write_constant_model(2)}") + compute_rmses(
        f"--models {write_constant_model(3)}"
    )


def test_an_error_shows_the_plugin_traceback_and_fails_only_its_row():
    write_file(
        "bad.py", "class Bad:\n    def fit(self, data):\n        1 / 0\n    def predict(self, users, items): ...\n"
    )
    process = run_cli_subprocess(f"compare {SMALL_DEMO_FLAGS} --models bad.py:Bad,baseline --format json")
    bad, good = json.loads(process.stdout)
    assert process.returncode != 0
    assert (bad["status"], good["status"]) == ("failed", "ok")
    assert 'bad.py", line 3, in fit' in process.stderr
    assert "recsys_core" not in process.stderr


@pytest.mark.parametrize(
    ("result", "problem"), [("None", "returned None"), ("[1.0]", "shape"), ("users * float('nan')", "not finite")]
)
def test_an_invalid_result_is_rejected(result, problem):
    write_file(
        "bad.py", f"class Bad:\n    def fit(self, data): ...\n    def predict(self, users, items): return {result}\n"
    )
    with pytest.raises(recsys_core.ModelError, match=problem):
        recsys_core.evaluate(RATINGS, model="bad.py:Bad")


def test_tuning_and_claims_accept_a_plugin_and_its_config_is_reported():
    assert recsys_core.tune(RATINGS, model=ItemMean, damping=[3, 1e9]).best["damping"] == 3
    claim = f"{{text: Biases help, better: {{model: baseline}}, worse: [{{model: '{write_constant_model(1)}'}}]}}"
    write_file("c.yaml", f"study:\n  title: Mine\n  claims:\n    - {claim}\n")
    process = run_cli(f"reproduce c.yaml {SMALL_DEMO_FLAGS}")
    assert "c.yaml runs this code" in process.stderr
    assert re.search(r"Biases help +holds", process.stdout)


def test_a_model_file_never_runs_the_code_that_it_names():
    source = Path("examples/item_mean.py")
    source.write_text(source.read_text() + "\nopen('ran', 'w').close()\n")
    run_cli(f"train {SMALL_DEMO_FLAGS} --model {ITEM_MEAN} --out m.ursim")
    Path("ran").unlink()
    process = run_cli_subprocess("recommend m.ursim --user 7")
    assert "--code" in process.stderr
    assert not Path("ran").exists()
    assert str(Path.cwd()) not in zipfile.ZipFile("m.ursim").read("header.json").decode()
    assert len(run_cli_json(f"recommend m.ursim --user 7 --code {ITEM_MEAN}")) == 10


def test_a_similarity_function_gives_the_neighbours():
    ratings, _ = make_dense_problem(0)
    similarities = np.random.default_rng(0).random((ratings.shape[1], ratings.shape[1]))
    similarities += similarities.T
    actual = predict_all_pairs(
        make_training_set(ratings), model="knn-baseline", k=4, similarity=lambda data: similarities
    )
    assert_allclose(actual, reference.predict_knn(ratings, similarities, 4, reference.fit_als(ratings)), atol=2e-4)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_profile_function_can_restate_the_papers_formula(layout):
    def compute_biased_profile(ratings, residuals, features):
        return residuals @ features / abs(residuals).sum()

    training = make_training_set(*make_dense_problem(1), layout)
    actual, built_in = (
        predict_all_pairs(training, profile=profile, omega="paper") for profile in (compute_biased_profile, "biased")
    )
    assert_allclose(actual, built_in, atol=1e-4)


def test_functions_are_saved_by_name():
    jaccard, favourites = "examples/formulas.py:jaccard", "examples/formulas.py:favourites"
    model = recsys_core.train(RATINGS, FEATURES, model="knn-baseline", similarity=jaccard, profile=favourites)
    model.save("m.ursim")
    assert run_cli_json(f"recommend m.ursim --user u3 --code {jaccard} --code {favourites}") == model.recommend(
        "u3"
    ).to_dict("records")


def test_the_contract_check_passes_good_models_and_names_a_broken_rule():
    assert "passed" in run_cli(f"check {ITEM_MEAN}").stdout
    assert set(recsys_core.check_model("svd", epochs=3).outcome) == {"passed"}

    class Unseeded(ItemMean):
        def fit(self, data):
            super().fit(data)
            self.offsets += np.random.default_rng().random(len(self.offsets))

    with pytest.raises(recsys_core.ModelError, match="fitted again"):
        recsys_core.check_model(Unseeded)


def test_a_class_with_only_scores_gets_ranking_metrics():
    class Counts:
        def fit(self, data):
            self.counts = data.ratings.getnnz(axis=0)

        def scores(self, users):
            return np.tile(self.counts, (len(users), 1))

    actual = recsys_core.evaluate(RATINGS, model=[Counts, "popularity"], top_n=5)
    assert actual.ndcg[0] == pytest.approx(actual.ndcg[1])
    assert np.isnan(actual.rmse[0])


PRINTS_PARAMS = """
from dataclasses import dataclass, field
import numpy as np

class PrintsParams:
    def __init__(self, reg=None, layers=(8, 4), options={"a": 1}, clip=None, alpha=1, use_bias=False):
        self.received = reg, layers, options, clip, alpha, use_bias
    def fit(self, data):
        print("got", self.received)
    def predict(self, users, items):
        return np.full(len(users), 3)

@dataclass
class DataclassModel(PrintsParams):
    received: list = field(default_factory=lambda: [7])
"""


def test_types_of_unannotated_parameters_are_inferred():
    write_file("prints_params.py", PRINTS_PARAMS)
    command, expected = f"compare {SMALL_DEMO_FLAGS} --cache-size 0", "got (0.5, (16, 8), {'b': 2}, False, 0.25, True)"
    flags = "--reg 0.5 --options '{b: 2}' --clip false --use-bias --alpha 0.25"
    for layers in ("16,8", "[16,8]", "[3],[16,8]"):
        assert expected in run_cli(f"{command} --models prints_params.py:PrintsParams {flags} --layers {layers}").stderr
    keys = "reg: 0.5, layers: [16, 8], options: {b: 2}, clip: false, alpha: 0.25, use_bias: true"
    write_file("c.yaml", f"{{model: 'prints_params.py:PrintsParams', {keys}}}")
    run_cli(f"tune {SMALL_DEMO_FLAGS} -c c.yaml --out best.yaml")
    assert expected in run_cli("train -c best.yaml --out m.ursim").stderr
    assert "got [7]" in run_cli(f"{command} --models prints_params.py:DataclassModel").stderr


ANNOTATED = """
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from elsewhere import Number, Table

type Count = int


class Annotated:
    def __init__(self, base: Number = 1, shift: Number | None = None, parts: list[Number] = (), count: Count = 1):
        self.total = base + shift + sum(parts) + count

    def fit(self, data: Table):
        pass

    def predict(self, users, items):
        return self.total + 0 * users
"""


def test_annotations_may_be_aliases_or_name_what_only_a_type_checker_imports():
    command = f"compare {SMALL_DEMO_FLAGS} --models {write_file('annotated.py', ANNOTATED)}:Annotated"
    swept = run_cli_json(f"{command} --base 0.5 --shift 0.5 --parts 0.25,0.75 --count 1,2")
    expected = run_cli_json(f"{command} --base 2,3 --shift 0")
    assert len(swept) == 2
    assert [row["rmse"] for row in swept] == [row["rmse"] for row in expected]


def test_two_spellings_of_a_path_are_one_model():
    assert len(compute_rmses(f"--models {ITEM_MEAN},examples/../{ITEM_MEAN}")) == 1


@pytest.mark.parametrize("model", [ItemMean, ITEM_MEAN])
def test_the_best_tuned_params_can_be_trained(model):
    best = recsys_core.tune(RATINGS, model=model, damping=[3, 1e9]).best
    assert recsys_core.train(RATINGS, **best).about["settings"]["damping"] == 3


def test_a_file_runs_under_the_name_that_import_gives_it():
    write_file("named.py", f"print('I am', __name__)\n{PRINTS_PARAMS}")
    assert "I am named" in run_cli_subprocess(f"compare {SMALL_DEMO_FLAGS} --models named.py:PrintsParams").stderr


def test_repeating_a_run_reports_edited_code():
    compute_rmses(f"--models {write_constant_model(2)}")
    (directory,) = Path("results").iterdir()
    assert "has changed" not in run_cli(f"compare -c {directory}").stderr
    write_constant_model(3)
    assert "has changed" in run_cli(f"compare -c {directory}").stderr


def test_check_does_not_log_its_synthetic_data():
    assert "Read " not in run_cli("check baseline").stderr
    assert "one value" in run_cli("check svd --factors 2,3", 2).stderr


def test_instances_of_one_class_get_distinct_names():
    class Constant:
        def __init__(self, value):
            self.value = value

        def fit(self, data):
            pass

        def predict(self, users, items):
            return [self.value] * len(users)

    accurate, inaccurate = Constant(3.5), Constant(1.0)
    data = {"dataset": "demo", "demo_users": 150, "demo_items": 60, "demo_ratings": 3000}
    actual = recsys_core.evaluate(**data, model=[accurate, inaccurate])
    assert list(actual.model) == ["Constant #1", "Constant #2"]
    assert list(recsys_core.evaluate(**data, model=accurate).model) == ["Constant"]
    assert recsys_core.tune(**data, model=[inaccurate, accurate], folds=2).best["model"] is accurate
    comparison = recsys_core.paired_test(**data, better=accurate, worse=inaccurate)
    assert comparison.gain[0] == pytest.approx(actual.rmse[1] - actual.rmse[0])
    assert "Constant #2" in comparison.to_string()


def test_stored_training_data_keeps_its_user_features():
    ratings = np.array([[1.0, 5.0], [3.0, np.nan]])
    user_features = FeatureMatrix(["age"], np.array([[0.5], [-0.5]], np.float32), None)
    data = TrainingData(replace(make_training_set(ratings), user_features=user_features))
    arrays = {}
    restored = deserialize_state(serialize_state(data, arrays, "Model"), arrays)
    assert restored.user_features.tolist() == [[0.5], [-0.5]]


def test_stored_training_data_keeps_the_log_that_was_read():
    data, arrays = TrainingData(make_training_set(np.arange(60.0).reshape(20, 3))), {}
    data.log["type"] = pd.Categorical(["view", "cart"] * 30)
    expected_sequences = [sequence.tolist() for sequence in data.sequences]
    restored = deserialize_state(serialize_state(data, arrays, "Model"), arrays)
    assert restored.log.equals(data.log)
    assert [sequence.tolist() for sequence in restored.sequences] == expected_sequences == [[0, 1, 2]] * 20
