"""The names and source lines that the agent is still likely to need, each tied to the step it came from."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from langgraph_ctx.search.words import names
from langgraph_ctx.support.text import printable, two_ends
from langgraph_ctx.window.messages import strings

MAX_FACTS = 4_000
MAX_READ = 40_000  # characters of one message; a longer one gives its two ends
MAX_PER_MESSAGE = 400
MAX_ALIKE = 6

# What the agent put into a call, it is likelier to need again than what it talked about, or merely saw.
USED, MENTIONED, SEEN = 4.0, 2.0, 1.0
# Steps after which a fact weighs half. A line is copied soon or never; an id may be needed at the very end.
LINE_FADE, NAME_FADE = 6, 80
LINE_WORTH = 4.0
HABIT = 2  # a line that the agent has written before fades more slowly: scripts get written again
CARRY = 0.6  # how much of its weight a fact keeps when it comes up again

_NUMBERING = re.compile(r"^\s*(?!\d{4}-\d\d-|\d\d:\d\d:)(?:[\w./-]{1,200}[:-]\d+[:-]|\d+(?:\t|[:→|-]))")
_ID = re.compile(r"[A-Za-z][_-]?\d{2}|\d[A-Z]|[A-Z]\d|^\d{4}-\d\d-\d\d$|\w/\w.*\.\w")
_NUMERIC = re.compile(r"[\d.:]*[.:][\d.:]*|\d+-\d+|\d{4}-\d\d-\d\dT.*")
_FENCED = re.compile(r"```[^\n]*\n(.*?)(?:```|$)", re.DOTALL)
_VARYING = re.compile(r"[a-f]{0,8}\d[\da-f]*")
_CLAUSES = re.compile(r"&&|\|\||[;\n]")


@dataclass(slots=True)
class Fact:
    text: str
    is_line: bool
    action: int  # where it is shown
    place: int  # its position within that action
    weight: float
    last: int  # the last action that it came up in
    label: str = ""  # its key in a JSON result, or the clause of the command that used it
    used: bool = False
    _kind: float | None = None
    times: int = 0  # how often the agent has written it

    def worth(self, now: int) -> float:
        fade = LINE_FADE * (1 + HABIT * min(self.times, 3)) if self.is_line else NAME_FADE
        return self.weight * fade / (fade + now - self.last)

    def priority(self, now: int) -> float:
        """Worth for its size. An id, with letters and digits, is harder to do without than a word or a time of day."""
        if self._kind is None:
            self._kind = (
                LINE_WORTH
                if self.is_line
                else 0.0
                if _NUMERIC.fullmatch(self.text)
                else 1.0 + bool(_ID.search(self.text))
            )
        # A bare number or time counts once the agent has taken it up.
        kind = self._kind or (0.5 if self.weight > 2 * SEEN + 1 else 0.0 if ":" in self.text else 0.2)
        return kind * self.worth(now) / (len(self.text) + 24)


class WorkingSet:
    def __init__(self) -> None:
        self.facts: dict[str, Fact] = {}
        self._place = 0
        self._line_shapes: Counter[str] = Counter()

    def used(self, action: int, arguments: dict[str, Any]) -> None:
        for text in map(_ends, strings(arguments)):
            command, _, body = text.partition("\n")
            for clause in _CLAUSES.split(command):
                for name in names(clause):
                    self._note(name, False, action, USED, label=clause.strip(), used=True)
            self._read(action, body, USED / 2, lines=True)
            for line in set(_lines(body)) & self.facts.keys():
                self.facts[line].times += 1

    def said(self, action: int, text: str) -> None:
        self._read(action, _ends(text), USED, lines=False)

    def mentioned(self, action: int, text: str) -> None:
        """The agent's own prose raises what is known, and stands as the source only of what is not."""
        text = _ends(text)
        code = [line for block in _FENCED.findall(text) for line in _lines(block)]
        for found, is_line in (*((name, False) for name in names(text)), *((line, True) for line in code)):
            if fact := self.facts.get(found):
                fact.weight, fact.last = CARRY * fact.worth(action) + MENTIONED, action
            else:
                self._note(found, is_line, action, MENTIONED if is_line else SEEN)

    def saw(self, action: int, text: str, failed: bool, earlier: int) -> None:
        """`earlier` counts the calls of the same tool so far: its first record is worth more than its tenth."""
        weight = SEEN * (1 + 2 / (1 + earlier))
        if (fields := _json_fields(text)) is None:
            self._read(action, _ends(text), SEEN / 2 if failed else SEEN, lines=True)
            return
        rows: Counter[str] = Counter()
        for key, value in fields:
            for name in names(value):
                rows[key] += 1  # far down a long list, a value is unlikely to be the one
                self._note(name, False, action, weight / (1 + rows[key] / 10), label=key)

    def _read(self, action: int, text: str, weight: float, lines: bool) -> None:
        # Many values of one shape, such as a log's request ids, are a listing: no one of them is likely to be needed.
        shapes: Counter[str] = Counter()
        for line in _lines(text) if lines else ():
            shape = _VARYING.sub("0", line)
            if line not in self.facts and shape != line:
                self._line_shapes[shape] += 1
            if line in self.facts or self._line_shapes[shape] <= MAX_ALIKE // 2:
                self._note(line, True, action, weight)
            else:
                text = text.replace(line, "", 1)
        for name in names(text)[:MAX_PER_MESSAGE]:
            shapes[shape := _VARYING.sub("0", name)] += 1
            if shapes[shape] <= MAX_ALIKE:
                self._note(name, False, action, weight / shapes[shape] ** 0.5)

    def _note(self, text: str, is_line: bool, action: int, weight: float, label: str = "", used: bool = False) -> None:
        self._place += 1
        fact = self.facts.get(text)
        if fact is None:
            self.facts[text] = Fact(text, is_line, action, self._place, weight, action, label, used)
            if len(self.facts) > 2 * MAX_FACTS:
                best = sorted(self.facts.values(), key=lambda f: -f.worth(action))[:MAX_FACTS]
                self.facts = {f.text: f for f in best}
                self._line_shapes.clear()
            return
        if fact.last != action or weight > fact.weight:
            fact.weight, fact.last = CARRY * fact.worth(action) + weight, action
        # A name stays with the last call that acted on it, so that a file made and later deleted reads as deleted.
        if used or (not fact.used and fact.action != action):
            fact.action, fact.place, fact.label, fact.used = action, self._place, label, used


def _lines(text: str) -> list[str]:
    lines = (_NUMBERING.sub("", raw, count=1).strip() for raw in text.split("\n", MAX_PER_MESSAGE)[:MAX_PER_MESSAGE])
    return [line for line in lines if 24 <= len(line) <= 240]


def _ends(text: str) -> str:
    return printable(two_ends(text, MAX_READ))


def _json_fields(text: str) -> list[tuple[str, str]] | None:
    if len(text) > 10 * MAX_READ or text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        return list(_leaves("", json.loads(text)))[: 4 * MAX_PER_MESSAGE]
    except (ValueError, RecursionError):
        return None


def _leaves(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            if isinstance(inner, dict) and any(map(str.isdigit, name)):  # rows keyed by their ids
                yield key, printable(name)
            yield from _leaves(printable(name[:40]), inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(key, inner)
    elif isinstance(value, str) or (isinstance(value, int) and key.lower().endswith("id")):
        yield key, _ends(str(value))
