"""The command group and its one error boundary."""

import atexit
import errno
import gc
import os
import signal
import sys
from typing import Any, NoReturn

import click

from recsys_core.errors import ResourceError, UrsimError
from recsys_core.storage.files import discard_temporary_files
from ursim import console
from ursim.commands import data, experiments, maintenance, serving, studies

_REMEDY_BY_ERRNO = {
    errno.ENOSPC: "Free some space (`ursim cache --clear` may help), or choose another --data-dir or --results-dir.",
    errno.EFBIG: "Choose another --data-dir or --results-dir.",
    errno.EDQUOT: "Free some space (`ursim cache --clear` may help).",
    errno.EACCES: "Check its permissions, or choose another --data-dir or --results-dir.",
    errno.EROFS: "Choose another --data-dir or --results-dir.",
}


class _ErrorHandlingGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with console.attach_console():
            try:
                return super().invoke(ctx)
            except UrsimError as error:
                _exit_with_error(error)
            except MemoryError:
                _exit_with_error(ResourceError("The machine ran out of memory. Set --memory to what is really free."))
            except BrokenPipeError:
                raise
            except OSError as error:
                prefix = f"{error.filename}: " if error.filename else ""
                remedy = _REMEDY_BY_ERRNO.get(error.errno or 0, "")
                _exit_with_error(ResourceError(f"{prefix}{error.strerror or error}. {remedy}".strip()))

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _exit_with_error(error: UrsimError) -> NoReturn:
    for line in error.pop_traceback_lines():
        console.print_message(line)
    console.print_message(f"Error: {error}")
    raise click.exceptions.Exit(error.exit_code)


@click.group(
    cls=_ErrorHandlingGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="ursim")
def main() -> None:
    """Reproduce recommender papers, test their claims, and run their models on your data.

    Use compare to score models, train to save one, and recommend to make lists with it. Each command has a --help.

    \b
    Example:
      ursim preprocess --dataset demo && ursim compare
    """


for _module in (data, experiments, studies, serving, maintenance):
    for _command in _module.COMMANDS:
        main.add_command(_command)


def _exit_on_signal(signal_number: int, frame: object) -> None:
    # Every file is written atomically, so the process can exit without unwinding or waiting for a running kernel.
    discard_temporary_files()
    os.write(2, b"\nStopped. Finished stages are kept; run the command again to go on.\n")
    os._exit(128 + signal_number)


def run() -> None:
    signal.signal(signal.SIGINT, _exit_on_signal)
    signal.signal(signal.SIGTERM, _exit_on_signal)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # Skips the final garbage collection.
    main(prog_name="ursim")
