"""Reads the rows of a case file: YAML, JSON, JSON Lines or CSV. `cases.py` says what a row may hold."""

import csv
import functools
import io
import json
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from langgraph_ctx.errors import ContextError, ContextWarning
from langgraph_ctx.evaluation.case_keys import EXPECTATIONS
from langgraph_ctx.support import json_file
from langgraph_ctx.support.json_file import MAX_DEPTH, Located, decoded, line_error
from langgraph_ctx.support.text import printable

MAX_BYTES = 64 * 2**20
MAX_VALUES = 2_000_000  # in a YAML file, with its aliases expanded
YAML, JSON, JSON_LINES, CSV = (".yaml", ".yml"), (".json",), (".jsonl", ".ndjson"), (".csv", ".tsv")
SUFFIXES = (*YAML, *JSON, *JSON_LINES, *CSV)

_LISTS = ("cases", "examples")
_SET_KEYS = (*_LISTS, "defaults", "name", "description")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_INPUT_COLUMN = re.compile(r"query|turns|history|inputs?(?:[._].+)?")
_NESTED_COLUMN = re.compile(r"(input|output|reference[ _]output|metadata|state|context)s?[._](.+)", re.IGNORECASE)
_OBJECTS = {"input": "inputs", "output": "outputs", "reference_output": "reference_outputs"}
_PROSE = ("id", "name", "description", "query", "expected_response", "judge")  # columns that are never read as JSON


class Row(NamedTuple):
    value: Any
    error: Callable[[str], ContextError]  # adds the file and line
    defaults: Any = None


class Written(float):
    """A number that remembers its spelling, since the version 1.10 is not the text "1.1"."""

    text: str


def read_rows(file: Path) -> list[Row]:
    suffix = file.suffix.lower()
    if not file.is_file():
        raise ContextError(f"{file}: there is no such file of cases. Check the path.")
    if suffix not in SUFFIXES:
        raise ContextError(f"{file}: its name does not give its format. End it with one of {', '.join(SUFFIXES)}.")
    if file.stat().st_size > MAX_BYTES:
        raise ContextError(f"{file}: it holds more than {MAX_BYTES // 2**20} MiB. Split it.")
    return list(_yaml_rows(file) if suffix in YAML else _csv_rows(file) if suffix in CSV else _json_rows(file))


def read_text(file: Path) -> str:
    text = decoded(file, file.read_bytes(), 'Save the file as UTF-8 ("CSV UTF-8" in Excel).')
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _list_key(value: Any, error: Callable[[str], ContextError]) -> str | None:
    """Which key holds the cases, if the value is a whole set and not one case."""
    key = next((key for key in _LISTS if isinstance(value, dict) and key in value), None)
    if key is None:
        return None
    if odd := [name for name in value if name not in _SET_KEYS or (name in _LISTS and name != key)]:
        raise error(f"{odd[0]!r} cannot stand beside {key!r}. Put what all cases share under 'defaults'.")
    if not isinstance(value[key], list):
        raise error(f"{key!r} must be a list of cases.")
    return key


# JSON


def _json_rows(file: Path) -> Iterator[Row]:
    for found in json_file.read_values(file):
        _refuse_repeats(found)
        key = _list_key(found.value, found.error)
        holder = found.at(key) if key else found
        for item in holder.items() if isinstance(holder.value, list) else [holder]:
            yield Row(item.value, item.error, found.value.get("defaults") if key else None)


def _refuse_repeats(found: Located) -> None:
    def check(pairs: list[tuple[str, Any]]) -> None:
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise found.error(_repeated(key))
            seen.add(key)

    json.JSONDecoder(object_pairs_hook=check, parse_int=str).raw_decode(found.text, found.start)


def _repeated(key: str) -> str:
    return f"{key!r} is given twice, and one would be ignored. Give it once, with a list for several values."


# YAML


def _yaml_rows(file: Path) -> Iterator[Row]:
    text = read_text(file)
    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise line_error(file, line, f"this is not valid YAML ({error.problem}).") from None
    except yaml.reader.ReaderError as error:
        raise line_error(file, text.count("\n", 0, error.position) + 1, "YAML allows no control character.") from None
    except (ValueError, OverflowError) as error:
        raise ContextError(f"{file}: this is not valid YAML ({error}).") from None
    except RecursionError:
        raise ContextError(f"{file}: it is nested more than {MAX_DEPTH} levels deep.") from None
    values = _YamlValues(file)
    for node in documents:
        if (value := values.of(node)) is None:
            continue
        key = _list_key(value, values.error_at(node))
        defaults, value = (value.get("defaults"), value[key]) if key else (None, value)
        holder = next((child for name, child in node.value if name.value == key), node) if key else node
        items = value if isinstance(value, list) else [value]
        places = holder.value if isinstance(holder, yaml.SequenceNode) else [holder] * len(items)
        for item, place in zip(items, places, strict=True):
            yield Row(item, values.error_at(place), defaults)


