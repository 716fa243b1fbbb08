"""How the sources of a branch bear on each other: what replaces what, and what would mislead without what."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from langgraph_ctx.compress.digest.units import USER, Kind, Source, Unit
from langgraph_ctx.compress.digest.wording import is_assent, revises

PLAN_OUTLASTS, SHORT_REQUEST = 3, 0.25  # further requests, and how much of one a few words are
LEAST_PLAN = 2  # items of a list
MOST_REVISIONS = 3  # later messages that come with a rule, of each sort
_LIST_ITEM = re.compile(r"^[ \t]{0,8}(?:\d{1,2}[.)、]|[-*•] |#+ )", re.MULTILINE)


class Story:
    def __init__(self, outside: Sequence[Source], staying: Sequence[Source], whole_from: int = 0) -> None:
        """Before the handle `whole_from`, replies may be missing."""
        self.whole_from = whole_from
        self.outside, self.staying = outside, frozenset(staying)
        self.sources = sorted([*outside, *staying], key=lambda source: source.entry.position)
        self.now = self.sources[-1].entry.position if self.sources else 0
        self.newer: dict[Source, Source] = {}  # the latest version of each source that has a later one
        self.last_try: dict[str, Source] = {}  # by call
        self.last_change: dict[str, Source] = {}  # by file or id
        self.endings: dict[Source, Source] = {}  # the reply that ended the turn of each user's message
        self.answers = {  # what the user said to each reply
            offer: answer for offer, answer in pairwise(self.sources) if offer.ends_turn and answer.speaker == USER
        }
        self.said = [unit for source in self.sources if source.speaker == USER for unit in source.units]
        self._follow_back()

    def _follow_back(self) -> None:
        latest: dict[str, Source] = {}
        ending = None
        for source in reversed(self.sources):
            if newer := [latest[subject] for subject in source.versions.of if subject in latest]:
                self.newer[source] = newer[0]
            for subject in source.versions.replaces:
                latest.setdefault(subject, source)
            self.last_try.setdefault(source.versions.call, source)
            if source.changes:
                for target in source.targets:
                    self.last_change.setdefault(target, source)
            if source.ends_turn:
                ending = source
            elif source.speaker == USER and ending:
                self.endings[source] = ending

    def is_replaced(self, unit: Unit) -> bool:
        """A later version says it better. That a change was made or a try failed stays true."""
        if unit.source not in self.newer:
            return False
        return unit is not unit.source.heading or not (unit.source.changes or unit.source.error)

    def is_rewritten(self, source: Source) -> bool:
        return source.versions.rewrites and source in self.newer

    def changed_later(self, source: Source) -> Source | None:
        """The last change to a file or id that the call read."""
        changes = (self.last_change.get(target) for target in source.targets)
        return next((one for one in changes if one and one.entry.position > source.entry.position), None)

    def answered_plan(self) -> Source | None:
        """The latest list to which the user said yes or no, unless they have moved on."""
        since = 0.0
        for offer, answer in reversed(self.answers.items()):
            is_short = is_assent(text_of(answer))
            if is_short and is_list(text_of(offer)):
                return offer if since <= PLAN_OUTLASTS else None
            since += SHORT_REQUEST if is_short else 1
        return None

    def context_of(self, unit: Unit) -> list[Unit]:
        """What must be shown with the unit, since it would mislead without."""
        source = unit.source
        if unit is source.heading:
            later = [
                self.newer.get(source),
                self.last_try[source.versions.call],
                *(self.last_change.get(target) for target in source.targets),
            ]
            wanted = [
                one.heading for one in later if one and one.heading and one.entry.position > source.entry.position
            ]
        elif unit.is_rule:
            wanted = self._revisions(unit)
        elif source in self.answers and is_list(text_of(source)):  # it may be a plan that was refused
            wanted = self.answers[source].units[:1]
        else:
            wanted = []
        return [one for one in (unit.parent, *wanted) if one and one.source not in self.staying]

    def _revisions(self, rule: Unit) -> list[Unit]:
        """The user's later words on the same matter, and the first that take anything back."""
        found: dict[str, list[Unit]] = defaultdict(list)
        terms = set(rule.terms)
        for unit in self.said:
            if unit.source.entry.position <= rule.source.entry.position or unit.kind is not Kind.SAID:
                continue
            shared = len(terms.intersection(unit.terms))
            if revises(unit.text):
                found["related" if shared else "unnamed"].append(unit)
            elif 2 * shared > len(terms):
                found["related"].append(unit)
        return found["related"][-MOST_REVISIONS:] + found["unnamed"][:MOST_REVISIONS]


def text_of(source: Source) -> str:
    return "".join(unit.text for unit in source.units)


def is_list(text: str) -> bool:
    return len(_LIST_ITEM.findall(text)) >= LEAST_PLAN
