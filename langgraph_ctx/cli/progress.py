"""Progress on stderr, so that stdout holds only the result."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from langgraph_ctx.reports.terminal import console

LOG_INTERVAL = 5.0  # seconds between lines, where a bar cannot be redrawn


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Gives the function that counts one more as done."""
    out = console(stderr=True)
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    if out.is_interactive:
        with Progress(*columns, console=out, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total)
            yield lambda: bar.advance(task)
        return
    done, shown = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, shown
        done += 1
        if done == total or time.monotonic() - shown >= LOG_INTERVAL:
            shown = time.monotonic()
            out.print(f"{label}: {done:,} of {total:,}")

    yield advance
