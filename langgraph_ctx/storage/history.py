"""A branch's past: the entries that left its channel, and the messages behind them."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage

from langgraph_ctx.storage.archive import Archive, MissingSegment
from langgraph_ctx.window.ledger import Entry, Item
from langgraph_ctx.window.messages import calls, role

_FETCH = 200  # messages in one read


@dataclass(frozen=True)
class Chain:
    """The entries of a segment and its ancestors, by ident."""

    head: str = ""
    entries: Mapping[str, Entry] = field(default_factory=dict)
    segments: frozenset[str] = frozenset()

    def extended(self, head: str, entries: Iterable[Entry] = ()) -> "Chain":
        added = {entry.ident: entry for entry in entries}
        return Chain(head, {**self.entries, **added}, self.segments | {head})


def read_chain(archive: Archive | None, head: str, known: Chain) -> Chain:
    """The chain that ends at `head`. Only the segments after a `known` chain are read."""
    if head == known.head:
        return known
    if archive is None:
        raise MissingSegment("this thread's history is in a store, and none is configured now")
    newer: dict[str, list[Entry]] = {}
    at = head
    while at and at != known.head:
        parent, newer[at] = archive.segment(at)
        at = parent
    base = known if at else Chain()
    added = {entry.ident: entry for entries in reversed(newer.values()) for entry in entries}
    return Chain(head, {**base.entries, **added}, base.segments.union(newer))


@dataclass(frozen=True)
class History:
    """Every message of one branch, wherever it is now."""

    archive: Archive | None
    chain: Chain
    items: Sequence[Item]
    amended: Sequence[Item]  # edits that may not be archived yet
    our_tools: frozenset[str]

    def entries(self) -> list[Entry]:
        sealed = sorted(self.chain.entries.values(), key=lambda entry: entry.seq)
        return list(heapq.merge(sealed, (item.entry for item in self.items), key=lambda entry: entry.seq))

    def load(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, BaseMessage]]:
        """The originals. One that the archive has lost is left out, unless the channel has a shrunk copy."""
        near = {item.entry.key: item for item in (*self.items, *self.amended)}
        for start in range(0, len(entries), _FETCH):
            batch = entries[start : start + _FETCH]
            far = [entry.key for entry in batch if entry.key not in near or near[entry.key].shrunk]
            found = self.archive.messages(far) if far and self.archive else {}
            for entry in batch:
                if entry.key in found:
                    yield entry, found[entry.key]
                elif entry.key in near:
                    yield entry, near[entry.key].message

    def is_ours(self, message: BaseMessage) -> bool:
        """Calls to our tools and their results only repeat what is stored already."""
        if role(message) == "tool":
            return message.name in self.our_tools
        made = calls(message)
        return bool(made) and all(call["name"] in self.our_tools for call in made)
