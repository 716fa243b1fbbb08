"""What the model's `ctx_recall` tool does in a graph: open a handle, or search all that can be recalled."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langgraph_ctx.adapters import guest_state
from langgraph_ctx.adapters.location import open_graphs_thread
from langgraph_ctx.adapters.run import Run
from langgraph_ctx.memory.dates import day_of, with_times
from langgraph_ctx.memory.recall_pages import open_page, openable, search_rest, show_hits
from langgraph_ctx.memory.talk_pages import Place
from langgraph_ctx.memory.thread_search import Hit, best_first, search_whole
from langgraph_ctx.messages.days import said_at
from langgraph_ctx.messages.entries import Entry, Handle, Item, identify_all
from langgraph_ctx.nodes.recall import search_own, sought_in
from langgraph_ctx.storage.archive import HANDLES
from langgraph_ctx.storage.chain import Chain, read_chain
from langgraph_ctx.storage.history import History
from langgraph_ctx.thread.models import Ledger, Loss
from langgraph_ctx.thread.site import KEY_DIGITS, LONG_DIGITS, LONG_HANDLE, long_handle
from langgraph_ctx.thread.thread import Thread

_KEY = re.compile(r"[0-9a-f]{16}")
_SHORT = re.compile(rf"m?(\d{{1,{LONG_DIGITS - 1}}})")


def recall(run: Run, call: Mapping[str, Any], handle: str, query: str, page: int) -> Any:
    if not handle and not query.strip():
        return "Give a handle, such as m12, or a query."
    with run.services.warnings.surviving("ctx_recall failed", "The model is told so, and goes on."):
        thread = open_graphs_thread(run.services, run.config)
        with thread.guard():
            asked = _asked(run, thread, call, query, page)
            answer = asked.open(handle) if handle else asked.search()
            if answer is not None:
                return answer
        if thread.unreachable:
            return "The archive cannot be reached now."
        return "There is no message with that handle in this conversation. Copy a handle as shown, or search by query."
    return "That could not be read. Try another handle or other words."


def _asked(run: Run, thread: Thread, call: Mapping[str, Any], query: str, page: int) -> "_Asked":
    """Where the graph has no state of ours, the conversation is that of the model which made the call."""
    state = None if thread.state.windows else guest_state.callers_state(thread, call)
    if state is None:
        return _Asked(run, thread, thread.branch.ledger, thread.history(thread.branch), query, page)
    thread.site, thread.state = replace(thread.site, owns_channel=False), state
    ledger = next(iter(state.ledgers.values()))
    return _Asked(run, thread, ledger, _history_of(thread, ledger), query, page)


@dataclass(frozen=True)
class _Asked:
    run: Run
    thread: Thread
    ledger: Ledger
    own: History
    query: str
    page: int

    def search(self) -> str:
        thread, knowledge, sought = self.thread, self.thread.services.knowledge, sought_in(self.thread, self.query)
        similarity = knowledge.thread_similarity(thread.site) if thread.has_archive else None
        hits = search_own(thread, self.own, self.ledger, sought, similarity, bulk=True)
        hits += with_times(search_rest(self.own, thread.cache.passages, self.query), self.ledger.days)
        hits += knowledge.hits(thread.site, sought)
        return self._shown(best_first(hits), thread.site.handle)

    def open(self, handle: str) -> Any:
        """None if the handle names nothing."""
        found = self._find(handle)
        if found is None:
            return _lost(self.ledger.loss, handle)
        history, entry, said = found
        if not self.query.strip():
            return open_page(history, entry, handle, self.page, self._room, self.thread.count, self._unless_today(said))
        if openable(history, entry) is None:
            return None
        return self._shown(search_whole(history, [entry], self.query), lambda _: handle)

    def _find(self, handle: str) -> tuple[History, Entry, float | None] | None:
        """With the time at which it was said."""
        thread, place = self.thread, Place.of(plain(handle))
        if place is None:
            found = self._in_thread(plain(handle))
            if found is None:
                return None
            history, entry = found
            return history, entry, said_at(self.ledger.days, entry.position) if history is self.own else None
        turn = thread.services.knowledge.past_turn(thread.site, place)
        if turn is None or thread.archive is None:
            return None
        other = replace(thread.archive, thread=turn.thread)
        history = History(other, Chain(), (), (), thread.settings.our_tools, thread.redact)
        return history, Entry("", turn.key, 0), turn.time or None

    def _in_thread(self, handle: str) -> tuple[History, Entry] | None:
        """Whichever agent of the thread the handle was made for. The short ones are those of the outermost graph."""
        if _KEY.fullmatch(handle):
            return self.own, self.own.by_key().get(handle, Entry("", handle, 0))
        if short := _SHORT.fullmatch(handle):
            root = None if self.thread.site.owns_channel else self.run.root_ledger()
            history = _history_of(self.thread, root) if root else self.own
            entry = history.find(int(short[1]))
        else:
            history, entry = self.own, self._by_long_handle(handle) if LONG_HANDLE.fullmatch(handle) else None
        return (history, entry) if entry else None

    def _by_long_handle(self, handle: str) -> Entry | None:
        alike = [entry for entry in self.own.entries() if long_handle(entry)[-KEY_DIGITS:] == handle[-KEY_DIGITS:]]
        archive = self.thread.archive
        if archive is None or handle in map(long_handle, alike):
            return max(alike, key=lambda entry: long_handle(entry) == handle, default=None)
        key = archive.get(HANDLES, [handle]).get(handle)
        return Entry("", key, 0) if key else None

    def _unless_today(self, said: float | None) -> str:
        zone = self.thread.settings.retrieval.zone
        if said is None or day_of(said, zone) == day_of(time.time(), zone):
            return ""
        return day_of(said, zone)

    def _shown(self, hits: Sequence[Hit], handle: Handle) -> str:
        zone = self.thread.settings.retrieval.zone
        return show_hits(hits, self.query, self.page, self._room, self.thread.count, handle, zone)

    @property
    def _room(self) -> int:
        rooms = [window.room for window in self.thread.state.windows.values() if window.room]
        return min(rooms, default=self.thread.settings.max_tokens // 2)


def _lost(loss: Loss | None, handle: str) -> str | None:
    number = plain(handle).removeprefix("m")
    if loss and number.isdecimal() and len(number) <= len(str(loss.upto)) and int(number) <= loss.upto:
        return f"Messages up to m{loss.upto} were lost with their store. Only what the digest says of them is known."
    return None


def plain(handle: str) -> str:
    """Without what a model may put around it."""
    return handle.strip().strip("\"'`[]#").lower()


def _history_of(thread: Thread, ledger: Ledger) -> History:
    """Of another node's branch: from the graph's own messages where those have its entries, or else the archive."""
    evicted = read_chain(thread.archive, ledger.head, Chain()).entries if thread.archive else {}
    chain = Chain({**evicted, **{entry.id_hash: entry for entry in ledger.live}})
    at_hand = [Item(Entry(*one[:2], 0), message, one.wire) for message, one in identify_all(thread.messages).values()]
    return History(thread.archive, chain, (), at_hand, thread.settings.our_tools, thread.redact)
