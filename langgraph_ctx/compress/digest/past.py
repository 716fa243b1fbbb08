"""The steps that have left a branch's window, as sources. It is derived from the archive, and bounded."""

from collections import Counter
from collections.abc import Iterable

from langgraph_ctx.compress.digest.units import Kind, Source
from langgraph_ctx.window.tokens import CHARACTERS_A_TOKEN

LASTING = frozenset({Kind.BINDING, Kind.SAID})  # kept of a trimmed source, with its heading or its first words
REACH, WINDOWS = 600_000, 2  # the newest so many characters, and windows' worth, are kept in full
MOST_SOURCES = 4_000  # beyond these, only what lasts is kept
MOST_LASTING = 2_000  # beyond these, the first and the latest


class Past:
    def __init__(self, max_tokens: int) -> None:
        self._reach = REACH + WINDOWS * CHARACTERS_A_TOKEN * max_tokens
        self.sources: list[Source] = []  # oldest first
        self.keys: set[str] = set()  # of every message that has been read
        self.forgotten: Counter[str] = Counter()  # calls that are no longer among the sources, by tool
        self.spread: Counter[str] = Counter()  # in how many sources each word stands
        self.holders: Counter[str] = Counter()  # how many results have each name
        self.size = 0  # in characters

    def add(self, sources: Iterable[Source]) -> None:
        for source in sources:
            self.sources.append(source)
            self._count(source, 1)
        self.sources.sort(key=lambda source: source.entry.seq)  # a step that was held leaves after later ones
        reach = self._reach
        for source in reversed(self.sources):
            reach -= source.size
            if reach < 0 and not source.trimmed:
                self._trim(source)
        self._forget_oldest()

    def _trim(self, source: Source) -> None:
        opening = source.units[:1] if source.ends_turn else []
        written = [unit for unit in source.written if unit.kind in LASTING]
        units = [unit for unit in source.units if unit.kind in LASTING or unit in opening]
        if (written, units) != (source.written, source.units):
            self._count(source, -1)
            source.written, source.units, source.trimmed = written, units, True
            self._count(source, 1)

    def _count(self, source: Source, sign: int) -> None:
        self.size += sign * sum(len(unit.text) for unit in source.everything)
        _tally(self.spread, {term for unit in source.everything for term in unit.terms}, sign)
        results = source.units if source.tool else ()
        _tally(self.holders, {name for unit in results for name in unit.names}, sign)

    def _forget_oldest(self) -> None:
        old, recent = self.sources[:-MOST_SOURCES], self.sources[-MOST_SOURCES:]
        lasting = [source for source in old if any(unit.kind in LASTING for unit in source.everything)]
        if len(lasting) > MOST_LASTING:
            lasting = lasting[: MOST_LASTING // 2] + lasting[-MOST_LASTING // 2 :]
        for source in set(old).difference(lasting):
            self._count(source, -1)
            if source.tool:
                self.forgotten[source.tool] += 1
        self.sources = lasting + recent


def _tally(counts: Counter[str], found: set[str], sign: int) -> None:
    if sign > 0:
        counts.update(found)
        return
    for word in found:
        counts[word] -= 1
        if not counts[word]:
            del counts[word]