class _YamlValues:
    """Gives scalars JSON's types. PyYAML's own would turn the expected text `no` into False and `12:30` into 750."""

    def __init__(self, file: Path) -> None:
        self._file, self._count = file, 0

    def error_at(self, node: yaml.Node) -> Callable[[str], ContextError]:
        return functools.partial(line_error, self._file, node.start_mark.line + 1)

    def of(self, node: yaml.Node, depth: int = 0) -> Any:
        self._count += 1
        if depth > MAX_DEPTH or self._count > MAX_VALUES:
            raise self.error_at(node)(f"this goes beyond {MAX_DEPTH} levels or {MAX_VALUES:,} values. Split the file.")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise self.error_at(node)(f"the tag {node.tag} is not supported. Quote text that starts with '!'.")
        if isinstance(node, yaml.SequenceNode):
            return [self.of(child, depth + 1) for child in node.value]
        if isinstance(node, yaml.ScalarNode):
            return printable(node.value) if node.style or node.tag.endswith(":str") else _scalar(node.value)
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            value = self.of(child, depth + 1)
            if not isinstance(key, yaml.ScalarNode):
                raise self.error_at(key)("a key must be text. Quote text that starts with '{' or '['.")
            if key.tag.endswith(":merge"):
                for part in value if isinstance(value, list) else [value]:
                    if not isinstance(part, dict):
                        raise self.error_at(key)("'<<' takes a mapping or a list of them.")
                    merged = {**part, **merged}
            elif key.value in EXPECTATIONS and child.value == "":
                raise self.error_at(key)(f"{key.value} has no value. Give it one, or remove it.")
            elif key.value in own:
                raise self.error_at(key)(_repeated(key.value))
            else:
                own[printable(key.value)] = value
        return {**merged, **own}


def _scalar(text: str) -> Any:
    constants = {"": None, "~": None, "null": None, "true": True, "false": False}
    if text.lower() in constants:
        return constants[text.lower()]
    if not (match := _NUMBER.fullmatch(text)):
        return text
    if not any(match.groups()):
        return int(text)
    number = Written(text)
    number.text = text
    return number


# CSV


def _csv_rows(file: Path) -> Iterator[Row]:
    text = read_text(file)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    header: list[str] = []
    reader = csv.reader(io.StringIO(text), delimiter=_delimiter(text), skipinitialspace=True, strict=True)
    line = 1
    try:
        for raw in reader:
            error, line = functools.partial(line_error, file, line), reader.line_num + 1
            cells = [cell.strip() for cell in raw]
            if not any(cells) or cells == header:
                continue
            if header:
                yield Row(_csv_value(header, cells, error), error)
            elif any(_INPUT_COLUMN.fullmatch(_column(cell)) for cell in cells):
                header = cells
                names = [_column(cell) for cell in cells if cell]
                if len(set(names)) < len(names):
                    raise error(_repeated(max(names, key=names.count)))
            elif sum(map(bool, cells)) > 1:  # a single cell above the header is a title
                raise error(f"the header has no column 'query' or 'inputs', only {', '.join(cells)[:200]}.")
    except csv.Error as problem:
        raise line_error(file, line, f'this is not valid CSV ({problem}). Write a quote within quotes as "".') from None


def _delimiter(text: str) -> str:
    """The one that sets off a known column. Sniffing the data would be misled by the commas of prose."""
    for line in text[:100_000].split("\n"):
        for mark in sorted(",;\t|", key=line.count, reverse=True):
            if any(_INPUT_COLUMN.fullmatch(_column(cell.strip(' "'))) for cell in line.split(mark)):
                return mark
    return ","


def _column(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _csv_value(header: list[str], cells: list[str], error: Callable[[str], ContextError]) -> dict[str, Any]:
    value: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = {}
    for at, cell in enumerate(cells):
        if not cell:
            continue
        if at >= len(header) or not header[at]:
            raise error(f"cell {at + 1} is under no column name. Name it, or quote text that holds the delimiter.")
        name = _column(header[at])
        parsed = json_file.parse(cell) if cell[0] in "[{" and name not in _PROSE else None
        if parsed is None and name not in _PROSE and re.match(r"""\[\s*["'“‘]""", cell):
            raise error(f'{name} looks like a list but is not JSON. Write it as ["one", "two"].')
        if match := _NESTED_COLUMN.fullmatch(header[at]):
            outer = _column(match[1])
            parsed = _scalar(cell) if parsed is None and outer in ("state", "context") else parsed  # FALSE is no text
            nested.setdefault(_OBJECTS.get(outer, outer), {})[match[2]] = cell if parsed is None else parsed
        elif name in _OBJECTS:
            value[_OBJECTS[name]] = parsed if isinstance(parsed, dict) else {name: cell}
        else:
            value[name] = cell if parsed is None else parsed
        if name == "must_not_contain" and parsed is None and re.search(r"[;|\n]|,\D", cell):
            doubt = error('must_not_contain is read as one phrase. To be sure, write ["one"] or ["one", "two"].')
            warnings.warn(str(doubt), ContextWarning, stacklevel=1)
    if both := value.keys() & nested.keys():
        raise error(_repeated(min(both)))
    return {**value, **nested}
