"""Terminal output: table width, the best row's marker, omitted columns, messages and progress."""

import io
import re
import sys
from functools import partialmethod

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL_DEMO_FLAGS, normalise_whitespace, run_cli, run_cli_json
from tqdm import tqdm

from recsys_core.reporting.document import TERMINAL_WIDTH, ReportTable
from recsys_core.reporting.renderers import latex
from ursim import console

words = st.text("abcdef", min_size=1, max_size=20)
cells = st.one_of(st.lists(words, max_size=12).map(" ".join), st.floats(0, 9).map("{:.4f}".format))


@given(st.integers(1, 14), st.integers(1, 4), st.data())
def test_any_table_fits_and_keeps_every_word(column_count, row_count, data):
    body = [[f"row{n}", *(data.draw(cells) for _ in range(column_count))] for n in range(row_count)]
    header = ["Name", *(data.draw(words) for _ in range(column_count))]
    text = ReportTable("t", "Title", header, body, ["word " * 60], best_row=(row_count - 1, "Name")).to_text()
    assert max(map(len, text.splitlines())) <= TERMINAL_WIDTH
    assert {word for row in [header, *body] for cell in row for word in cell.split()} <= set(text.split())
    assert re.search(rf"^\* .*row{row_count - 1}", text, re.MULTILINE)


@pytest.mark.parametrize(
    "command",
    [
        "compare",
        "compare --models baseline,knn-content-sui,svd,ease --top-n 10 --repeats 2",
        "tune --model svd --epochs 1,2",
    ],
)
def test_the_output_fits_and_ends_with_the_conclusion(command):
    result = run_cli(f"{command} {SMALL_DEMO_FLAGS}")
    assert max(map(len, (result.stdout + run_cli("results").stdout).splitlines())) <= TERMINAL_WIDTH
    assert re.search(r"has the best|Best: ", result.stdout.split("\n\n")[-1])
    assert re.fullmatch(r"The report is results/\S+/report.html", result.stderr.splitlines()[-1])


def test_the_best_row_is_marked_unless_the_rows_were_tested_differently():
    command = f"knn {SMALL_DEMO_FLAGS} --k 1,30,2"
    best = min(run_cli_json(command), key=lambda row: row["rmse"])
    (best_line,) = re.findall(r"^\* kNN.*", run_cli(command).stdout, re.MULTILINE)
    assert f"{best['rmse']:.4f}" in best_line
    text = run_cli(f"{command} --test-size 0.2,0.5").stdout
    assert "*" not in text
    assert "none is marked as the best" in text


def test_a_column_that_the_terminal_leaves_out_is_named_and_stays_in_files():
    header = ["Model", *(f"Metric{n}" for n in range(12))]
    table = ReportTable(
        "t", "T", header, [["m", *["0.12345"] * 12]], optional_columns=[[name] for name in header[:0:-1]]
    )
    assert re.search(r"Left out to fit.*Metric11\.", normalise_whitespace(table.to_text()))
    assert all(
        name in text for name in header for text in (table.to_markdown(), table.to_csv(), latex.render_table(table))
    )


def test_many_settings_share_a_column_so_that_a_row_keeps_its_metric():
    names = [f"a_long_setting_{n}" for n in range(8)]
    text = ReportTable(
        "t", "T", ["Model", *names, "RMSE"], [["m", "-", *"1234567", "0.9"]], setting_columns=names
    ).to_text()
    assert re.search(r"^m +a_long_setting_1=1 .* 0.9$", text, re.MULTILINE)
    assert "a_long_setting_7=7" in text


@pytest.mark.parametrize(("is_terminal", "line_count"), [(True, 2), (False, 1)])
def test_a_long_note_wraps_on_a_terminal_and_stays_one_line_in_a_log(is_terminal, line_count, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    note = " ".join(["a well-known note"] * 10)
    console.print_message(note)
    printed = capsys.readouterr().err
    assert (normalise_whitespace(printed), len(printed.splitlines())) == (note, line_count)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_never_decreases_or_exceeds_the_total(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(console, "_LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(console, "_BAR_DELAY_SECONDS", 0)
    monkeypatch.setattr(tqdm, "__init__", partialmethod(tqdm.__init__, mininterval=0, miniters=0))
    with console.show_progress("downloading", 10) as advance:
        for steps in (4, -4, 2, 4, 9, -15):  # A download that restarts, overshoots and is reset.
            advance(steps)
    percentages = [int(text) for text in re.findall(r"(\d+)%", stream.getvalue())]
    assert percentages == sorted(percentages)
    assert set(percentages) - {0} == {40, 60, 100}
