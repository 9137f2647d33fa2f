"""Matrix Market files, whose rows and columns are numbered from 1."""

import io
import re

import scipy.io
import scipy.sparse

from recsys_core.errors import DataError
from recsys_core.io.files import ByteBuffer
from recsys_core.io.formats.frames import convert_dense_matrix, convert_sparse_matrix
from recsys_core.io.options import ReadOptions
from recsys_core.io.table import Table, check_table_size

_NAN_VALUE = re.compile(rb"(?:nan|NaN)(?<=\s...)(?=[ \t]*\r?\n)")


def read_matrix_market_table(label: str, content: ByteBuffer, options: ReadOptions) -> Table:
    # SciPy reads "4,5" as 4 and crashes on trailing text, so it receives only numbers, in terminated lines.
    text = bytes(content) + b"\n"
    try:
        _, _, entry_count, _, field, _ = scipy.io.mminfo(io.BytesIO(text))
        non_numeric = re.compile(rb"[^-+\d\s]" if field == "integer" else rb"[^-+.eE\d\s]")
        body_offset = next(re.finditer(rb"(?m)^[ \t]*\d", text)).start()
        # NaN is a missing value. Its replacement has the same length, which preserves the offsets.
        if match := non_numeric.search(_NAN_VALUE.sub(b"000", text) if field == "real" else text, body_offset):
            line_number = text.count(b"\n", 0, match.start()) + 1
            raise DataError(f"{label}, line {line_number:,}: expected a row, a column and a value of type {field}.")
        check_table_size(label, entry_count, 3, options, len(text))
        matrix = scipy.io.mmread(io.BytesIO(text), spmatrix=False)
    except (ValueError, OverflowError, StopIteration) as error:
        raise DataError(f"{label} is not a valid Matrix Market file ({error}).") from None
    convert = convert_sparse_matrix if scipy.sparse.issparse(matrix) else convert_dense_matrix
    return convert(label, matrix, first_id=1)
