"""Times as people and loggers write them."""

import re
import warnings
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from dateutil import parser

from langgraph_ctx.errors import ContextError

_HEADER_CHARS = 200
_LATEST = 1e11
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"({'|'.join(_MONTHS)})[a-z]*"
# IST, CST and BST each name several zones, so they are read in the configured one.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9, "KST": 9}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AEST": 10, "AEDT": 11}
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?")
_CLOCK = re.compile(
    r"(?<!\d)(\d\d?:[0-5]?\d):([0-6]?\d)(?!\d)(?:[.,:](\d{1,9}))?"
    rf"((?: ?[AP]M\b)?(?:(?: ?(?:UTC|GMT))?[+-]\d\d(?::?\d\d)?\b| [+-]\d\d:?\d\d\b| ?(?:{'|'.join(_ZONES)})\b)?"
    r"(?: 20\d\d\b)?)"
)
_AFTER_CLOCK = re.compile(r" ?([AP]M)? ?(\S*?)(?: ?(?<![\d+-])(20\d\d))?")
_COMPACT = re.compile(r"\[?((?:20)?\d{6})[ T-](\d\d)(\d\d)(\d\d)\b")
_EPOCH = re.compile(r"(?:^\[?|\b(?:ts|time|timestamp)=)(\d{10}(?:\d{3}){0,3}(?:\.\d{1,9})?)(?![\w.])")
_EPOCH_FIELD = re.compile(r"(?:\S+ +){1,5}?(1\d{9}(?:\d{3}|\.\d{1,9})?) ")
# Each form of date that may stand before a clock, with the orders its parts may have.
_DATES = tuple(
    (re.compile(rf"(?<!\d){pattern}[-T_ :,@]{{1,3}}$", re.I), orders)
    for pattern, orders in (
        (r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", ("ymd",)),
        (rf"(\d{{4}})[-/ ]{_MONTH}[-/ ]+(\d\d?)", ("ymd",)),
        (rf"(\d\d?)[-/ ]{_MONTH}[-/ ](\d{{4}}|\d\d)", ("dmy",)),
        (rf"{_MONTH} +(\d\d?),? (\d{{4}})", ("mdy",)),
        (rf"{_MONTH} +(\d\d?)", ("md",)),
        (r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})", ("dmy", "mdy")),
        (r"(\d\d?)[-/.](\d\d?)[-/.](\d\d)", ("ymd", "dmy", "mdy")),
        (r"(\d{4}|\d\d)(\d\d)(\d\d)", ("ymd",)),
        (r"[IWEF](\d\d)(\d\d)", ("md",)),
        (r"(\d\d)[-/.](\d\d)", ("md", "dm")),
    )
)


def zone_of(name: str) -> tzinfo:
    if name in ("UTC", "Z"):
        return UTC
    try:
        if found := _OFFSET.fullmatch(name):
            sign = -1 if found[1] == "-" else 1
            return timezone(sign * timedelta(hours=int(found[2]), minutes=int(found[3] or 0)))
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        raise ContextError(f"{name!r} is no time zone. Use a name such as Europe/Berlin, or +02:00.") from None


def from_epoch(number: float) -> float | None:
    """Seconds, from seconds, milliseconds, microseconds or nanoseconds."""
    return next((number / unit for unit in (1, 10**3, 10**6, 10**9) if 0 <= number < _LATEST * unit), None)


