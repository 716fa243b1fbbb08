"""Searches a user's other threads: the newest turns in this process, and older ones through Chroma's index."""

import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta, tzinfo
from typing import NamedTuple

from langchain_core.documents import Document
from langgraph.store.base import BaseStore

from langgraph_ctx.memory.dates import day_of, favouring_period
from langgraph_ctx.memory.talk_index import TalkIndex
from langgraph_ctx.memory.talk_pages import CONVERSATION, Pages, Place, note_quoted
from langgraph_ctx.memory.talk_turns import Turn, read, turns_on
from langgraph_ctx.memory.thread_search import Hit, as_listed, only_asks
from langgraph_ctx.search.hybrid_index import HybridIndex
from langgraph_ctx.search.sought import Sought
from langgraph_ctx.search.vectors import Vectors
from langgraph_ctx.storage.archive import Archive
from langgraph_ctx.support.cache import Recent
from langgraph_ctx.support.text import checksum

RECENT, RECENT_WITHOUT_CHROMA = 1_000, 10_000  # turns that this process searches itself
OF_A_PERIOD = 300  # turns that are read for a question about a time
MAX_USERS = 16  # whose recent turns are held
BEST, LISTED = 12, 40  # hits of a search, and of a list
ANSWERED, ANSWER = 3, 0.7  # the best few hits bring the turn after them, with this much of their score
RELEVANT, RELEVANT_BY_WORDS = 0.3, 0.2  # among a thousand turns, some are always a little alike in meaning


class Found(NamedTuple):
    turn: Turn
    text: str
    score: float = 1.0
    relevance: float = 1.0


@dataclass
class Held:
    """A user's recent turns. A revision is random, so one store's never passes for another's."""

    days: dict[str, tuple[str, list[Turn]]] = field(default_factory=dict)  # the revision, and its turns without text
    turns: dict[Turn, Turn] = field(default_factory=dict)  # with their text
    index: HybridIndex = field(default_factory=HybridIndex)
    lock: threading.Lock = field(default_factory=threading.Lock)


class Conversations:
    def __init__(self, vectors: Vectors, ttl: timedelta | None) -> None:
        self._vectors, self._ttl = vectors, ttl
        self._held: Recent[str, Held] = Recent(MAX_USERS)

    def release(self, pages: Pages) -> None:
        self._held.pop(pages.speaker)

    def search(self, pages: Pages, thread: str | None, sought: Sought) -> list[Hit]:
        """Best first, for a call in `thread` to show."""
        found = self.find(pages, thread, sought)
        if found and thread:
            note_quoted(pages.store, (one.turn.thread for one in found), by=thread)
        hits = [_hit(one, sought) for one in found]
        return as_listed(hits) if sought.asks_for_everything else favouring_period(hits, sought)

    def find(self, pages: Pages, thread: str | None, sought: Sought) -> list[Found]:
        """None is from `thread` itself."""
        days = pages.days()
        if not days:
            return []
        if sought.asks_for_everything:
            listed = _of_period(pages, thread, sought, days)
            chosen = sorted(listed, key=lambda turn: turn.speaker != "user")[:LISTED]
            found = [Found(turn, turn.passages[0]) for turn in chosen if turn.passages]
        else:
            found = self._ranked(pages, thread, sought, days)
        return self._as_they_stand(pages, found, answered=0 if sought.asks_for_everything else ANSWERED)

    def _ranked(self, pages: Pages, thread: str | None, sought: Sought, days: dict[str, str]) -> list[Found]:
        index, held = TalkIndex(self._vectors, pages), self._held.get(pages.speaker, Held)
        most = RECENT if self._vectors.backends.has_chroma else RECENT_WITHOUT_CHROMA
        with held.lock:
            recent, older_from = _recent(held, pages, days, most)
        recent = [turn for turn in recent if turn.thread != thread]
        cosines = index.cosines_of_recent(sought.subject, _by_text(recent[:RECENT]))
        beyond = _of_period(pages, thread, sought, days) if sought.period else []
        if older_from:
            index.catch_up(older_from)
            older, nearest = index.nearest(sought.subject)
            beyond += [turn for turn in older if turn.thread != thread]
            cosines = nearest | cosines

        turns = _by_text([*recent, *beyond])
        texts = list(turns)
        least = RELEVANT if cosines else RELEVANT_BY_WORDS
        fits = held.index.rank(sought.subject, texts, [cosines.get(text, 0.0) for text in texts], least)
        found = [Found(turns[texts[at]], texts[at], fit.score, fit.relevance) for at, fit in fits.items()]
        # An earlier asking of the same question matches best of all, and must not push out what answers it.
        best = max((one.score for one in found if not only_asks(one.text)), default=math.inf)
        found = [one._replace(score=min(one.score, best)) for one in found]
        return sorted(found, key=lambda one: (not sought.covers(one.turn.time), -one.score))[:BEST]

    def index_all(self, pages: Pages) -> None:
        """At once, and not a search's share at a time."""
        index = TalkIndex(self._vectors, pages)
        recent, older_from = _recent(Held(), pages, pages.days(), RECENT)
        index.index_recent(list(_by_text(recent)))
        if older_from:
            index.catch_up(older_from, work=math.inf)

    def _as_they_stand(self, pages: Pages, found: Sequence[Found], answered: int) -> list[Found]:
        """Read again from the store, since another process may have edited or forgotten what this one holds.

        The best few are `answered` by the turn after them. A bare question that is not tells nothing.
        """
        following = {one.turn.place.next: one for one in reversed(found[:answered])}
        turns = self.turns_at(pages, [*(one.turn.place for one in found), *following])
        standing = [one for one in found if one.turn.place in turns and one.text in turns[one.turn.place].passages]
        shown = {one.turn.place for one in standing}
        for place, asked in following.items():
            answer = turns.get(place)
            is_answer = answer is not None and answer.speaker != asked.turn.speaker and asked in standing
            if answer and is_answer and answer.passages and place not in shown:
                standing.append(Found(answer, answer.passages[0], asked.score * ANSWER, asked.relevance * ANSWER))
        if not answered:
            return standing
        shown = {one.turn.place for one in standing}
        return [one for one in standing if not only_asks(one.text) or one.turn.place.next in shown]

    def turns_at(self, pages: Pages, places: Sequence[Place]) -> dict[Place, Turn]:
        """Those that are this user's, and are neither deleted nor past the time to live."""
        wanted = set(places)
        turns = [turn for turn in turns_on(pages.get(place.page for place in places).values()) if turn.place in wanted]
        expired = set(self._expired(pages.store, {turn.thread for turn in turns}))
        return {turn.place: turn for turn in read(pages.store, [t for t in turns if t.thread not in expired])}

    def _expired(self, store: BaseStore, threads: Iterable[str]) -> Iterator[str]:
        if self._ttl is None:
            return
        for thread in threads:
            use = Archive(store, thread).use()
            if use is None or use.time < time.time() - self._ttl.total_seconds():
                yield thread

    def still_stand(self, pages: Pages, shown: Sequence[str]) -> bool:
        """Whether every one of these hits would still be shown as it was."""
        places = filter(None, (Place.of(name.removeprefix(CONVERSATION).partition("#")[0]) for name in shown))
        turns = self.turns_at(pages, list(places)).values()
        return {_hit_id(turn, text) for turn in turns for text in turn.passages} >= set(shown)


