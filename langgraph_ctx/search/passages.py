"""A thread's messages cut into passages and indexed by words."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from langchain_core.messages import BaseMessage, ToolMessage

from langgraph_ctx.messages.content import calls, readable, role
from langgraph_ctx.search.word_index import Match, WordIndex
from langgraph_ctx.support.text import printable, two_ends

PASSAGE = 800  # characters
MAX_BULK = 1_500_000  # characters of tool traffic kept indexed; `ctx_recall` reads older traffic from the archive
MAX_PROSE = 4_000_000
MAX_MESSAGE = 200_000  # a longer message is indexed by its two ends


@dataclass(frozen=True, slots=True)
class Passage:
    key: str  # of its message
    speaker: str
    text: str
    prose: bool  # said by the user or to them, as opposed to tool traffic


def split(text: str, size: int = PASSAGE) -> Iterator[str]:
    """Pieces that join to the text, cut at a line's or a word's end where there is one."""
    start = 0
    while start < len(text):
        end = start + size
        if end < len(text):
            cuts = (text.rfind(mark, start + size // 2, end) + len(mark) for mark in ("\n", ". ", " "))
            end = next((cut for cut in cuts if cut > start + size // 2), end)
        yield text[start:end]
        start = end


def speaker(message: BaseMessage) -> str:
    return f"output of {message.name or 'a tool'}" if isinstance(message, ToolMessage) else role(message)


class Said(NamedTuple):
    """The text of a message, as it is indexed."""

    key: str
    speaker: str
    text: str
    prose: bool
    is_cut: bool = False


def said_in(key: str, message: BaseMessage) -> Said | None:
    if role(message) == "system":
        return None
    text = readable(message)
    is_cut = len(text) > MAX_MESSAGE
    prose = role(message) != "tool" and not calls(message) and not is_cut
    return Said(key, speaker(message), printable(two_ends(text, MAX_MESSAGE)), prose, is_cut)


class Passages:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.rows: dict[int, Passage] = {}
        self.known: set[str] = set()
        self.partial: set[str] = set()  # keys of messages that are not indexed whole
        self._sizes = {True: 0, False: 0}
        self._next = 0
        self._index: WordIndex | None = None
        self._waiting: set[int] = set()  # rows that no search has needed yet

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    @property
    def prose(self) -> int:
        return self._sizes[True]

    def add(self, messages: Iterable[Said], keys: Iterable[str]) -> None:
        """`keys` are of all the messages that were looked at, also those that gave nothing."""
        for said in messages:
            if said.is_cut:
                self.partial.add(said.key)
            for piece in split(said.text):
                self.rows[self._next] = Passage(said.key, said.speaker, piece, said.prose)
                self._sizes[said.prose] += len(piece)
                self._waiting.add(self._next)
                self._next += 1
        self.known.update(keys)
        for kind, most in ((True, MAX_PROSE), (False, MAX_BULK)):
            if self._sizes[kind] > most:
                shed = set(self._shed(kind, most * 9 // 10))
                if self._index:
                    self._index.remove(shed - self._waiting)
                self._waiting -= shed

    def _shed(self, prose: bool, target: int) -> Iterator[int]:
        for row, passage in list(self.rows.items()):
            if passage.prose == prose and self._sizes[prose] > target:
                self._sizes[prose] -= len(passage.text)
                self.partial.add(passage.key)
                del self.rows[row]
                yield row

    def search(self, query: str, bulk: bool = True) -> dict[int, Match]:
        """Tool traffic is most of the text, so it is indexed only once a search asks for it."""
        self._index = self._index or WordIndex()
        due = sorted(row for row in self._waiting if bulk or self.rows[row].prose)
        self._index.add((row, self.rows[row].text) for row in due)
        self._waiting.difference_update(due)
        return self._index.search(query)
