"""Reads the values of a JSON or JSON Lines file, and says on which line any part of one stands."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langgraph_ctx.errors import ContextError
from langgraph_ctx.support.text import printable

MAX_BYTES = 256 * 2**20  # after unpacking
MAX_DEPTH = 100  # a checkpointer gives up at about twice this

_SPACE = re.compile(r"[\s\ufeff]*")  # files joined with `cat` keep their byte order marks
_PUNCTUATION = re.compile(r"[\s,:]*")
# A checkpointer cannot store an integer beyond 64 bits, and its digits cost the same tokens as text.
_DECODER = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 19 else digits)


@dataclass(frozen=True)
class Located:
    """A value, and where it is in its file."""

    value: Any
    file: Path
    text: str
    start: int  # of the outermost value
    path: tuple[str | int, ...] = ()

    def at(self, key: str | int) -> "Located":
        return Located(self.value[key], self.file, self.text, self.start, (*self.path, key))

    def items(self) -> "list[Located]":
        return [self.at(index) for index in range(len(self.value))]

    def error(self, problem: str) -> ContextError:
        position = self.start
        for key in self.path:
            position = _child(self.text, position, key)
        return _error(self.file, self.text, position, problem)


def read_values(file: Path) -> Iterator[Located]:
    """Each top-level value: one for a JSON file, one a line for JSON Lines."""
    text = _read_text(file)
    start = _skip(_SPACE, text, 0)
    while start < len(text):
        try:
            value, end = _DECODER.raw_decode(text, start)
            value = _storable(value, MAX_DEPTH)
        except json.JSONDecodeError as error:
            raise _syntax_error(file, text, start, error) from None
        except RecursionError:
            raise _error(file, text, start, f"the JSON is nested more than {MAX_DEPTH} levels deep.") from None
        yield Located(value, file, text, start)
        start = _skip(_SPACE, text, end)


def parse(text: str) -> Any:
    """JSON held in a string, such as a call's arguments, under the same limits. None if it is not JSON."""
    try:
        return _storable(_DECODER.decode(text), MAX_DEPTH)
    except (ValueError, RecursionError):
        return None


def _read_text(file: Path) -> str:
    with file.open("rb") as raw:
        try:
            data = (gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw).read(MAX_BYTES + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ContextError(f"{file}: the gzip data is damaged or cut short ({error}).") from None
    if len(data) > MAX_BYTES:
        raise ContextError(f"{file}: it holds more than {MAX_BYTES // 2**20} MiB. Split it, or replay a sample.")
    return decoded(file, data, "Save the file as JSON in UTF-8.")


def decoded(file: Path, data: bytes, fix: str) -> str:
    """From UTF-8, 16 or 32, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        problem = f"this is not {error.encoding.upper()} text ({error.reason}). {fix}"
        raise _error(file, before, len(before), problem) from None


def line_error(file: Path, line: int, problem: str) -> ContextError:
    return ContextError(f"{file}, line {line}: {problem}")


def _storable(value: Any, depth: int) -> Any:
    if isinstance(value, dict | list) and depth == 0:
        raise RecursionError
    if isinstance(value, dict):
        return {printable(key): _storable(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item, depth - 1) for item in value]
    return printable(value) if isinstance(value, str) else value


def _syntax_error(file: Path, text: str, start: int, error: json.JSONDecodeError) -> ContextError:
    if error.pos > start and _skip(_SPACE, text, error.pos) == len(text):
        return _error(file, text, len(text.rstrip()), "the file ends in the middle of a JSON value.")
    # A line that was cut short is noticed only on the next one.
    opened = text.count("\n", 0, start) + 1
    origin = f", in the value that opens on line {opened}" if opened != error.lineno else ""
    problem = f"this is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno}{origin})."
    return _error(file, text, error.pos, problem)


def _error(file: Path, text: str, position: int, problem: str) -> ContextError:
    return line_error(file, text.count("\n", 0, position) + 1, problem)


def _child(text: str, position: int, key: str | int) -> int:
    """Where a member of the array or object at `position` starts. Worked out only for an error."""

    def step(at: int) -> tuple[Any, int]:
        value, end = _DECODER.raw_decode(text, at)
        return value, _skip(_PUNCTUATION, text, end)

    position = _skip(_PUNCTUATION, text, position + 1)
    if isinstance(key, int):
        for _ in range(key):
            position = step(position)[1]
        return position
    found = position
    while text[position] != "}":  # of repeated keys, the last one counts
        name, position = step(position)
        found = position if name == key else found
        position = step(position)[1]
    return found


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
