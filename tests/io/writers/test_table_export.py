"""`TableExport` on a stream: escaping, and the caller's text renderer."""

import io

import numpy as np
import pytest

from recsys_core.data.vocabulary import CategoricalColumn
from recsys_core.errors import SettingsError
from recsys_core.io.writers.export import TableExport

BATCH = {
    "item": CategoricalColumn(np.array([0], np.uint32), ["=1"]),
    "title": CategoricalColumn(np.array([0], np.uint32), ["=cmd()\x1b"]),
}


def write_batch(output_format, **options):
    stream = io.BytesIO()
    with TableExport(stream, output_format, list(BATCH), **options).open() as write:
        write(BATCH)
    return stream.getvalue().decode()


def test_csv_escapes_titles_but_not_ids():
    assert write_batch("csv") == 'item,title\n"=1","\'=cmd() "\n'


def test_aligned_text_uses_the_renderer():
    assert write_batch("table", render_table=lambda records: f"<{records[0]['item']}>") == "<=1>\n"


def test_an_unsafe_id_requires_raw_ids():
    with pytest.raises(SettingsError, match="'=1'") as error:
        TableExport(io.BytesIO(), "csv", ["item"]).check_content([["-5", "=1"]], 2)
    assert error.value.parameters == ["raw_ids"]
    TableExport(io.BytesIO(), "csv", ["item"], raw_ids=True).check_content([["=1"]], 1)