def _recent(held: Held, pages: Pages, days: dict[str, str], most: int) -> tuple[list[Turn], str]:
    """The newest turns, and the newest day that has more than those, if any does."""
    listed: list[Turn] = []
    known, held.days, older_from = held.days, {}, ""
    for day, revision in days.items():
        held_revision, turns = known.get(day, ("", []))
        if held_revision != revision:
            turns = turns_on(pages.of_day(day))
        held.days[day] = revision, turns
        listed += turns
        if len(listed) > most:
            listed, older_from = listed[:most], day
            break
    new = read(pages.store, [turn for turn in listed if turn not in held.turns])
    with_text = held.turns | {turn._replace(speaker="", passages=()): turn for turn in new}
    held.turns = {turn: with_text.get(turn, turn) for turn in listed}
    return list(held.turns.values()), older_from


def _of_period(pages: Pages, thread: str | None, sought: Sought, days: Iterable[str]) -> list[Turn]:
    """The newest first. A page's day is in UTC, and so may be one off."""
    if period := sought.period:
        first, last = f"{period.first - timedelta(1):%y%m%d}", f"{period.last + timedelta(1):%y%m%d}"
        days = [day for day in days if first <= day <= last]
    turns: list[Turn] = []
    for day in days:
        turns += [turn for turn in turns_on(pages.of_day(day)) if turn.thread != thread and sought.covers(turn.time)]
        if len(turns) >= OF_A_PERIOD:
            break
    return read(pages.store, turns[:OF_A_PERIOD])


def _by_text(turns: Sequence[Turn]) -> dict[str, Turn]:
    """Oldest first. What was said twice counts for the newer time."""
    return {text: turn for turn in sorted(turns, key=lambda turn: turn.time) for text in turn.passages}


def as_document(found: Found, zone: tzinfo) -> Document:
    turn = found.turn
    day = day_of(turn.time, zone) if turn.time else None
    return Document(found.text, metadata={"thread": turn.thread, "speaker": turn.speaker, "date": day})


def _hit_id(turn: Turn, text: str) -> str:
    return f"{CONVERSATION}{turn.place.handle}#{checksum(text, 4)}"


def _hit(found: Found, sought: Sought) -> Hit:
    turn = found.turn
    when = f", {day_of(turn.time, sought.zone)}" if turn.time else ""
    source = f"{turn.speaker} (another conversation{when})"
    name = _hit_id(turn, found.text)
    return Hit(name, source, found.text, found.score, found.relevance, time=turn.time or None, elsewhere=turn.place)
