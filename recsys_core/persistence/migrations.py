"""Migrations from each model file format to the next. Each mutates the header's description and the arrays.

The strings are stored keys, which may differ from the fields' Python names.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from recsys_core.storage.npz import Arrays

Description = dict[str, Any]


def _iter_records(description: Any) -> Iterator[Description]:
    if isinstance(description, dict):
        yield description
        for value in list(description.values()):
            yield from _iter_records(value)


def _migrate_to_format_2(trained: Description, arrays: Arrays) -> None:
    """Format 2 stores the rating unit, which format 1 derived from the bounds of the scale."""
    scale = trained["scale"]
    span = scale["high"] - scale["low"]
    scale["star"] = 1.0 if 3 <= span <= 5 else span / 4


def _migrate_to_format_3(trained: Description, arrays: Arrays) -> None:
    """Format 3 stores the capabilities, may hold plug-ins, and renames `starts` and `taste`."""
    metadata, model = json.loads(trained["about"]), trained["model"]
    capabilities = ["predict", "rank", "explain", "serve_new_users"]
    capabilities += ["give_intervals"] if metadata["model"] == "bayes" else []
    capabilities += ["give_factors"] if metadata["model"] in ("bayes", "svd", "svdpp") else []
    trained["abilities"], trained["is_plain"] = " ".join(capabilities), False
    if metadata["model"] == "user-knn":
        model["similarity_settings"] = {"norm": model.pop("norm"), "shrinkage": model.pop("shrinkage")}
    for record in _iter_records(trained):
        if "starts" in record:
            record["indptr"] = record.pop("starts")
        if "user_step_omega" in record:  # Format 2 always folded in user biases with the ALS update.
            record.update(sgd_epochs=0, sgd_rate=0.0, sgd_regularisation=0.0)
        if "taste" in record:
            profiles = record["profiles"] = record.pop("taste")
            if profiles:
                profiles["function"] = None


def _migrate_to_format_4(trained: Description, arrays: Arrays) -> None:
    """Format 4 stores the popularity weight, and may hold events, timestamps, labels and a ranking model."""
    trained["histories"] = dict.fromkeys(("times", "events", "event_times", "traits"))
    trained["histories"]["ratings"] = trained.pop("ratings")
    trained.update(popularity_weight=0.3, labels=None, list_model=None)
    if "listed_by" in trained["model"]:
        trained["model"]["recipe"] = None
    if json.loads(trained["about"])["model"] == "bayes":
        trained["model"] = _migrate_bayes_to_format_4(trained["model"], trained["histories"], arrays)


def _migrate_bayes_to_format_4(model: Description, histories: Description, arrays: Arrays) -> Description:
    """In format 3, bayes was one record, with one kind of residual neighbour and a fixed gain and damping."""
    arrays["tie_dampings"], arrays["tie_gains"] = np.array([[0.06, 1, 1, 1], [1.3, 0, 0, 0]], np.float32)
    neighbours = dict.fromkeys(("by_audience", "by_content", "item_content"))
    neighbours |= {"by_residuals": model["ties"], "dampings": "tie_dampings", "gains": "tie_gains"}
    regressors = {"item_directions": model["item_directions"], "centre": model["centre"], "traits": None}
    return {
        "low_rank": model | {"histories": histories, "regressors": regressors},
        "last_step": {"ties": neighbours, "sittings": None, "steps": None},
    }


def _migrate_to_format_5(trained: Description, arrays: Arrays) -> None:
    """Format 5 stores the rating levels, which format 4 derived from the scale's bounds, and the biases of s_ui."""
    trained["scale"]["estimated_levels"] = None
    for record in _iter_records(trained):
        if "profiles" in record and "omega" in record:
            record["s_ui_biases"] = None


def _migrate_to_format_6(trained: Description, arrays: Arrays) -> None:
    """Format 6 may hold event logs or no histories. Its times are in seconds, where format 5 kept numbers as given."""
    for record in _iter_records(trained):
        if "event_times" in record:
            record.update(log=None, auxiliary_log=None, row_numbers=None)
        if "least_cosines" in record:
            record["similarity"] = {"weighting": "none", "is_normalised": True, "shrinkage": 0.0, "is_centred": False}
        if "unobserved_weight" in record:
            record["scales_regularisation"] = True
        if "yardstick" in record and "members" in record:
            record["repeats"] = None
    trained.update(label_columns=None, history_summary=None)
    trained["about"] = json.dumps(json.loads(trained["about"]) | {"read_options": {"time_unit": "s"}})


MIGRATIONS: list[Callable[[Description, Arrays], None]] = [
    _migrate_to_format_2,
    _migrate_to_format_3,
    _migrate_to_format_4,
    _migrate_to_format_5,
    _migrate_to_format_6,
]
