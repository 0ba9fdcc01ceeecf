"""Cooperative cancellation of worker threads. Python delivers Ctrl-C only to the main thread."""

import threading
from concurrent.futures import CancelledError
from contextvars import ContextVar

STOP_EVENT = ContextVar[threading.Event | None]("stop", default=None)  # set by the owner of the worker thread


def check() -> None:
    """Raise `CancelledError` if this thread's work is cancelled. A long `prepare` calls it a few times a second."""
    stop_event = STOP_EVENT.get()
    if stop_event and stop_event.is_set():
        raise CancelledError
