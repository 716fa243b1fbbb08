"""Turn the lines of one log into timed events, whatever wrote or wrapped them."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langgraph_ctx.incident.evidence import LogLine
from langgraph_ctx.incident.sources.names import without_replica
from langgraph_ctx.incident.sources.times import LineClock, from_epoch

_LONGEST_EVENT = 8_000
_TIME_KEYS = (
    *("timestamp", "time", "ts", "@timestamp", "@t", "asctime", "datetime", "date", "t", "instant", "timeMillis"),
    *("Timestamp", "timeUnixNano", "__REALTIME_TIMESTAMP", "start_time", "time_local", "time_iso8601"),
)
_SERVICE_KEYS = ("service", "service.name", "service_name", "serviceName", "svc", "app", "container_name")
# A container runtime's prefix, or that of `kubectl logs --timestamps` before a record or a line of a trace.
_RUNTIME = re.compile(r"\d{4}-\d\d-\d\dT\S{8,30} (?:std(?:out|err) [FP] |(?=\{|\t|\s+at ))")
# What `docker compose logs` and `kubectl logs --prefix` put before each line.
_ORIGIN = re.compile(r"([a-zA-Z][\w.-]{0,60}?)[-_]\d{1,3} +\| |\[pod/([\w.-]{1,120})/[\w.-]{1,63}\] ")
_SERVICE_FIELD = re.compile(r'\bservice="?([\w.-]{1,80})')


def events(lines: Iterable[str], clock: LineClock, service: str, fixed: bool) -> Iterator[LogLine]:
    """Lines with no time continue the event before. Unless `fixed`, a line's own service replaces `service`."""
    owner, time, parts, size = service, 0.0, list[str](), 0
    for line in lines:
        named, when, text = _read(line.rstrip(), clock)
        if not text:
            continue
        named = "" if fixed else named
        if when is None and parts and named in ("", owner):
            if size < _LONGEST_EVENT:
                parts.append(text)
                size += len(text)
                continue
            # The middle of a long trace can go, but not the line that names its error.
            if text[0].isspace():
                continue
        if parts:
            yield LogLine(owner, time, "\n".join(parts))
        elif when is None:
            continue
        owner = named or (owner if when is None else service)
        time, parts, size = time if when is None else when, [text], len(text)
    if parts:
        yield LogLine(owner, time, "\n".join(parts))


def csv_records(lines: Iterable[str]) -> Iterator[str]:
    """The rows of a table with a header, as JSON Lines."""
    rows = csv.reader(lines)
    header = [name.strip().lower() for name in next(rows, ())]
    for row in rows:
        yield json.dumps({name: cell for name, cell in zip(header, row, strict=False) if cell}, ensure_ascii=False)


def _read(line: str, clock: LineClock) -> tuple[str, float | None, str]:
    service, outer = "", None
    if found := _ORIGIN.match(line):
        service, line = found[1] or without_replica(found[2]), line[found.end() :]
    if found := _RUNTIME.match(line):
        outer, line = clock.read(line), line[found.end() :]
    if line.startswith("{") and (record := _record(line)):
        service, time = _service(record) or service, _time(record, clock)
        if "stream" not in record or not isinstance(record.get("log"), str):
            return service, outer or time or clock.read(line), line
        outer, line = time, record["log"].rstrip()
    if line[:1].isspace():
        return service, None, line
    if not service and "service=" in line and (found := _SERVICE_FIELD.search(line, 0, 300)):
        service = found[1]
    return service, outer or clock.read(line), line


def _record(line: str) -> dict[str, Any] | None:
    try:
        record: dict[str, Any] = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record


def _time(record: Mapping[str, Any], clock: LineClock) -> float | None:
    for key in _TIME_KEYS:
        value = record.get(key)
        if isinstance(value, dict):
            value = value.get("epochSecond") or value.get("$date") or value.get("seconds")
        if isinstance(value, str) and (time := clock.read(value)):
            return time
        # A small number under such a key is a duration.
        if isinstance(value, int | float) and value > 1e8:
            return from_epoch(value)
    return None


def _service(record: Mapping[str, Any]) -> str:
    for place in (record, record.get("resource"), record.get("kubernetes")):
        if isinstance(place, dict):
            for key in _SERVICE_KEYS:
                if value := place.get(key):
                    value = value.get("name") if isinstance(value, dict) else value
                    if isinstance(value, str):
                        return value[:120]
    return ""
