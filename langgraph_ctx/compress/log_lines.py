"""Read one log line as time, level, source and message, whatever its format."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

_HEADER_CHARS = 160
_LONGEST_RECORD = 100_000

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = (
    r"\d{2,4}[-/.]\d\d?(?:[-/.]\d{1,4})?|\d{8}|\d{4}"
    rf"|{_MONTH} +\d\d?(?:, \d{{4}})?|\d\d[-/ ]{_MONTH}[-/ ]\d{{4}}"
)
_FRACTION_AND_ZONE = r"(?:[.,:]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC| [AP]M| \d{4}(?=\]))?"
# From the most telling to the least: an epoch is only a long number.
_TIMES = (
    re.compile(rf"(?<![\d:.])((?:(?:{_DATE})[-T_ :,] ?)?\d\d?:\d\d?:\d\d?)(?!\d){_FRACTION_AND_ZONE}"),
    re.compile(r"(?<!\d)(\d{4}-\d\d-\d\d[-T_ ]\d\d[.-]\d\d[.-]\d\d)(?:\.\d{1,9})?"),
    re.compile(r"^(\d{6}(?:\d\d)? \d{6})\b"),
    re.compile(r"^(?:<\d>)?\[ *(\d{1,9}\.\d{3,6})\]"),
    re.compile(r"(?<![^\s\[|])(1\d{9})(?:\d{3}|\.\d{1,9})?(?![^\s\]|])"),
)
_SEVERITIES = {
    **dict.fromkeys(("TRACE", "DEBUG", "DBUG", "FINE", "VERBOSE", "INFO", "INFORMATION", "NOTICE", "V", "D", "I"), 0),
    **dict.fromkeys(("WARN", "WARNING", "W"), 1),
    **dict.fromkeys(("ERR", "ERROR", "SEVERE", "FAIL", "FAILURE", "E"), 2),
    **dict.fromkeys(("CRIT", "CRITICAL", "ALERT", "EMERG", "FATAL", "PANIC", "F"), 3),
}
_WORDS = "|".join(word for word in _SEVERITIES if len(word) > 1)
# A level is in capitals or brackets if it follows other fields, since a plain "error" there is part of the message.
_LEVEL = re.compile(
    rf"[\s\]|,:-]*+(?:[\[<]?((?i:{_WORDS}))|(?:\d+ +){{1,2}}([VDIWEF])(?= )"
    rf"|(?:(?:\[[^\]]{{0,80}}\]|\S++(?<!:))[\s|]++){{1,4}}?(?:\[((?i:{_WORDS}))|({_WORDS})))"
    r"(?![^\s\]>|:])[\s\]>|:]*+(?:- )?"
)
_GLOG = re.compile(r"([IWEF])\d{4} \d\d:")
_AFTER_TIME = re.compile(r"[\]|,:]?\s*(?:[-|] )?")
# What may stand between the level and the message. One is used only if nearly every line of the log has it.
_SOURCES = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?:\d+ --- )?(?:\[[^\]]{0,120}\] +)?([^\s:]{1,120}?)(?:\[\d+\])? *: +",
        r"[^\s\[]\S* ([^:\[]{1,60}+(?=\[)|[^\s:\[]{1,60}+)(?:\[\d+\](?: \([^)]{0,80}\))?)?: +",
        r"\d+ (\S+)\] ",
        r"([^\s\[]\S*) \[[^\]]{0,200}\] (?:- )?",
        r"\[(\S.{0,200}?)\]:? (?:- )?",
        r"([^|]{1,60})\|\d+\| ?",
        r"(\S+(?: \S+)?) [-|] ",
        r"(\S+)(?:\t|  +)",
    )
)
_PAIR = re.compile(r'(?<!\S)([\w.@-]{1,60}+)=(?:"((?:[^"\\]++|\\.)*+)"|(\S*))')
# Listings, blame, grep hits and test results may have a time or an ERROR on each line, but are no events.
_LISTING = re.compile(
    r"[-dlcbps][-rwxsStT]{9}|\^?[0-9a-f]{7,40} (?:\S+ +)?\(|[^\s:]+\.(?!log|out|txt)[a-z]+[:-]\d+[:-]"
    r"|(?:[A-Z]+:? )?(?:\S+\.py\b(?:::| - |$)|test\w+ \()"
)
# What `docker compose logs` and `kubectl logs --prefix` put before each line.
_ORIGIN = re.compile(r"([\w.-]{1,60}) +\| |\[([a-z][\w./-]{1,120})\] ")

_TIME_KEYS = ("timestamp", "time", "ts", "@timestamp", "@t", "asctime", "datetime", "date", "t", "instant")
_LEVEL_KEYS = ("level", "severity", "levelname", "lvl", "log.level", "loglevel", "severity_text", "severityText", "@l")
_SOURCE_KEYS = ("logger", "loggerName", "logger_name", "component", "service", "module", "name", "caller")
_MESSAGE_KEYS = ("message", "msg", "log", "event", "@m", "@mt", "MESSAGE", "textPayload", "line", "body")
_ERROR_KEY = re.compile(r"(?<![a-z])(?:err|exc(?!l|h))|Err|(?i:stack|traceback|thrown|reason|cause|status|code$)")
_EPOCH = re.compile(r"(?<![\d.])1\d{9}")
_NUMBERED_LEVELS = {"10": "TRACE", "20": "DEBUG", "30": "INFO", "40": "WARN", "50": "ERROR", "60": "FATAL"}


class Entry(NamedTuple):
    time: str
    level: str
    source: str
    message: str
    fields: str = ""
    """The rest of a structured record, as key=value."""

    @property
    def severity(self) -> int:
        """0 up to INFO, 1 for a warning, 2 for an error, 3 for worse."""
        return _SEVERITIES.get(self.level.upper(), 0)


@dataclass(frozen=True)
class Layout:
    """Where the lines of one log keep their header. The default reads any line, only less closely."""

    time: re.Pattern[str] = _TIMES[0]
    source: re.Pattern[str] | None = None

    @classmethod
    def of(cls, sample: Sequence[str]) -> "Layout":
        """The layout that suits a few hundred lines of a log."""
        heads = [line[:_HEADER_CHARS] for line in sample]
        matches = [sum(map(bool, map(time.search, heads))) for time in _TIMES]
        time = next(time for time, n in zip(_TIMES, matches, strict=True) if n * 2 >= max(matches))
        entries = [cls(time).read(line) for line in sample if not line.startswith("{")]
        messages = [entry.message for entry in entries if entry.time or entry.level]
        for source in _SOURCES:
            if sum(bool(source.match(message, 0, 400)) for message in messages) > len(messages) * 0.85:
                return cls(time, source)
        return cls(time)

    def read(self, line: str) -> Entry:
        if (record := _record(line)) is not None:
            return read_record(record)
        time, level, origin, at = "", "", "", 0
        if found := self.time.search(line, 0, _HEADER_CHARS):
            # A collector may have put its own time before the program's.
            found = self.time.match(line, found.end() + 1, 2 * _HEADER_CHARS) or found
            time = _readable(found[1])
            at = after.end() if (after := _AFTER_TIME.match(line, found.end())) else found.end()
            if found.start() and (before := _GLOG.match(line) or _LEVEL.match(line, 0, found.start())):
                level = before[before.lastindex or 0]
            elif found.start() and (before := _ORIGIN.match(line)):
                origin = before[before.lastindex or 0]
        if not level and (named := _LEVEL.match(line, at, at + _HEADER_CHARS)):
            level = named[named.lastindex or 0]
            at = named.end() if named.end() < len(line) else at
        if self.source and at and (source := self.source.match(line, at, at + 400)) and source.end() < len(line):
            return Entry(time, level, origin or source[1], line[source.end() :])
        return Entry(time, level, origin, line[at:] or line)

    def is_log(self, sample: Sequence[str]) -> bool:
        """Whether most of the lines have a log's header. Indented ones count for less: they may continue a message."""
        headed = sum(map(self._has_header, sample))
        indented = sum(line[:1].isspace() for line in sample)
        return headed >= 3 and headed >= 0.6 * (len(sample) - 0.8 * indented)

    def _has_header(self, line: str) -> bool:
        if (record := _record(line)) is not None:
            return is_log_record(record) or (not line.startswith("{") and any(key in record for key in _TIME_KEYS))
        if line[:1].isspace() or _LISTING.match(line, 0, 300):
            return False
        return bool(self.time.search(line, 0, _HEADER_CHARS) or _LEVEL.match(line, 0, 60))