def parse_time(value: object, timezone: str = "UTC") -> float:
    """Seconds since the epoch. A time that names no zone is in `timezone`. A date that reads two ways is refused."""
    zone, text = zone_of(timezone), str(value).strip()
    time: float | None
    try:
        if re.fullmatch(r"\d{9,19}(?:\.\d*)?", text) or type(value) in (int, float):
            time = from_epoch(float(text))
        else:
            moment = value if isinstance(value, datetime) else _moment(text)
            time = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except ContextError:
        raise
    except (ValueError, ArithmeticError, Warning):
        time = None
    if time is None or not 0 <= time < _LATEST:
        raise ContextError(f"{text[:60]!r} is not a date and time. Write it as 2025-03-14T09:26:00Z.")
    return time


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if len(text) > 80:
            raise
    zones = {name: hours * 3600 for name, hours in _ZONES.items()}
    # dateutil reads GMT+2 as POSIX does, two hours behind.
    text = re.sub(r"(?:UTC|GMT)(?=[+-]\d)", "", text)
    with warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning):
        # A part that the text lacks comes from the default, and so differs between the two.
        one = parser.parse(text, default=datetime(2001, 1, 1), tzinfos=zones)
        if one != parser.parse(text, default=datetime(2002, 2, 2), tzinfos=zones):
            raise ValueError(text)
        if not re.match(r"\d{4}", text) and one != parser.parse(text, dayfirst=True, tzinfos=zones):
            raise ContextError(f"{text!r} may have the day or the month first. Write it as 2025-03-14T09:26:00Z.")
    return one


class LineClock:
    """Reads the times in one log. A date with no year, or one that reads two ways, is taken as near to `near`."""

    def __init__(self, zone: tzinfo, near: float) -> None:
        self._zone = zone
        self._near = datetime.fromtimestamp(near, zone)
        self._minutes: dict[tuple[str, str, str], tuple[float, bool] | None] = {}
        self._dated = False

    def read(self, line: str) -> float | None:
        if found := _EPOCH.match(line):
            return from_epoch(float(found[1]))
        if found := _COMPACT.match(line):
            return self._time((f"{found[1]} ", f"{found[2]}:{found[3]}", ""), float(found[4]))
        if found := _CLOCK.search(line, 0, _HEADER_CHARS):
            before = line[max(found.start() - 24, 0) : found.start()]
            return self._time((before, found[1], found[4]), float(f"{found[2]}.{found[3] or 0}"))
        found = _EPOCH.search(line, 0, _HEADER_CHARS) or (None if self._dated else _EPOCH_FIELD.match(line, 0, 120))
        return from_epoch(float(found[1])) if found else None

    def _time(self, key: tuple[str, str, str], seconds: float) -> float | None:
        if key not in self._minutes:
            if len(self._minutes) > 5_000:
                self._minutes.clear()
            self._minutes[key] = self._minute(*key)
        if (minute := self._minutes[key]) is None:
            return None
        start, dated = minute
        self._dated |= dated
        # In a log that has dates, a bare clock belongs to a message.
        return start + seconds if dated or not self._dated else None

    def _minute(self, before: str, clock: str, after: str) -> tuple[float, bool] | None:
        hour, minute = map(int, clock.split(":"))
        half, zone_name, year = found.groups() if (found := _AFTER_CLOCK.fullmatch(after)) else ("", "", "")
        hour = hour % 12 + 12 * (half == "PM") if half else hour
        days = self._days(before, int(year) if year else None)
        try:
            zone = self._zone
            if zone_name:
                zone = timezone(timedelta(hours=_ZONES[zone_name])) if zone_name in _ZONES else zone_of(zone_name)
            moments = [
                datetime(day.year, day.month, day.day, hour, minute, tzinfo=zone, fold=fold).timestamp()
                for day in days or [self._near.date() + timedelta(n) for n in (-1, 0, 1)]
                for fold in (0, 1)
            ]
        except (ValueError, OverflowError):
            return None
        near = self._near.timestamp()
        return min(moments, key=lambda moment: abs(moment - near)), bool(days)

    def _days(self, before: str, year: int | None) -> list[date]:
        days = []
        for pattern, orders in _DATES:
            if not (found := pattern.search(before)):
                continue
            numbers = [int(part) if part.isdecimal() else _month(part) for part in found.groups()]
            for order in orders:
                parts = dict(zip(order, numbers, strict=True))
                named = parts.get("y", year)
                for y in [named] if named is not None else range(self._near.year - 1, self._near.year + 2):
                    try:
                        days.append(date(y + 2000 * (y < 100), parts["m"], parts["d"]))
                    except ValueError:
                        continue
            if days:
                break
        return days


def _month(name: str) -> int:
    return _MONTHS.index(name.lower()) + 1 if name.lower() in _MONTHS else 0
