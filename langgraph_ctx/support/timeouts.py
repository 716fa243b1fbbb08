"""Keeps a part that hangs or fails from holding up the agent."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")

PAUSE = 30.0  # seconds before a part that failed is tried again


def start(work: Callable[[], T]) -> Future[T]:
    """Runs `work` on a daemon thread, since a pool's workers would keep the process from exiting."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True, name="langgraph-ctx").start()
    return future


def finished(future: Future[T], seconds: float) -> bool:
    """Waits for up to `seconds`. Work that takes longer cannot be stopped, and is left behind."""
    return bool(wait([future], max(seconds, 0)).done)


def result(future: Future[T], seconds: float) -> T:
    """What the work returned. It raises only an `Exception`, so that the caller can survive any failure."""
    if not finished(future, seconds):
        raise TimeoutError("no answer in time")
    error = future.exception()
    if error is not None and not isinstance(error, Exception):  # as when a library in Rust panics
        raise RuntimeError(repr(error)) from error
    return future.result()


def within(seconds: float, work: Callable[[], T]) -> T:
    return result(start(work), seconds)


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