def is_log_record(record: Mapping[str, object]) -> bool:
    has_message = any(isinstance(record.get(key), str) for key in _MESSAGE_KEYS)
    return has_message and any(key in record for key in (*_TIME_KEYS, *_LEVEL_KEYS))


def read_record(record: Mapping[str, object]) -> Entry:
    """A structured record. Its error and status join the message, because they tell one event from another."""
    rest = dict(record)
    time, level = _take(rest, _TIME_KEYS), _take(rest, _LEVEL_KEYS)
    source, message = _take(rest, _SOURCE_KEYS), _take(rest, _MESSAGE_KEYS)
    told, fields = [message.rstrip()], []
    for key, value in rest.items():
        if value is None or value == "":
            continue
        if _ERROR_KEY.search(key):
            told.append(f"{key}={_spelled(value)}")
        else:
            fields.append(f"{key}={value}")
    if not message:
        told, fields = [*told[1:], *fields], []
    return Entry(
        _record_time(time[:_HEADER_CHARS]),
        _NUMBERED_LEVELS.get(level, level)[:12],
        source,
        " ".join(told),
        " ".join(fields),
    )


def _take(record: dict[str, object], keys: tuple[str, ...]) -> str:
    for key in keys:
        if key in record:
            return str(record.pop(key))
    return ""


def _spelled(value: object) -> str:
    """One level of an error object, with the line breaks of its stack kept."""
    return " ".join(f"{key}={item}" for key, item in value.items()) if isinstance(value, dict) else str(value)


def _record(line: str) -> dict[str, object] | None:
    if line.startswith("{") and len(line) <= _LONGEST_RECORD:
        try:
            record: dict[str, object] = json.loads(line)
        except (ValueError, RecursionError):
            return None
        return record
    pairs = _PAIR.findall(line, 0, 4_000) if "=" in line[:12] and _PAIR.match(line) else []
    # Free text between the pairs would be lost.
    if len(pairs) >= 3 and len("".join(chain.from_iterable(pairs))) + 4 * len(pairs) >= min(len(line), 4_000):
        return {key: quoted or bare for key, quoted, bare in pairs}
    return None


@lru_cache(maxsize=256)
def _record_time(value: str) -> str:
    if found := _TIMES[0].search(value):
        return found[1]
    return _readable(found[0]) if (found := _EPOCH.search(value)) else value[:40]


@lru_cache(maxsize=256)
def _readable(time: str) -> str:
    if len(time) == 10 and time.isdecimal():
        return datetime.fromtimestamp(int(time), UTC).isoformat(" ")[:19]
    return time
