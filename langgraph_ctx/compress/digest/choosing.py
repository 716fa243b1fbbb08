"""Picks the units of a digest: what binds the work, the user's words, the changes, then the best of the rest."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from langgraph_ctx.compress.digest.story import Story, text_of
from langgraph_ctx.compress.digest.units import USER, Kind, Source, Unit
from langgraph_ctx.compress.digest.worth import Worth, fade
from langgraph_ctx.messages.tokens import Count
from langgraph_ctx.search.words import keywords, names

# Of what is left by then. Beyond these shares they compete with the rest.
BINDING_SHARE, USER_SHARE, CHANGES_SHARE = 0.5, 0.7, 0.4
MOST_ALIKE = 3  # of the user's messages with the same text
SATED_AFTER = 200  # tokens of one message, after which more of it is worth half
MOST_MISSES = 50  # units in a row that do not fit

# Tokens that the layout adds
LABEL, PER_UNIT = 5, 2

_RAMBLING = frozenset({Kind.THOUGHT, Kind.REPLY, Kind.WRITTEN, Kind.OUTPUT, Kind.PROSE, Kind.ROUTINE})
_ALWAYS_NEW = frozenset({Kind.BINDING, Kind.SAID, Kind.CHANGE, Kind.RUN})  # to say or do a thing twice is news


class _Group(NamedTuple):
    """A unit with all that it needs and that no earlier group has."""

    units: list[Unit]
    cost: int


class Choice:
    """Units are taken best first, in groups, so that any opening part of them makes a true digest."""

    def __init__(self, story: Story, count: Count, shown: str, limit: int) -> None:
        self._groups: list[_Group] = []
        self.left = limit
        self._story, self._count = story, count
        self._chosen: set[Unit] = set()
        self._sources: set[Source] = set()
        self._headers: set[str] = set()
        self._taken: Counter[Source] = Counter()  # tokens
        self._shown, self._lines = shown, set(_lines(shown))
        self._terms = {*keywords(shown), *names(shown)}

    def take_in_order(self, units: Iterable[Unit], share: float = 1.0) -> None:
        floor = self.left - int(self.left * share)
        for unit in units:
            self._take(unit, floor)

    def take_best(self, judge: Worth, worths: dict[Unit, float], share: float = 1.0) -> None:
        """A unit loses worth as others say the same, so it is weighed again before it is taken."""
        floor, misses = self.left - int(self.left * share), 0
        heap = [(-self._value(judge, unit, worth), -at, unit) for at, (unit, worth) in enumerate(worths.items())]
        heapq.heapify(heap)
        while heap and misses < MOST_MISSES:
            _, order, unit = heapq.heappop(heap)
            if unit in self._chosen or self.is_shown(unit):
                continue
            value = self._value(judge, unit, worths[unit])
            if heap and value < -heap[0][0]:
                heapq.heappush(heap, (-value, order, unit))
            else:
                misses = 0 if self._take(unit, floor) else misses + 1

    def written(self, write: Callable[[set[Unit]], str], limit: int) -> tuple[str, set[Unit]]:
        """The text and its units. Sizes are estimates until they are laid out, so the last groups may have to go."""
        groups = list(self._groups)
        while True:
            chosen = {unit for group in groups for unit in group.units}
            text = write(chosen)
            over = self._count(text) - limit
            if over <= 0:
                return text, chosen
            if not groups:
                return "", set()
            while groups and over > 0:
                over -= groups.pop().cost

    def _value(self, judge: Worth, unit: Unit, worth: float) -> float:
        value = worth * judge.density(unit, self._tokens(unit), self._terms)
        return value * fade(self._taken[unit.source], SATED_AFTER) if unit.kind in _RAMBLING else value

    def is_shown(self, unit: Unit) -> bool:
        if unit.kind in _ALWAYS_NEW or unit.rows or not unit.lines:
            return False
        if unit.source.tool and unit.source.units == [unit]:  # the same answer for another subject is news too
            return unit.source.about in self._shown and unit.stands_in(self._shown)
        return self._lines.issuperset(_lines(unit.text))

    def _take(self, unit: Unit, floor: int) -> bool:
        group = self._with_context(unit)
        sources = {one.source for one in group} - self._sources
        headers = {one.rows.header for one in group if one.rows} - self._headers
        cost = sum(self._tokens(one) + PER_UNIT for one in group) + LABEL * len(sources)
        cost += sum(map(self._count, headers))
        if not group or self.left - cost < floor:
            return False
        self.left -= cost
        self._groups.append(_Group(group, cost))
        self._chosen.update(group)
        self._sources |= sources
        self._headers |= headers
        for one in group:
            self._taken[one.source] += self._tokens(one)
            self._lines.update(_lines(one.text))
            self._terms.update(one.terms)
        return True

    def _with_context(self, unit: Unit) -> list[Unit]:
        group: dict[Unit, None] = {}
        waiting = [unit]
        while waiting:
            one = waiting.pop()
            if one not in self._chosen and one not in group:
                group[one] = None
                waiting += self._story.context_of(one)
        return list(group)

    def _tokens(self, unit: Unit) -> int:
        if unit.tokens is None:
            label = unit.rows.label if unit.rows else ""
            unit.tokens = self._count(label + unit.text) + unit.text.count("\n")  # each line is indented
        return unit.tokens


def _lines(text: str) -> Iterable[str]:
    return filter(None, map(str.strip, text.splitlines()))


def choose(story: Story, worth: Worth, count: Count, shown: str, limit: int) -> Choice:
    """`shown` is the text that stays in the window."""
    worths: dict[Unit, float] = {}
    for source in story.outside:
        worths.update(worth.of_source(source))
    for unit in _said_too_often(story):
        worths.pop(unit, None)
    choice = Choice(story, count, shown, limit)
    choice.take_in_order(_binding(story, worths), BINDING_SHARE)
    choice.take_best(worth, {unit: value for unit, value in worths.items() if unit.kind is Kind.SAID}, USER_SHARE)
    choice.take_in_order(_changes(story), CHANGES_SHARE)
    choice.take_best(worth, worths)
    return choice


def _binding(story: Story, candidates: Collection[Unit]) -> list[Unit]:
    """The latest request, how the first one ended, the approved plan, and then the newest of what binds."""
    requests = [source for source in story.sources if source.speaker == USER]
    units = [unit for source in requests[-1:] for unit in source.units if unit.kind is Kind.SAID]
    ending = story.endings.get(requests[0]) if len(requests) > 1 else None
    if ending and requests[0].entry.position >= story.whole_from and not _only_asks_back(story, requests[0], ending):
        units += ending.units[:1]
    if plan := story.answered_plan():
        units += plan.units
    units += [unit for source in reversed(story.outside) for unit in source.everything if unit.kind is Kind.BINDING]
    return [unit for unit in units if unit in candidates]


def _only_asks_back(story: Story, request: Source, reply: Source) -> bool:
    at = story.sources.index(request)
    return story.sources[at + 1] is reply and text_of(reply).endswith(("?", "？"))


def _changes(story: Story) -> Iterable[Unit]:
    """Newest first. A file that was written again needs only its last writing."""
    for source in reversed(story.outside):
        if source.changes and source.heading and not story.is_rewritten(source):
            yield source.heading


def _said_too_often(story: Story) -> Iterable[Unit]:
    times: Counter[str] = Counter()
    for unit in reversed(story.said):
        times[unit.text] += 1
        if times[unit.text] > MOST_ALIKE:
            yield unit
