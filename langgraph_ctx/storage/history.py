"""A branch's past: the entries that left its channel, and the messages behind them."""

import heapq
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage

from langgraph_ctx.search.passages import Passages
from langgraph_ctx.storage.archive import Archive, MissingSegment
from langgraph_ctx.support.cache import Recent
from langgraph_ctx.window.ledger import Entry, Item

MAX_THREADS = 256
MAX_INDEXED = 12_000_000  # characters, over all cached threads
_FETCH = 200


@dataclass
class Chain:
    """The entries of a segment and its ancestors, by ident. Never changed once it is shared."""

    head: str = ""
    entries: dict[str, Entry] = field(default_factory=dict)
    segments: frozenset[str] = frozenset()


class ThreadCache:
    """What this process has worked out about a thread. Losing it costs only time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.chain = Chain()
        self.checked = 0.0  # when the store last confirmed that it has the chain
        self.passages = Passages()
        self.folded: set[str] = set()  # keys of the messages in `outline`
        self.outline: Any = None
        self.compressed = ("", "")  # the last text from a strategy, under a hash of its input

    def chain_to(self, head: str, archive: Archive | None) -> Chain:
        if not head:
            return Chain()
        if archive is None:
            raise MissingSegment("this thread's history is in a store, and none is configured now")
        known = self.chain
        if known.head != head:
            newer: dict[str, list[Entry]] = {}
            at = head
            while at and at != known.head:
                parent, newer[at] = archive.segment(at)
                at = parent
            base = known if at else Chain()
            added = {entry.ident: entry for entries in reversed(newer.values()) for entry in entries}
            self.chain = known = Chain(head, {**base.entries, **added}, base.segments.union(newer))
        return known


class ThreadCaches:
    def __init__(self) -> None:
        self._caches: Recent[tuple[str, str], ThreadCache] = Recent(MAX_INDEXED, _weight)

    def get(self, thread: str, scope: str) -> ThreadCache:
        self._caches.reweigh((thread, scope))
        return self._caches.get((thread, scope), ThreadCache)

    def drop(self, thread: str) -> None:
        for key in self._caches.keys():  # noqa: SIM118
            if key[0] == thread:
                self._caches.pop(key)


def _weight(cache: ThreadCache) -> int:
    return max(cache.passages.size, MAX_INDEXED // MAX_THREADS)


@dataclass
class History:
    """Every message of one branch, wherever it is now."""

    archive: Archive | None
    chain: Chain
    items: Sequence[Item]
    amended: Mapping[str, Item] = field(default_factory=dict)  # by key: edits that are not archived yet

    def entries(self) -> list[Entry]:
        sealed = sorted(self.chain.entries.values(), key=lambda entry: entry.seq)
        return list(heapq.merge(sealed, (item.entry for item in self.items), key=lambda entry: entry.seq))

    def load(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, BaseMessage]]:
        """The originals. One that the archive has lost is left out, unless the channel has a shrunk copy."""
        near = {**{item.entry.key: item for item in self.items}, **self.amended}
        for start in range(0, len(entries), _FETCH):
            batch = entries[start : start + _FETCH]
            far = [entry.key for entry in batch if entry.key not in near or near[entry.key].shrunk]
            found = self.archive.messages(far) if far and self.archive else {}
            for entry in batch:
                if entry.key in found:
                    yield entry, found[entry.key]
                elif entry.key in near:
                    yield entry, near[entry.key].message
