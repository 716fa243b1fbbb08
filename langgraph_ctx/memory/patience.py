"""Keeps a part that hangs or fails from holding up the agent."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")

PAUSE = 30.0  # seconds before a part that failed is tried again


def start(work: Callable[[], T]) -> "Future[T]":
    """On a daemon thread, since a pool's workers would keep the process from exiting."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            # Libraries in Rust panic with an error that is no `Exception`.
            future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    threading.Thread(target=copy_context().run, args=(run,), daemon=True, name="langgraph-ctx").start()
    return future


def result(future: "Future[T]", seconds: float) -> T:
    if not wait([future], max(seconds, 0)).done:
        raise TimeoutError("no answer in time")
    return future.result()


class Pause:
    """After a failure, calls go on without the part for a while, and do not each wait for it."""

    def __init__(self) -> None:
        self._since: float | None = None

    def begin(self) -> None:
        self._since = time.monotonic()

    def end(self) -> None:
        self._since = None

    @property
    def active(self) -> bool:
        return self._since is not None and time.monotonic() - self._since < PAUSE
