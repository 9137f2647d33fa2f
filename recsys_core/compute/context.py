"""Setting a context variable for the duration of a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


@contextmanager
def set_context_variable[Value](variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Restores by value: a generator may be closed in another context, where `reset(token)` would raise."""
    previous_value = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(previous_value)
