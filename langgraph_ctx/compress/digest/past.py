"""The steps that have left a branch's window, as sources. It is derived from the archive, and bounded."""

from collections import Counter
from collections.abc import Iterable, Sequence

from langgraph_ctx.compress.digest.units import Kind, Source, Unit
from langgraph_ctx.messages.entries import Entry
from langgraph_ctx.messages.tokens import CHARACTERS_A_TOKEN

LASTING = frozenset({Kind.BINDING, Kind.SAID})  # kept of a trimmed source, with its heading or its first words
REACH, WINDOWS = 600_000, 2  # the newest so many characters, and windows' worth, are kept in full
MOST_SOURCES = 4_000  # beyond these, only what lasts is kept
MOST_LASTING = 2_000  # beyond these, the first and the latest


class Past:
    def __init__(self, max_tokens: int) -> None:
        self.reach = REACH + WINDOWS * CHARACTERS_A_TOKEN * max_tokens
        self.sources: list[Source] = []  # oldest first
        self.entries: Sequence[Entry] = ()  # of every message that it stands for, in order
        self.whole_from = 0  # from this handle on, no source is forgotten
        self.forgotten: Counter[str] = Counter()  # calls that are no longer among the sources, by tool
        self.spread: Counter[str] = Counter()  # in how many sources each word stands
        self.holders: Counter[str] = Counter()  # how many results have each name
        self.size = 0  # in characters
        self._in_full: list[Source] = []

    def add(self, sources: Iterable[Source]) -> None:
        """Words are counted last, and so only in what is kept."""
        sources = list(sources)
        new = set(sources)
        # A step that was held leaves after later ones.
        self.sources = sorted([*self.sources, *sources], key=_seq)
        self._in_full = sorted([*self._in_full, *sources], key=_seq)
        self._trim_beyond_reach(new)
        self._forget_oldest(new)
        for source in sources:
            if source in new:
                self._count(source, 1)

    def _trim_beyond_reach(self, uncounted: set[Source]) -> None:
        excess, beyond = sum(source.size for source in self._in_full) - self.reach, 0
        while excess > 0:
            excess -= self._in_full[beyond].size
            beyond += 1
        for source in self._in_full[:beyond]:
            written, units = what_lasts(source)
            if (written, units) == (source.written, source.units):
                continue
            if source not in uncounted:
                self._count(source, -1)
            source.trim(written, units)
            if source not in uncounted:
                self._count(source, 1)
        del self._in_full[:beyond]

    def _forget_oldest(self, uncounted: set[Source]) -> None:
        old, recent = self.sources[:-MOST_SOURCES], self.sources[-MOST_SOURCES:]
        if not old:
            return
        lasting = [source for source in old if lasts(source)]
        if len(lasting) > MOST_LASTING:
            lasting = lasting[: MOST_LASTING // 2] + lasting[-MOST_LASTING // 2 :]
        gone = set(old).difference(lasting)
        for source in old:
            if source in gone and source.tool:
                self.forgotten[source.tool] += 1
        for source in gone - uncounted:
            self._count(source, -1)
        uncounted -= gone
        self._in_full = [source for source in self._in_full if source not in gone]
        self.sources, self.whole_from = lasting + recent, max(self.whole_from, old[-1].entry.position + 1)

    def _count(self, source: Source, sign: int) -> None:
        self.size += sign * source.size
        _tally(self.spread, {term for unit in source.everything for term in unit.terms}, sign)
        results = source.units if source.tool else ()
        _tally(self.holders, {name for unit in results for name in unit.names}, sign)


def what_lasts(source: Source) -> tuple[list[Unit], list[Unit]]:
    """Of what it wrote, and of its other units."""
    opening = source.units[:1] if source.ends_turn else []
    written = [unit for unit in source.written if unit.kind in LASTING]
    return written, [unit for unit in source.units if unit.kind in LASTING or unit in opening]


def lasts(source: Source) -> bool:
    return not LASTING.isdisjoint(source.kinds)


def _seq(source: Source) -> int:
    return source.entry.position


def _tally(counts: Counter[str], found: set[str], sign: int) -> None:
    if sign > 0:
        counts.update(found)
        return
    for word in found:
        if counts[word] > 1:
            counts[word] -= 1
        else:
            counts.pop(word, None)
