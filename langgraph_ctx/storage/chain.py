"""The list of what has left a branch's channel. It is stored as segments, each of which names the one before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from langgraph.store.base import PutOp

from langgraph_ctx.messages.entries import Entry
from langgraph_ctx.storage.archive import Archive

# Segments can only be read one after another, so a run of small ones is stored again as one.
MOST_SMALL, SMALL = 32, 2_000  # segments, and entries in one


class Link(NamedTuple):
    key: str
    entries: Sequence[Entry]


@dataclass(frozen=True)
class Chain:
    entries: Mapping[str, Entry] = field(default_factory=dict)  # by id_hash
    links: tuple[Link, ...] = ()  # the segments, oldest first
    missing: str = ""  # the segment before those, which the store does not have

    @property
    def is_stored(self) -> bool:
        """False if no segment lists the entries as they now are."""
        return bool(self.links) or not self.entries

    @property
    def last_position(self) -> int:
        return self.in_order[-1].position if self.entries else 0

    def without(self, gone: Sequence[Entry]) -> "Chain":
        names = {entry.id_hash for entry in gone}
        return Chain({name: entry for name, entry in self.entries.items() if name not in names}) if gone else self

    def amended(self, versions: Sequence[Entry]) -> "Chain":
        return Chain({**self.entries, **{entry.id_hash: entry for entry in versions}}) if versions else self

    @property
    def head(self) -> str:
        return self.links[-1].key if self.links else ""

    @cached_property
    def by_key(self) -> dict[str, Entry]:
        return {entry.key: entry for entry in self.entries.values()}

    @cached_property
    def in_order(self) -> list[Entry]:
        return sorted(self.entries.values(), key=attrgetter("position"))


def read_chain(archive: Archive, head: str, known: Chain) -> Chain:
    """The chain that ends at `head`, as far as the store has it. Only the segments after a `known` chain are read."""
    newer: list[Link] = []
    at = head
    while at and at != known.head and (segment := archive.segment(at)):
        newer.append(Link(at, segment.entries))
        at = segment.parent
    base = known if at and at == known.head else Chain(missing=at)
    if not newer:
        return base
    added = {entry.id_hash: entry for link in reversed(newer) for entry in link.entries}
    return Chain({**base.entries, **added}, (*base.links, *reversed(newer)), base.missing)


def extended(archive: Archive, chain: Chain, entries: Sequence[Entry]) -> tuple[Chain, list[PutOp]]:
    """The chain with these entries, and the write that stores it. One that was changed gets a head of its own."""
    kept = len(chain.links)
    while kept and len(chain.links[kept - 1].entries) < SMALL:
        kept -= 1
    if len(chain.links) - kept < MOST_SMALL:
        kept = len(chain.links)
    earlier = chain.links[:kept]
    again = [entry for link in chain.links[kept:] for entry in link.entries] if chain.links else chain.entries.values()
    listed = [*again, *entries]
    op = archive.segment_op(earlier[-1].key if earlier else "", listed)
    return Chain({**chain.entries, **{entry.id_hash: entry for entry in entries}}, (*earlier, Link(op.key, listed))), [
        op
    ]
