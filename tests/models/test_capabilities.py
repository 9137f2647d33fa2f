"""A config's declared capabilities are those that follow from its model class."""

import pytest

from recsys_core.errors import SettingsError
from recsys_core.evaluation.paper_methods import is_paper_method
from recsys_core.models.protocols import derive_capabilities
from recsys_core.models.registry import MODELS, build_model_config


@pytest.mark.parametrize("name", MODELS)
def test_declared_capabilities_match_the_model_class(name):
    config = build_model_config({"model": name})
    assert config.capabilities == derive_capabilities(config.load_model_class())


def test_external_results_are_not_trainable(tmp_path):
    path = tmp_path / "predictions.csv"
    path.write_text("user,item,prediction\n")
    source = build_model_config({"external": str(path)})
    assert not source.is_trainable
    with pytest.raises(SettingsError, match=r"predictions\.csv is another tool's result"):
        source.require_trainable()


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"model": "baseline-sui"}, True),
        ({"model": "knn-content-sui"}, True),
        ({"model": "item-knn"}, True),
        ({"model": "user-knn"}, True),
        ({"model": "svdpp"}, True),
        ({"model": "knn-baseline", "similarity": "msd"}, False),
        ({"model": "knn-means"}, False),
        ({"model": "popularity"}, False),
        ({"model": "ease"}, False),
    ],
)
def test_paper_methods(params, expected):
    assert is_paper_method(build_model_config(params)) == expected
