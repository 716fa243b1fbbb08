"""Judges whether a request shows an identifier or a copied line together with what gives it meaning.

A name in a bare list is present, yet a model cannot tell what it stands for. So each place where the history has it
gives a context: the values of its JSON record, the words around it, or the lines beside it. One context must be shown.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage

from langgraph_ctx.window.messages import body_of, calls, role, strings

AROUND_NAME = 40  # characters of its line, on each side
OF_NEIGHBOUR = 80  # characters: a long neighbour is recognised by its opening
LAYOUT = 200  # characters that keys, punctuation and line numbers may put between the parts of a context
SMALL_OBJECT = 6  # keys: a nested object up to this size, such as an address, is part of the record that holds it
# What `cat -n`, `grep -n` and file viewers put before a line.
_LINE_NUMBER = re.compile(r"\s*(?:[\w./-]+[-:])?\d+[-:|\t→]")

Record = dict[str, Any]


def visible(messages: Iterable[BaseMessage]) -> str:
    return "\n".join(text for m in messages for text in (body_of(m), *strings([call["args"] for call in calls(m)])))


def single_spaced(text: str) -> str:
    return " ".join(text.split())


@dataclass(frozen=True)
class Context:
    """A text, and those that must stand near it. Their order and layout are free."""

    anchor: str
    beside: tuple[str, ...] = ()

    def is_in(self, request: str) -> bool:
        anchor, beside = single_spaced(self.anchor), list(map(single_spaced, self.beside))
        distance = LAYOUT + len(anchor) + sum(map(len, beside))
        at = request.find(anchor)
        while at >= 0:
            nearby = request[max(at - distance, 0) : at + len(anchor) + distance]
            if all(text in nearby for text in beside):
                return True
            at = request.find(anchor, at + 1)
        return False


class Source:
    """A message of the history, read once for all the calls that come after it."""

    def __init__(self, message: BaseMessage) -> None:
        self.text = visible([message])
        self.is_result = role(message) == "tool"
        self.said = "" if self.is_result else body_of(message)

    @cached_property
    def document(self) -> Any:
        """What a tool result spells as JSON, or None."""
        try:
            return json.loads(self.text) if self.is_result else None
        except (ValueError, RecursionError):
            return None

    @cached_property
    def lines(self) -> list[str]:
        return [line for line in map(_unnumbered, self.text.splitlines()) if line]


def is_usable(needed: Iterable[str], history: list[Source], request: str) -> bool:
    """Whether `request` shows each needed identifier or line in one of the contexts that `history` gives it."""
    request = single_spaced(request)
    return all(any(context.is_in(request) for context in _contexts(text, history)) for text in needed)


def _contexts(needed: str, history: list[Source]) -> list[Context]:
    in_records: list[Context] = []
    in_speech: list[Context] = []
    elsewhere: list[Context] = []
    for source in history:
        if needed not in source.text:
            continue
        if source.document is not None:
            if records := [Context(needed, _values(record)) for record in _records_of(needed, source.document)]:
                in_records += [*records, Context(source.text)]  # long keys can keep a record's values far apart
            elsewhere.append(Context(needed))  # for a value with no record, as in a list of ids
        elif " " in needed:
            elsewhere += _between_neighbours(needed, source.lines)
        else:
            for context in _within_lines(needed, source.lines):
                (in_speech if context.anchor in source.said else elsewhere).append(context)
    # Where an id has a record, a call that merely passed it on does not say what it is. A sentence about it does.
    if in_records:
        return in_records + in_speech
    return in_speech + elsewhere or [Context(needed)]


def _records_of(name: str, document: Any) -> Iterator[Record]:
    """The objects that have `name` as a value, or as the key under which they stand."""
    pending = [document]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += node.values()
            if name in _scalars(node):
                yield node
            if isinstance(filed := node.get(name), dict):
                yield filed


def _values(record: Record) -> tuple[str, ...]:
    parts = [value for value in record.values() if isinstance(value, dict) and len(value) <= SMALL_OBJECT]
    # 12.0 may be shown as 12.
    return tuple(text.removesuffix(".0") for part in (record, *parts) for text in _scalars(part))


def _scalars(record: Record) -> list[str]:
    """Strings and numbers. True, false and null have no one spelling to look for."""
    return [str(value) for value in record.values() if type(value) in (str, int, float)]


def _within_lines(name: str, lines: list[str]) -> Iterator[Context]:
    for line in lines:
        before, found, after = line.partition(name)
        if found:
            yield Context(before[-AROUND_NAME:] + name + after[:AROUND_NAME])


def _between_neighbours(copied: str, lines: list[str]) -> Iterator[Context]:
    for at, line in enumerate(lines):
        if copied in line:
            neighbours = [*lines[max(at - 1, 0) : at], *lines[at + 1 : at + 2]]
            yield Context(copied, tuple(neighbour[:OF_NEIGHBOUR] for neighbour in neighbours))


def _unnumbered(line: str) -> str:
    if number := _LINE_NUMBER.match(line):
        line = line[number.end() :]
    return line.strip()
