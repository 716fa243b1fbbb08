"""Which kinds of log line are new, or far more frequent, and since when."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langgraph_ctx.incident.analysis.finding import Finding, Role
from langgraph_ctx.incident.analysis.log_counts import Counted, LogCounts, ServiceLog
from langgraph_ctx.incident.analysis.services import ServiceNames
from langgraph_ctx.incident.analysis.shifts import LASTING
from langgraph_ctx.incident.evidence import LogLine, stamp

# The share of the logs' time that must pass before anything can be called new.
_BASELINE = 0.08
_MOST_PER_SERVICE = 8
_UNREACHABLE = re.compile(
    r"(?i)refused|unavailable|unreachable|timed? ?out|deadline|reset|no route|no such host|no healthy|connect|dial"
    r"|upstream|rpc error|\b50[0234]\b|\bcall|request to|responded|returned|retry|circuit"
)
_HOST = re.compile(
    r"(?:\blookup |://|\bhost=['\"]?)([a-z][a-z0-9-]{2,60})\b|(?<![\w./-])([a-z][a-z0-9-]{2,60}):\d{4,5}\b"
)
_STARTED = re.compile(
    r"(?i)listening on|\b(?:server|service|application|app) (?:is )?start(?:ed|ing)|ready to accept|booting worker"
    r"|\bstart(?:ed|ing) \w* ?(?:server|service|application)\b"
)


class Surge(NamedTuple):
    onset: float
    before: int
    after: int
    strength: float


def describe_logs(lines: Iterable[LogLine], most: int = 20) -> str:
    """The kinds of event among `lines`, each with its count, times and first example. Errors and rare kinds lead."""
    counts = LogCounts()
    for line in lines:
        counts.add(line)
    kinds = [(service, kind) for service, log in counts.services.items() for kind in log.kinds()]
    kinds.sort(key=lambda pair: (-pair[1].severity, pair[1].ticks.total() * (-1 if pair[1].severity else 1)))
    rows = [
        f"{service}, {_times(kind.ticks.total())} from {stamp(kind.first)} to {stamp(kind.last)}: {kind.example}"
        for service, kind in kinds[:most]
    ]
    if len(kinds) > most:
        rows.append(f"{len(kinds) - most} more kinds are not shown.")
    return "\n".join(rows) or "No log lines match."


def log_findings(counts: LogCounts, services: ServiceNames) -> Iterator[Finding]:
    for service, log in counts.services.items():
        kinds = list(log.kinds())
        found = [(finding, kind) for kind in kinds if (finding := _finding(service, kind, log, counts))]
        # A database or another team's service may be known from nothing but the errors of its callers.
        failures = [kind.message for finding, kind in found if finding.kind == "log errors"][:_MOST_PER_SERVICE]
        for host in _HOST.finditer(" ".join(filter(_UNREACHABLE.search, failures))):
            if (name := host[1] or host[2]) not in ("localhost", "www", "api", "port", "code", "line", "pid"):
                services(name)
        for role in Role:
            ranked = sorted(
                (pair for pair in found if pair[0].role is role), key=lambda p: (-p[0].strength, p[0].onset)
            )
            for finding, kind in ranked[:_MOST_PER_SERVICE]:
                if finding.kind in ("log errors", "standing") and _UNREACHABLE.search(kind.message):
                    finding = replace(finding, blames=tuple(n for n in services.named_in(kind.message) if n != service))
                yield finding
        if not any(finding.role is Role.SYMPTOM for finding, _ in found):
            yield from _scattered_errors(service, kinds, log, counts)
        yield from _silence(service, log, counts)


def _finding(service: str, kind: Counted, log: ServiceLog, counts: LogCounts) -> Finding | None:
    total, severity = kind.ticks.total(), kind.severity
    new = kind.first > counts.start + _BASELINE * (counts.end - counts.start)

    def finding(
        name: str, role: Role, strength: float, what: str, onset: float = kind.first, tally: str = ""
    ) -> Finding:
        tally = tally or f"{_times(total)} from {stamp(onset)} to {stamp(kind.last)}{', never before' if new else ''}"
        tally = tally.replace(f"from {stamp(onset)} to {stamp(onset)}", f"at {stamp(onset)}")
        headline = f'{what} "{_gist(kind.message)}"'
        return Finding(
            service, "logs", name, role, onset, strength, headline, f"{service} logged {tally}: {kind.example}"
        )

    surge = _surge(kind.ticks, log, counts) if severity else None
    if new and severity and kind.crashed:
        last_words = kind.last // counts.tick >= max(log.ticks) - 1
        strength = min(0.25 + 0.15 * total + 0.3 * last_words, 0.8)
        return finding("crash", Role.LOCAL, max(strength, surge.strength if surge else 0), "crash")
    if surge and surge.before:
        tally = f"{_times(surge.after)} since {stamp(surge.onset)}, against {surge.before:,} before"
        return finding("log errors", Role.SYMPTOM, severity * surge.strength, "more of the error", surge.onset, tally)
    if surge:
        return finding("log errors", Role.SYMPTOM, severity * surge.strength, "new error")
    if new and not severity and _STARTED.search(kind.message):
        return finding("started", Role.CONTEXT, 0.35, "start-up line")
    if new:
        return finding("new line", Role.CONTEXT, 0.1 + 0.1 * severity, "new line")
    if severity == 1 and total >= max(10, log.ticks.total() / 5):
        return finding("standing", Role.CONTEXT, 0.4, "errors all along")
    return None


def _scattered_errors(service: str, kinds: list[Counted], log: ServiceLog, counts: LogCounts) -> Iterator[Finding]:
    """Errors whose wording varies so much that no one kind stands out."""
    errors = [kind for kind in kinds if kind.severity == 1]
    ticks: Counter[int] = Counter()
    for kind in errors:
        ticks.update(kind.ticks)
    if len(errors) > 1 and (surge := _surge(ticks, log, counts)):
        text = (
            f"{service} logged {surge.after:,} errors of several kinds since {stamp(surge.onset)}, against "
            f"{surge.before:,} before. One is: {max(errors, key=lambda kind: kind.first).example}"
        )
        yield Finding(
            service, "logs", "log errors", Role.SYMPTOM, surge.onset, 0.8 * surge.strength, "more errors", text
        )


def _surge(ticks: Counter[int], log: ServiceLog, counts: LogCounts) -> Surge | None:
    """The likeliest step up in the rate of an event, taken as a Poisson process."""
    if len(ticks) < 3:
        return None
    order = sorted(ticks)
    times, events = np.array(order, dtype=float) * counts.tick, np.array([ticks[tick] for tick in order])
    start, end = min(counts.start, times[0]), counts.end + counts.tick
    after = np.cumsum(events[::-1])[::-1]
    before = after[0] - after
    elapsed = np.clip((times - start) / (end - start), 1e-9, 1 - 1e-9)
    fit = after * np.log(after / after[0] / (1 - elapsed)) + before * np.log(np.maximum(before, 1) / after[0] / elapsed)
    fit[(elapsed < _BASELINE) | (after / after[0] <= 1 - elapsed)] = 0
    at = int(np.argmax(fit[:-2]))
    ratio = (after[at] / (1 - elapsed[at])) / ((before[at] + 0.5) / elapsed[at])
    if fit[at] < 5 or ratio < 4:
        return None
    onset, since = float(times[at]), end - times[at]
    # Errors come in bursts, so what counts is how much of the time since the onset has them, not their number.
    slices = np.bincount(((times[at:] - onset) / since * 8).astype(int), events[at:], minlength=8)
    busy = slices > max(2 * before[at] / max(onset - start, 1) * since / 8, 0.2 * slices[0])
    share = 1 - elapsed[at]
    if busy[-2:].any():
        persistence = min(0.45 + 6 * share, 1.0) * min(busy.sum() / min(5, since / counts.tick / 2), 1.0) ** 2
    else:
        lasted = (times[at:][np.cumsum(events[at:]) >= 0.9 * after[at]][0] - onset) / (end - start)
        steady = np.diff(times[at:]).max() < lasted * (end - start) / 2
        persistence = min(0.3 + 1.5 * lasted, 0.7) if lasted >= LASTING and (steady or before[at]) else 0.0
    lines = sum(count for tick, count in log.ticks.items() if tick >= order[at])
    # One line in a thousand is an annoyance, and one in ten an outage.
    weight = min(max(1.15 + 0.2 * math.log10(after[at] / lines), 0.4), 1.0)
    certainty = min(math.log10(fit[at] / 2) / 1.5, 1.0) * min(math.log10(ratio) / 1.3, 1.0)
    strength = float(persistence * weight * math.sqrt(certainty))
    return Surge(onset, int(before[at]), int(after[at]), strength) if strength >= 0.15 else None


def _silence(service: str, log: ServiceLog, counts: LogCounts) -> Iterator[Finding]:
    if len(log.ticks) < 20:
        return
    times = np.array(sorted(log.ticks), dtype=float) * counts.tick
    if counts.end - times[-1] > max(5 * np.diff(times).max(), 0.03 * (counts.end - counts.start)):
        text = f"{service} logged steadily until {stamp(times[-1])} and nothing since, while other services went on."
        yield Finding(service, "logs", "quiet", Role.CONTEXT, float(times[-1]), 0.7, "its log went silent", text)


def _gist(message: str) -> str:
    first, *rest = re.split(r"\n|\\n", message.strip())
    return " ".join(" ... ".join([first, *rest[-1:]]).split())[:120]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
