"""Prints results to standard output, and messages and progress to standard error."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from threading import Lock
from typing import TYPE_CHECKING, Any

import click

from recsys_core.compute import messages

if TYPE_CHECKING:
    from recsys_core.reporting.document import ReportTable

_LOG_INTERVAL_SECONDS = 10
_BAR_DELAY_SECONDS = 0.7
_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar:30}| {elapsed}<{remaining}"


def print_message(message: str) -> None:
    """Prints to standard error: wrapped and above any progress bar on a terminal, else as one searchable line."""
    from recsys_core.io.writers.escaping import replace_control_characters
    from recsys_core.reporting.document import wrap_paragraph

    try:
        if sys.stderr.isatty():
            from tqdm import tqdm

            tqdm.write(wrap_paragraph(message), file=sys.stderr)
        else:
            click.echo(replace_control_characters(message), err=True)
    except BrokenPipeError:  # The reader of standard error has exited. The work continues without messages.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def show_progress(label: str, total: int) -> Iterator[messages.ProgressCallback]:
    """Shows a tqdm bar on a terminal, and else a line every `_LOG_INTERVAL_SECONDS`.

    The display never decreases: after a negative step, as when a download restarts, it waits for the count to recover.
    """
    bar, lock = None, Lock()  # Worker threads share the callback.
    count, max_count, last_log_time = 0, 0, time.monotonic()
    if sys.stderr.isatty():
        from tqdm import tqdm

        # With smoothing=0 the remaining time comes from the mean rate, so uneven steps do not make it jump.
        bar = tqdm(total=total, desc=label, leave=False, bar_format=_BAR_FORMAT, delay=_BAR_DELAY_SECONDS, smoothing=0)

    def advance(steps: int) -> None:
        nonlocal count, max_count, last_log_time
        with lock:
            count += steps
            max_count = min(max(max_count, count), total)
            if bar is not None:
                bar.update(max_count - bar.n)
            elif time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
                last_log_time = time.monotonic()
                print_message(f"{label}: {max_count / total:.0%}")

    with nullcontext() if bar is None else bar:
        yield advance


@contextmanager
def attach_console() -> Iterator[None]:
    """Routes the library's log messages and progress to standard error inside the block."""
    handler = _ConsoleHandler()
    messages.logger.addHandler(handler)
    messages.logger.setLevel(logging.INFO)
    messages.logger.propagate = False
    messages.set_progress_listener(show_progress)
    try:
        yield
    finally:
        messages.logger.removeHandler(handler)
        messages.logger.propagate = True
        messages.set_progress_listener(None)


def print_result(
    output_format: str, text: str, records: list[dict[str, Any]], id_columns: tuple[str, ...] = ()
) -> None:
    """Prints `text` if `output_format` is "table", else `records` as CSV or JSON. CSV does not escape `id_columns`."""
    from recsys_core.reporting.document import format_csv, format_json

    if output_format == "table":
        sys.stdout.write(text + "\n")
    else:
        sys.stdout.write(format_csv(records, id_columns) if output_format == "csv" else format_json(records))
    sys.stdout.flush()


def print_table(output_format: str, *tables: ReportTable) -> None:
    """Prints `tables` as text, or their records as one CSV or JSON table."""
    records = [record for table in tables for record in table.records]
    print_result(output_format, "\n\n".join(table.to_text() for table in tables), records)
