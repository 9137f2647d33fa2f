"""The style of every plot, and its export as PNG and PDF."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.figure

from recsys_core.io.writers.escaping import replace_control_characters
from recsys_core.reporting.document import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#777777"
COLOURS = ("#000000", BLUE, RED, GREEN, "#CC79A7", "#E69F00", "#56B4E9")
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A user's id may hold dollar signs.
    "text.usetex": False,
}


@contextmanager
def create_canvas(
    inches: tuple[float, float], row_count: int, column_count: int, **layout: Any
) -> Iterator[tuple[Any, Any]]:
    """A canvas and its grid of axes."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # An id in a script that the font lacks.
        canvas = matplotlib.figure.Figure(figsize=inches, layout="constrained")
        yield canvas, canvas.subplots(row_count, column_count, squeeze=False, **layout)


def render_figure(canvas: Any, name: str, title: str, data_label: str, note: str) -> Figure:
    canvas.suptitle(replace_control_characters(f"Data: {data_label}"), fontsize=7, color="#555555", x=0.99, ha="right")
    files = {}
    for file_format in ("png", "pdf"):
        stream = io.BytesIO()
        metadata = {"CreationDate": None} if file_format == "pdf" else None
        canvas.savefig(stream, format=file_format, dpi=200, metadata=metadata)
        canvas.set_layout_engine("none")  # The first export computed the layout; recomputing it doubles the time.
        files[file_format] = stream.getvalue()
    return Figure(name, title, files["pdf"], files["png"], note)
