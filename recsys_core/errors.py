"""Errors that a user can act on, and message formatting. Each error gives the location, the value and a remedy."""

import difflib
import json
import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

# Formats a parameter's name and value in a front end's syntax. The value is None if the message has none.
type ParameterFormatter = Callable[[str, Any], str]

# Unicode reserves these noncharacters for a program's internal use.
_REFERENCE = re.compile("\ufdd0([^\ufdd1]*)\ufdd1")


def format_flag(name: str, value: Any = None) -> str:
    """`--top-n`, or `--top-n 10`. A switch has no value, and is `--no-name` if it is False.

    A dotted name is an entry of a mapping option: `set.damping` is `--set damping`.
    """
    option, dot, key = name.partition(".")
    if dot:
        return f"--{option} {key}" if value is None else f"--{option} {key}={value}"
    flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    return flag if value is None or isinstance(value, bool) else f"{flag} {value}"


parameter_formatter: ContextVar[ParameterFormatter] = ContextVar("parameter_formatter", default=format_flag)


def cite(name: str, value: str | float | bool | None = None) -> str:
    """A reference to a parameter, to embed in an error, warning or note. Each front end renders it in its syntax.

    `cite("top_n", 10)` is shown as `--top-n 10` by the command, and as `top_n=10` in Python.
    """
    return f"\ufdd0{json.dumps([name, value])}\ufdd1"


def render_message(template: str) -> str:
    """`template` with each reference from `cite` rendered for the current front end."""
    return _REFERENCE.sub(lambda match: parameter_formatter.get()(*json.loads(match[1])), template)


class UrsimError(Exception):
    """Its argument is a message template, which may hold references from `cite`."""

    exit_code = 1
    # If a plug-in raised the error: the traceback of its frames.
    user_traceback = ""
    # Set where the message may quote the data, such as a user id. Results store this text instead.
    redacted_message: str | None = None

    def __init__(self, template: str) -> None:
        super().__init__(template)
        # The names of the parameters that the message refers to.
        self.parameters: list[str] = [json.loads(reference)[0] for reference in _REFERENCE.findall(template)]

    @property
    def template(self) -> str:
        """The unrendered message, for embedding in another one."""
        return str(self.args[0])

    def __str__(self) -> str:
        return render_message(self.template)

    def get_storable_message(self) -> str:
        return render_message(self.redacted_message or self.template)

    def pop_traceback_lines(self) -> list[str]:
        """Returns the lines of `user_traceback` and clears it, so that it is shown once."""
        lines, self.user_traceback = self.user_traceback.splitlines(), ""
        return lines


class SettingsError(UrsimError):
    """A flag or config value is wrong."""

    exit_code = 2


class DataError(UrsimError):
    """An input file cannot be used as it is."""

    exit_code = 3


class EmptyTableError(DataError):
    """A table is empty, which a caller may be able to allow."""


class ResourceError(UrsimError):
    """Memory, disk space, the network or a cluster is insufficient or unavailable."""

    exit_code = 4


class ModelError(UrsimError):
    """A model cannot be fitted on this data with these settings."""

    exit_code = 5


class DivergedError(ModelError):
    """The fit diverged."""


class PluginError(ModelError):
    """A plug-in raised an exception or returned an invalid value."""


class NotApplicableError(ModelError):
    """The model does not support the data or task, as when features are missing. An experiment skips such a run."""


class UrsimWarning(UserWarning):
    """Input was dropped or ignored, or some runs of an experiment gave no result."""


def suggest_name(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the valid name closest to `word`."""
    names = {name.lower(): name for name in choices}
    matches = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0)
    return f"The nearest valid name is '{names[matches[0]]}'." if matches else ""


def quote_value(text: object, max_length: int = 60) -> str:
    """`text` in quotes, truncated to `max_length` characters."""
    text = str(text)
    return repr(text if len(text) <= max_length else text[:max_length] + "...")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_truncated_list(names: Iterable[object], max_count: int = 8) -> str:
    """The first `max_count` names and the number of remaining ones."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + rest


def quote_values(values: Iterable[object], max_count: int = 8) -> str:
    """The first `max_count` of `values`, quoted, and a count of the rest."""
    return format_truncated_list(map(quote_value, values), max_count)
