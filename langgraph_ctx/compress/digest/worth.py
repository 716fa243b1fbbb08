"""What each unit is worth to a model that must go on with the work. Little of it depends on any language."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from langgraph_ctx.compress.digest.past import Past
from langgraph_ctx.compress.digest.story import Story
from langgraph_ctx.compress.digest.units import USER, Kind, Source, Unit
from langgraph_ctx.search.words import keywords


class Fading(NamedTuple):
    worth: float
    halved_after: int  # messages


WORTH = {
    Kind.BINDING: Fading(16.0, 400),
    Kind.SAID: Fading(4.0, 50),
    Kind.PASTED: Fading(2.0, 100),
    Kind.REPLY: Fading(3.0, 50),
    Kind.THOUGHT: Fading(1.5, 50),
    Kind.CHANGE: Fading(6.0, 200),
    Kind.FAILURE: Fading(6.0, 50),
    Kind.RUN: Fading(2.0, 30),
    Kind.READ: Fading(0.0, 30),  # it is shown for what it found
    Kind.WRITTEN: Fading(2.0, 50),
    Kind.RECORD: Fading(12.0, 400),
    Kind.OUTPUT: Fading(2.0, 50),
    Kind.LINES: Fading(1.0, 12),
    Kind.PROSE: Fading(1.0, 50),
    Kind.ROUTINE: Fading(0.3, 12),
}
RULE = Fading(12.0, 1_000)  # for words of the user's that read as a standing rule

# Each of these multiplies a unit's worth by up to one more than itself.
FOR_USE = 3.0  # the agent went on to use its names or lines
FOR_REQUEST = 1.0  # it has the words of the request, or of the call that fetched it
FOR_OPENING = 1.0  # a reply opens with its conclusion

LISTED = 0.2  # of a row's worth, where most of a list is never needed
USE_HALVED_AFTER = 20  # messages
HOLDERS_HALVED_AFTER = 1  # other results that have the name, and so may be where the agent took it from
REPEATED = 0.35  # what a word is worth once the window has it
FEW_TOKENS = 8  # keeps a tiny unit from seeming dense
ROWS_HALVED_AFTER = 12  # far down a list, a row is unlikely to be the one

ALWAYS_WEIGHED, FADED_AFTER = 400, 8  # messages, and times `halved_after`
USUAL_DIGEST = 6_000  # tokens. A larger one reaches further back.


def still_weighed(past: Past, limit: int) -> tuple[list[Source], Counter[str]]:
    """The sources that a digest of `limit` tokens is chosen from, and the other calls by tool.

    One is passed over once all its units have faded to a small part of their worth, so that a boundary costs no more
    late in a thread. Changes stay, since what they made untrue must not be shown without them.
    """
    newest = past.sources[-1].entry.position if past.sources else 0
    scale = max(limit / USUAL_DIGEST, 1.0)
    weighed, passed = [], Counter(past.forgotten)
    for source in past.sources:
        age = (newest - source.entry.position) / scale
        is_needed = age <= ALWAYS_WEIGHED or source.changes or source.ends_turn or source.speaker == USER
        if is_needed or any(age <= FADED_AFTER * WORTH[kind].halved_after for kind in source.kinds):
            weighed.append(source)
        elif source.tool:
            passed[source.tool] += 1
    return weighed, passed


class _Rarities(dict[str, float]):
    """1 for a word of one source, and near 0 for one that is in all."""

    def __init__(self, spread: Mapping[str, int], sources: int) -> None:
        self._spread, self._all = spread, max(sources, 1) + 1

    def __missing__(self, word: str) -> float:
        self[word] = 1 - math.log(self._spread.get(word, 1), self._all)
        return self[word]


class Worth:
    def __init__(self, story: Story, past: Past, query: str) -> None:
        self._story, self._holders = story, past.holders
        self.rarity = _Rarities(past.spread, len(past.sources)).__getitem__
        self._asked = frozenset(keywords(query))
        self._last_use: dict[str, int] = {}  # by name or line
        for source in story.sources:
            self._last_use.update(dict.fromkeys(source.used, source.entry.position))

    def of_source(self, source: Source) -> dict[Unit, float]:
        """For each of its units that deserves any room: the worth of what it says, whatever its length."""
        asked = self._asked.union(keywords(source.about))
        in_use = self._use(source.targets, source)
        worths = {}
        for unit in source.everything:
            worth, halved_after = WORTH[unit.kind]
            if not worth or self._story.is_replaced(unit):
                continue
            use = self._use({*unit.names, *unit.lines}.difference(source.targets), source)
            wanted = self._asked if unit.rows else asked  # every row that a search gives has the search's words
            bearing = min(sum(map(self.rarity, wanted.intersection(unit.terms))), 1.0)
            if unit.kind is Kind.ROUTINE and not use and source.heading and source.heading.kind is not Kind.READ:
                continue  # a build's or a test's progress
            if unit.is_rule:
                worth, halved_after = RULE
            worth *= fade(self._story.now - source.entry.position, halved_after)
            worth *= (1 + FOR_USE * min(use + in_use / 2, 1.0)) * (1 + FOR_REQUEST * bearing)
            worths[unit] = worth * _by_place(unit, use)
        return worths

    def density(self, unit: Unit, tokens: int, shown: set[str]) -> float:
        """How much it says for its size, given the words that are `shown` already."""
        repeated = sum(map(self.rarity, shown.intersection(unit.terms)))
        told = sum(map(self.rarity, unit.terms)) - (1 - REPEATED) * repeated
        return (told + REPEATED) / (tokens + FEW_TOKENS)

    def _use(self, found: Iterable[str], source: Source) -> float:
        """From 0 to 1, by the rarest and most recently used."""
        use = 0.0
        for name in self._last_use.keys() & found:
            if (last := self._last_use[name]) > source.entry.position:
                telling = fade(max(self._holders[name] - 1, 0), HOLDERS_HALVED_AFTER)
                use = max(use, fade(self._story.now - last, USE_HALVED_AFTER) * telling)
        return use


def _by_place(unit: Unit, use: float) -> float:
    if unit.kind in (Kind.REPLY, Kind.THOUGHT):
        return 1 + FOR_OPENING * (unit.place == 0)
    if unit.listed:
        return LISTED * max(fade(unit.place, ROWS_HALVED_AFTER), use)
    return 1.0


def fade(age: int, halved_after: int) -> float:
    """Slower than an exponential, so that the old still has an order when there is room for it."""
    return halved_after / (halved_after + age)
