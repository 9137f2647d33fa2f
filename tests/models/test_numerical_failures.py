"""Unconverged and non-finite models are refused."""

from pathlib import Path

import numpy as np
import pytest
from support import ROOT, get_cli_error, normalise_whitespace, write_file, write_frames

import recsys_core
from recsys_core.errors import DataError, ModelError
from recsys_core.models.common import truncated_svd
from recsys_core.storage import npz

FIXTURES = ROOT / "tests/fixtures"
PLUGIN = """
import numpy as np

class Constant:
    def fit(self, data):
        self.item_count = data.ratings.shape[1]

    def scores(self, users):
        return np.full((len(users), self.item_count), {score})

    def predict(self, users, items):
        return np.full(len(users), {prediction})
"""


def test_lanczos_raises_if_it_does_not_converge(monkeypatch):
    monkeypatch.setattr(truncated_svd, "_MAX_RESTARTS", 1)
    eigenvalues = np.linspace(0, 1, 2000, dtype=np.float32)[:, None]
    with pytest.raises(ModelError, match="Lanczos did not converge"):
        truncated_svd.compute_leading_eigenpairs(lambda block: eigenvalues * block, 2000, 8, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("score", "prediction", "expected"),
    [
        ("np.nan", "3.0", "not finite numbers"),
        ("np.inf", "3.0", "not finite numbers"),
        ("-np.inf", "3.0", "returned -inf for every item"),
        ("1.0", "np.nan", "Constant.predict returned"),
    ],
)
def test_train_refuses_a_plugin_without_finite_scores(score, prediction, expected):
    write_frames(users=20, items=15, ratings=150)
    write_file("plugin.py", PLUGIN.format(score=score, prediction=prediction))
    assert expected in normalise_whitespace(
        get_cli_error("train --ratings ratings.csv --model plugin.py:Constant --out model.ursim", 5)
    )
    assert not Path("model.ursim").exists()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["svd", "ease", "default"])
def test_a_file_with_a_non_finite_array_does_not_load(name, value):
    header, arrays = npz.load(FIXTURES / f"{name}.ursim")
    float_names = [key for key, array in arrays.items() if array.dtype.kind == "f" and array.size]
    for key in float_names[:: 1 + len(float_names) // 8]:
        corrupt = arrays[key].copy()
        corrupt.flat[-1] = value
        npz.save(Path("model.ursim"), header, arrays | {key: corrupt})
        with pytest.raises(DataError, match="damaged"):
            recsys_core.load("model.ursim")


def test_a_file_with_a_nan_scalar_does_not_load():
    header, arrays = npz.load(FIXTURES / "svd.ursim")
    header["fitted"]["model"]["mean"] = np.nan
    npz.save(Path("model.ursim"), header, arrays)
    assert "its field mean holds NaN or infinity" in normalise_whitespace(
        get_cli_error("recommend model.ursim --user u1", 3)
    )
