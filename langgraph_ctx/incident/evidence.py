"""What sources give, and the brief that the first pass makes of it. Every time is in seconds since the epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langgraph_ctx.support.stored import check_format

FORMAT = 1


def number(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if size <= abs(value) < size * 999.5:
            return f"{value / size:.3g}{suffix}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def stamp(time: float) -> str:
    """A time as every piece of evidence spells it."""
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Period(NamedTuple):
    start: float
    end: float

    def holds(self, time: float) -> bool:
        return self.start <= time <= self.end


@dataclass(frozen=True)
class Series:
    """One metric of one service. It may have gaps and NaNs, and may be a counter."""

    service: str
    name: str
    times: Sequence[float]
    values: Sequence[float]
    kind: str = ""
    """errors, latency, traffic, cpu, memory, disk, saturation, restarts, up or other. Empty: told from the name."""


class LogLine(NamedTuple):
    """One event. The lines that continue it, such as a stack trace, are part of its text."""

    service: str
    time: float
    text: str


@dataclass(frozen=True)
class Alert:
    name: str
    service: str
    time: float
    summary: str = ""
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    """A deployment or a change of configuration. With no service, it may have touched any."""

    service: str
    time: float
    kind: str = "deploy"
    summary: str = ""
    version: str = ""
    previous: str = ""
    """The version before, where it is known: what a rollback returns to."""
    author: str = ""

    def __str__(self) -> str:
        version = f" {self.previous} -> {self.version}" if self.previous else f" {self.version}".rstrip()
        author = f" by {self.author}" if self.author else ""
        summary = f": {self.summary}" if self.summary else ""
        return f"{stamp(self.time)} {self.kind} of {self.service or 'an unnamed service'}{version}{author}{summary}"


@dataclass(frozen=True)
class Missing:
    """Evidence that could not be had. It says nothing about health."""

    source: str
    reason: str


@dataclass(frozen=True)
class Evidence:
    handle: str
    source: str
    """metrics, logs, changes, alerts or dependencies."""
    service: str
    text: str


@dataclass(frozen=True)
class Suspect:
    service: str
    score: float
    """From 0 to 1. It orders suspects and is no probability."""
    confidence: str
    """high, medium or low."""
    reason: str
    evidence: tuple[str, ...]
    change: Change | None = None


@dataclass(frozen=True)
class Event:
    time: float
    service: str
    source: str
    text: str
    handle: str


@dataclass(frozen=True)
class Signal:
    """A row of the metrics table, with enough points to plot. One that did not change has no onset."""

    service: str
    name: str
    kind: str
    before: float
    after: float
    onset: float | None
    handle: str
    times: tuple[float, ...]
    values: tuple[float, ...]


@dataclass(frozen=True)
class Brief:
    """The result of the first pass. It has no suspects when it found no cause."""

    query: str
    period: Period
    service: str | None = None
    """The service that the query is about."""
    onset: float | None = None
    suspects: tuple[Suspect, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    timeline: tuple[Event, ...] = ()
    signals: tuple[Signal, ...] = ()
    changes: tuple[Change, ...] = ()
    missing: tuple[Missing, ...] = ()
    services: tuple[str, ...] = ()
    """Every service that some source knows."""

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **_plain(asdict(self))}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Brief":
        check_format(data.get("format"), FORMAT, "The incident brief")
        return cls(
            query=data["query"],
            period=Period(*data["period"]),
            service=data["service"],
            onset=data["onset"],
            suspects=tuple(
                Suspect(**{**_frozen(row), "change": row["change"] and Change(**row["change"])})
                for row in data["suspects"]
            ),
            evidence=tuple(Evidence(**row) for row in data["evidence"]),
            timeline=tuple(Event(**row) for row in data["timeline"]),
            signals=tuple(Signal(**_frozen(row)) for row in data["signals"]),
            changes=tuple(Change(**row) for row in data["changes"]),
            missing=tuple(Missing(**row) for row in data["missing"]),
            services=tuple(data["services"]),
        )


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _frozen(row: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}
