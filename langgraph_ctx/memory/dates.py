"""Search hits and time: which are of the period that was asked about, and how the model is told their dates."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, tzinfo

from langgraph_ctx.memory.thread_search import Hit, best_first
from langgraph_ctx.messages.days import Day, said_at
from langgraph_ctx.search.sought import OTHER_DAYS, Sought


def day_of(moment: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(moment, zone).date().isoformat()


def with_times(hits: Sequence[Hit], days: Sequence[Day]) -> list[Hit]:
    return [replace(hit, time=said_at(days, hit.entry.position)) if hit.entry else hit for hit in hits]


def favouring_period(hits: Sequence[Hit], sought: Sought) -> list[Hit]:
    """Best first. If no hit is of the period, the day may be one that they speak of, and all stay as they are."""
    if any(sought.covers(hit.time) for hit in hits):
        hits = [hit if sought.covers(hit.time) else replace(hit, score=hit.score * OTHER_DAYS) for hit in hits]
    return best_first(hits)


def dated(hits: Sequence[Hit], zone: tzinfo) -> tuple[str, list[Hit]]:
    """A line to stand above the hits, if any has a date, and the hits. The thread's turns mostly share one day."""
    if all(hit.time is None for hit in hits):
        return "", list(hits)
    today = day_of(time.time(), zone)
    days = {hit: day_of(hit.time, zone) if hit.time else "" for hit in hits if hit.entry}
    if set(days.values()) == {today}:
        return f"This conversation's turns are from today, {today}.\n", list(hits)
    labelled = [replace(hit, source=f"{hit.source} ({days[hit]})") if days.get(hit) else hit for hit in hits]
    return f"Today is {today}.\n", labelled
