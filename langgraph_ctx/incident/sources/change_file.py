"""Deployments and changes of configuration, from a JSON Lines or CSV file."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from langgraph_ctx.errors import ContextError
from langgraph_ctx.incident.evidence import Change, Missing, Period
from langgraph_ctx.incident.sources.names import key_of
from langgraph_ctx.incident.sources.protocols import SourceError
from langgraph_ctx.incident.sources.recorded import changes_in
from langgraph_ctx.incident.sources.text_file import read_text
from langgraph_ctx.incident.sources.times import parse_time, zone_of

_MOST_BYTES = 64 * 2**20
_TITLE_ROWS = 20
_COLUMNS = {
    "time": ("timestamp", "datetime", "deployedat", "time", "ts", "at", "when", "createdat", "finishedat", "date"),
    "service": ("service", "servicename", "app", "application", "component", "target", "name"),
    "kind": ("kind", "type", "changetype", "event", "action"),
    "summary": ("summary", "description", "message", "title", "change", "details", "note"),
    "version": ("version", "newversion", "to", "revision", "release", "tag", "image", "sha", "commit"),
    "previous": ("previous", "previousversion", "oldversion", "from"),
    "author": ("author", "user", "by", "deployedby", "actor"),
}
Rows = Iterator[tuple[int, object]]


class ChangeFile:
    """One change a row. Only its time and service are required. A time that names no zone is in `timezone`."""

    def __init__(self, path: str | os.PathLike[str], *, timezone: str = "UTC") -> None:
        zone_of(timezone)
        self._path, self._timezone = Path(path).expanduser(), timezone

    def changes(self, period: Period, service: str | None = None) -> list[Change | Missing]:
        text = read_text(self._path, _MOST_BYTES)
        found, problems = [], []
        is_json = re.search(r'(?m)^[ \t\[]*\{\s*"|\A\s*[{\[]', text[:2_000])
        for line, row in _json_rows(text) if is_json else self._csv_rows(text):
            try:
                found.append(self._change(row))
            except ContextError as error:
                problems.append(f"{self._path}, line {line}: {error}")
        more = f" {len(problems) - 1} more rows were not read." if len(problems) > 1 else ""
        missing = [Missing("changes", problems[0] + more)] if problems else []
        return [*changes_in(_with_previous(found), period, service), *missing]

    def _change(self, row: object) -> Change:
        if not isinstance(row, Mapping):
            raise ContextError(
                row if isinstance(row, ContextError) else "this is not a JSON object. Check its quotes and commas."
            )
        cells = {_plain(key): str(value).strip() for key, value in row.items() if value is not None}
        fields = {name: next(filter(None, map(cells.get, keys)), "") for name, keys in _COLUMNS.items()}
        if not (when := fields.pop("time")):
            raise ContextError('the row has no time. Give it a "time".')
        if cells.get("date") and re.match(r"\d\d?:", when):
            when = f"{cells['date']} {when}"
        kind = fields["kind"].lower() or "deploy"
        fields["kind"] = "config" if re.search("conf|flag|setting", kind) else "deploy" if "deploy" in kind else kind
        return Change(time=parse_time(when, self._timezone), **{key: value[:500] for key, value in fields.items()})

    def _csv_rows(self, text: str) -> Rows:
        if not text.strip():
            return
        try:
            for delimiter in ",;\t|":
                reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
                if header := next(filter(_is_header, islice(reader, _TITLE_ROWS)), None):
                    break
            else:
                raise SourceError(f"{self._path} has no header row with a time and a service. Add `time,service`.")
            for cells in reader:
                if any(map(str.strip, cells[len(header) :])):
                    yield reader.line_num, ContextError(f"too many cells. Quote any that has a {delimiter!r}.")
                elif any(map(str.strip, cells)) and cells != header and not cells[0].startswith("#"):
                    yield reader.line_num, dict(zip(header, cells, strict=False))
        except csv.Error as error:
            raise SourceError(f"{self._path} is not readable CSV: {error}. Check its quotes.") from None


def _json_rows(text: str) -> Rows:
    """JSON Lines, and with the same steps an array of objects, or objects spread over several lines."""
    decoder, opening = json.JSONDecoder(parse_float=str), re.compile(r"[^\s\[\],]")
    at, counted, line = 0, 0, 1
    while found := opening.search(text, at):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            # A decoding error counts the lines before it, so it must not see the whole file.
            row, length = decoder.raw_decode(text[counted : counted + 20_000])
            at = counted + length
        except (ValueError, RecursionError):
            row, at = None, text.find("\n", counted) + 1 or len(text)
        yield line, row


def _plain(column: str) -> str:
    return re.sub(r"\([^()]*\)|[^a-z]", "", column.lower())


def _is_header(cells: list[str]) -> bool:
    names = set(map(_plain, cells))
    return all(names.intersection(_COLUMNS[column]) for column in ("time", "service"))


def _with_previous(changes: list[Change]) -> Iterator[Change]:
    running: dict[tuple[str, bool], str] = {}
    for change in sorted(changes, key=lambda change: change.time):
        # A service's configuration has versions of its own.
        key = key_of(change.service), change.kind == "config"
        before = running.get(key, "")
        if change.version and change.version != before:
            running[key] = change.version
            change = replace(change, previous=change.previous or before)
        yield change
