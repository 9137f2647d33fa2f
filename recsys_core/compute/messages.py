"""Notes, warnings and progress. The library never prints: messages go to `logging`, progress to a listener."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

from recsys_core.compute.context import set_context_variable
from recsys_core.errors import render_message

# Advances a progress bar by a number of steps.
ProgressCallback = Callable[[int], object]
# Opens a progress bar, from its label and its total number of steps.
type ProgressListener = Callable[[str, int], AbstractContextManager[ProgressCallback]]


class Message(NamedTuple):
    text: str
    is_warning: bool = False


logger = logging.getLogger("ursim")
_progress_listener: ProgressListener | None = None
_capture_buffers: list[list[Message]] = []
_warning_handler: ContextVar[Callable[[str], None] | None] = ContextVar("warning_handler", default=None)


def log_info(message: str) -> None:
    emit_message(Message(message))


def log_warning(message: str) -> None:
    """Reports that input was dropped or ignored. A Python caller also gets it as an `UrsimWarning`."""
    emit_message(Message(message, is_warning=True))


def emit_message(message: Message) -> None:
    if _capture_buffers:
        _capture_buffers[-1].append(message)
        return
    text = render_message(message.text)
    logger.info(text)
    if message.is_warning and (handler := _warning_handler.get()):
        handler(text)


def handle_warnings(handler: Callable[[str], None]) -> AbstractContextManager[None]:
    """Inside the block, `handler` is called with the text of each warning."""
    return set_context_variable(_warning_handler, handler)


@contextmanager
def capture_messages() -> Iterator[list[Message]]:
    """Buffers messages, so that a cached stage can store them and replay them with `emit_message`."""
    _capture_buffers.append([])
    try:
        yield _capture_buffers[-1]
    finally:
        _capture_buffers.pop()


def set_progress_listener(listener: ProgressListener | None) -> None:
    global _progress_listener
    _progress_listener = listener


def track_progress(label: str, total: int) -> AbstractContextManager[ProgressCallback]:
    return _progress_listener(label, total) if _progress_listener and label else nullcontext(lambda steps: None)
