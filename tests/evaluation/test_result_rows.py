"""Result rows know which of their columns are settings."""

import json

from recsys_core.evaluation.results import ResultRow

COLUMNS = {"model": "svd", "factors": 8, "seed": 0, "data": "demo", "status": "ok", "rmse": 0.9}


def test_setting_names_do_not_depend_on_the_order_of_stored_columns():
    row = ResultRow(COLUMNS, ["factors", "seed"]) | {"mae": 0.7}
    loaded = ResultRow.from_stored(json.loads(json.dumps(row.to_stored(), sort_keys=True)))
    assert (loaded, loaded.setting_names) == (COLUMNS | {"mae": 0.7}, ("factors", "seed"))


def test_rows_of_earlier_versions_have_their_settings_before_the_data():
    assert ResultRow.from_stored({"run": "20260101-compare", **COLUMNS}).setting_names == ("factors", "seed")
