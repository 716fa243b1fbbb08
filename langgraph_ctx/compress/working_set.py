"""The names and source lines that the agent is still likely to need, each tied to the step it came from."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from langgraph_ctx.window.messages import printable, strings
from langgraph_ctx.window.words import names

MAX_FACTS = 4_000
MAX_READ = 40_000  # characters of one message; a longer one gives its two ends
MAX_PER_MESSAGE = 400

# What the agent put into a call, it is likelier to need again than what it talked about, or merely saw.
USED, MENTIONED, SEEN = 4.0, 2.0, 1.0
FADE = 12  # steps after which a fact weighs half
CARRY = 0.6  # how much of its weight a fact keeps when it comes up again

_NUMBERING = re.compile(r"^\s*(?:[\w./-]+[:-]\d+[:-]|\d+(?:\t|[:→|-]))")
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

    def worth(self, now: int) -> float:
        return self.weight * FADE / (FADE + now - self.last)


class WorkingSet:
    def __init__(self) -> None:
        self.facts: dict[str, Fact] = {}
        self._place = 0

    def used(self, action: int, arguments: dict[str, Any]) -> None:
        for text in map(_ends, strings(arguments)):
            command, _, body = text.partition("\n")
            for clause in _CLAUSES.split(command):
                for name in names(clause):
                    self._note(name, False, action, USED, label=clause.strip(), used=True)
            self._read(action, body, USED / 2, lines=True)

    def said(self, action: int, text: str) -> None:
        self._read(action, _ends(text), USED, lines=False)

    def mentioned(self, action: int, text: str) -> None:
        """The agent's own prose raises what is known, and stands as the source only of what is not."""
        text = _ends(text)
        for found, is_line in (
            *((name, False) for name in names(text)),
            *((x.strip(), True) for x in text.split("\n")),
        ):
            if fact := self.facts.get(found):
                fact.weight, fact.last = CARRY * fact.worth(action) + MENTIONED, action
            elif not is_line:
                self._note(found, False, action, SEEN)

    def saw(self, action: int, text: str, failed: bool) -> None:
        if (fields := _json_fields(text)) is None:
            self._read(action, _ends(text), SEEN / 2 if failed else SEEN, lines=True)
            return
        for key, value in fields:
            for name in names(value):
                self._note(name, False, action, SEEN, label=key)

    def _read(self, action: int, text: str, weight: float, lines: bool) -> None:
        if lines:
            for raw in text.split("\n")[:MAX_PER_MESSAGE]:
                line = _NUMBERING.sub("", raw, count=1).strip()
                if 20 <= len(line) <= 200:
                    self._note(line, True, action, weight)
        for name in names(text)[:MAX_PER_MESSAGE]:
            self._note(name, False, action, weight)

    def _note(self, text: str, is_line: bool, action: int, weight: float, label: str = "", used: bool = False) -> None:
        self._place += 1
        fact = self.facts.get(text)
        if fact is None:
            self.facts[text] = Fact(text, is_line, action, self._place, weight, action, label, used)
            if len(self.facts) > 2 * MAX_FACTS:
                best = sorted(self.facts.values(), key=lambda f: -f.worth(action))[:MAX_FACTS]
                self.facts = {f.text: f for f in best}
            return
        if fact.last != action or weight > fact.weight:
            fact.weight, fact.last = CARRY * fact.worth(action) + weight, action
        # A name stays with the last call that acted on it, so that a file made and later deleted reads as deleted.
        if used or (not fact.used and fact.action != action):
            fact.action, fact.place, fact.label, fact.used = action, self._place, label, used


def _ends(text: str) -> str:
    return printable(text if len(text) <= MAX_READ else f"{text[: MAX_READ // 2]}\n{text[-MAX_READ // 2 :]}")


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
