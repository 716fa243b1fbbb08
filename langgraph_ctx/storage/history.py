"""A branch's past: the entries that left its channel, and the messages behind them."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import attrgetter, itemgetter

from langchain_core.messages import BaseMessage

from langgraph_ctx.messages.content import calls, role
from langgraph_ctx.messages.entries import Entry, Item
from langgraph_ctx.messages.tags import is_from_us
from langgraph_ctx.storage.archive import Archive
from langgraph_ctx.storage.chain import Chain
from langgraph_ctx.storage.redaction import Redact, redacted_message
from langgraph_ctx.support.batches import batches

_FETCH = 200  # messages in one read


@dataclass(frozen=True)
class History:
    """Every message of one branch, wherever it is now."""

    archive: Archive | None
    chain: Chain
    items: Sequence[Item]
    at_hand: Sequence[Item]  # further messages that need not be read, such as edits that are not archived yet
    our_tools: frozenset[str]
    redact: Redact | None

    def entries(self) -> list[Entry]:
        """In order, but for the channel's own, which stay as the app arranged them."""
        live = [item.entry for item in self.items]
        # A message that the app put in front of older ones takes their place among the evicted.
        places = reversed(list(accumulate((entry.position for entry in reversed(live)), min)))
        evicted = ((entry.position, entry) for entry in self.chain.in_order)
        return [entry for _, entry in heapq.merge(evicted, zip(places, live, strict=True), key=itemgetter(0))]

    def by_key(self) -> dict[str, Entry]:
        return {**self.chain.by_key, **{item.entry.key: item.entry for item in self.items}}

    @cached_property
    def evicted(self) -> list[Entry]:
        """What has left the window, in order."""
        left = [item.entry for item in self.items if item.entry.evicted]
        return sorted([*self.chain.in_order, *left], key=attrgetter("position")) if left else self.chain.in_order

    def find(self, position: int) -> Entry | None:
        evicted = self.chain.in_order
        at = bisect_left(evicted, position, key=attrgetter("position"))
        candidates = [*evicted[at : at + 1], *(item.entry for item in self.items)]
        return next((entry for entry in candidates if entry.position == position), None)

    def load(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, BaseMessage]]:
        """The originals as the archive has them, and so redacted: a secret that is reworded first is not found."""
        for entry, message, is_archived in self._load(entries):
            yield entry, message if is_archived else redacted_message(message, self.redact)

    def as_given(self, entries: Sequence[Entry]) -> list[BaseMessage]:
        """The same, but those that the channel has are not redacted."""
        return [message for _, message, _ in self._load(entries)]

    def _load(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, BaseMessage, bool]]:
        """One that the archive has lost is left out."""
        near = self._near
        for batch in batches(entries, _FETCH):
            far = [entry.key for entry in batch if entry.key not in near]
            found = self.archive.messages(far) if far and self.archive else {}
            for entry in batch:
                if entry.key in found:
                    yield entry, found[entry.key], True
                elif entry.key in near:
                    yield entry, near[entry.key].message, False

    @cached_property
    def _near(self) -> dict[str, Item]:
        return {item.entry.key: item for item in (*self.items, *self.at_hand)}

    def is_ours(self, message: BaseMessage) -> bool:
        """Calls to our tools and their results only repeat what is stored already, as does another agent's digest."""
        if is_from_us(message):
            return True
        if role(message) == "tool":
            return message.name in self.our_tools
        made = calls(message)
        return bool(made) and all(call["name"] in self.our_tools for call in made)
