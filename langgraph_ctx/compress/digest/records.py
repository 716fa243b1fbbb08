"""Cuts a JSON document into records, each with all its values, and writes those without JSON's punctuation."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from langgraph_ctx.compress.digest.pieces import cut_output
from langgraph_ctx.compress.digest.units import Kind, Rows, Source, Unit
from langgraph_ctx.messages.content import text_or_json, to_json
from langgraph_ctx.support.batches import batches
from langgraph_ctx.support.text import printable

LONGEST_VALUE = 200  # characters: a longer string is cut as text, and a longer list into several units
SMALL_OBJECT = 8  # fields: a flat object of up to this many is part of the record that holds it
ROWS_TOGETHER = 4  # a short list within a record, such as the legs of a trip, stays in one unit
LONG_LIST = 8  # rows, beyond which even a list within a record reads as the result of a search
MOST_FIELDS = 24  # in one unit
DEEPEST = 12

_BARE = re.compile(r"[^\s\"=;(){}\[\]]+")


def record_units(document: Any, source: Source, kind: Kind, label: str = "") -> list[Unit]:
    return list(_Cutter(source, kind).cut(document, label, source.heading, depth=0))


def value_text(value: Any, keyed: bool = True) -> str:
    """A string is quoted only where it could be misread, and is never escaped."""
    if isinstance(value, dict):
        return f"({_fields_text(value, keyed)})"
    if isinstance(value, list):
        return f"[{' '.join(map(value_text, value))}]"
    if not isinstance(value, str):
        return to_json(value)
    return printable(value if _BARE.fullmatch(value) else f'"{value}"')


def is_simple(value: Any) -> bool:
    """Whether it can stand as one value in a row."""
    if isinstance(value, dict):
        return len(value) <= SMALL_OBJECT and all(map(_is_scalar, value.values()))
    if isinstance(value, list):
        return all(map(_is_scalar, value)) and sum(len(str(item)) + 1 for item in value) <= LONGEST_VALUE
    return _is_scalar(value)


def _is_scalar(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= LONGEST_VALUE and len(value.splitlines()) <= 1 and "\n" not in value
    return not isinstance(value, dict | list)


def _fields_text(record: Mapping[str, Any], keyed: bool) -> str:
    if keyed:
        return " ".join(f"{value_text(key)}={value_text(value)}" for key, value in record.items())
    return " ".join(value_text(value, keyed=False) for value in record.values())


def _header(record: Mapping[str, Any]) -> str:
    columns = []
    for key, value in record.items():
        inner = f"({_header(value)})" if isinstance(value, dict) else ""
        columns.append(value_text(key) + inner)
    return " ".join(columns)


def _filed_by_id(value: Any) -> bool:
    """An object that is really a list, such as {"card_1": {...}, "card_2": {...}}."""
    if not isinstance(value, dict) or not value or not all(isinstance(inner, dict) for inner in value.values()):
        return False
    return all(any(map(str.isdigit, str(key))) or key in inner.values() for key, inner in value.items())


def _as_list(filed: Mapping[str, Any]) -> list[Any]:
    """Like records together, since their order means nothing."""
    name = "filed_under" if any("key" in record for record in filed.values()) else "key"
    records = [record if key in record.values() else {name: key, **record} for key, record in filed.items()]
    return sorted(records, key=lambda record: list(record))


def _is_flat(value: Any) -> bool:
    return isinstance(value, dict) and 0 < len(value) <= MOST_FIELDS and all(map(is_simple, value.values()))


class _Cutter:
    def __init__(self, source: Source, kind: Kind) -> None:
        self._source, self._kind = source, kind

    def cut(self, value: Any, label: str, parent: Unit | None, depth: int) -> Iterator[Unit]:
        if _filed_by_id(value):
            yield from self._list(_as_list(value), label, parent, depth)
        elif isinstance(value, str) or depth > DEEPEST:
            yield from self._text(text_or_json(value), label, parent)
        elif isinstance(value, dict) and value:
            yield from self._record(value, label, parent, depth)
        elif isinstance(value, list) and value and all(isinstance(row, list) and is_simple(row) for row in value):
            yield from self._text("\n".join(map(value_text, value)), label, parent)  # a series, or a query's rows
        elif isinstance(value, list) and not all(map(_is_scalar, value)):
            yield from self._list(value, label, parent, depth)
        else:
            yield from self._text(value_text(value), label, parent)

    def _record(self, record: Mapping[str, Any], label: str, parent: Unit | None, depth: int) -> Iterator[Unit]:
        own = [(key, value) for key, value in record.items() if is_simple(value)]
        owner = None
        for fields in batches(own, MOST_FIELDS):
            unit = self._rows([dict(fields)], label, owner or parent)
            owner = owner or unit
            yield unit
        for key, value in record.items():
            if not is_simple(value):
                path = value_text(key) if owner or not label else f"{label}.{value_text(key)}"
                yield from self.cut(value, path, owner or parent, depth + 1)

    def _list(self, items: Sequence[Any], label: str, parent: Unit | None, depth: int) -> Iterator[Unit]:
        place = 0
        for header, group in groupby(items, key=lambda item: _header(item) if _is_flat(item) else ""):
            alike = list(group)
            if header and depth and len(alike) <= ROWS_TOGETHER:
                entries = [[self._rows(alike, label, parent)]]
            else:
                entries = [list(self.cut(item, label, parent, depth + 1)) for item in alike]
            for units in entries:
                for unit in units:
                    unit.place, unit.listed = unit.place + place, unit.listed or not depth or len(items) > LONG_LIST
                    yield unit
                place += 1

    def _rows(self, records: Sequence[Mapping[str, Any]], label: str, parent: Unit | None) -> Unit:
        bare = tuple(_fields_text(record, keyed=False) for record in records)
        keyed = tuple(_fields_text(record, keyed=True) for record in records)
        return Unit(self._kind, "; ".join(bare), self._source, parent, Rows(label, _header(records[0]), bare, keyed))

    def _text(self, text: str, label: str, parent: Unit | None) -> Iterator[Unit]:
        for piece in cut_output(printable(text)):
            kind = piece.kind if self._kind is Kind.RECORD else self._kind
            yield Unit(kind, piece.text, self._source, parent, part=label)
