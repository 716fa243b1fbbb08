"""What changed in the metrics."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from langgraph_ctx.incident.analysis.finding import Finding, Role
from langgraph_ctx.incident.analysis.shifts import FEWEST_POINTS, Array, Scale, Shift, find_rise, level
from langgraph_ctx.incident.evidence import Series, number, stamp
from langgraph_ctx.incident.sources.names import KINDS, kind_of

_MOST_POINTS = 240
_WEAKEST = 0.15
_LARGEST = 1e100
_NEGLIGIBLE_SHARE = 0.002
_LOCAL = ("cpu", "memory", "disk", "restarts", "up")
_FOLLOWS_TRAFFIC = {"cpu": 1.5, "disk": 1.5, "saturation": 1.5, "other": 1.5, "latency": 1.0}


@dataclass(frozen=True, eq=False)
class Track:
    """A series made ready: finite, in order, a rate if it was a counter, and of a few hundred points at most."""

    service: str
    name: str
    kind: str
    times: Array
    values: Array
    source: str = "metrics"

    @property
    def step(self) -> float:
        return float(np.median(np.diff(self.times))) if len(self.times) > 1 else 0.0


@dataclass(frozen=True)
class Reading:
    track: Track
    before: float
    after: float
    text: str
    finding: Finding | None = None


def describe_series(series: Series) -> str:
    """One line on a series: its level, and when and how far it changed."""
    track = track_of(series)
    return _read(track, None).text if track else f"{series.service} {series.name} has no values."


def track_of(series: Series, source: str = "metrics") -> Track | None:
    times, values = np.asarray(series.times, dtype=float), np.asarray(series.values, dtype=float)
    finite = np.isfinite(times) & (np.abs(values) < _LARGEST)
    times, first = np.unique(times[finite], return_index=True)
    values = values[finite][first]
    if not len(times):
        return None
    name, kind = series.name, series.kind if series.kind in KINDS else kind_of(series.name, series.service)
    if _is_counter(name, kind, values):
        steps = np.diff(values)
        # A counter that fell was reset, and what it did in that step is unknown.
        times, values = times[1:][steps >= 0], (steps / np.maximum(np.diff(times), 1e-6))[steps >= 0]
        name += " per second"
    # An export writes 0 for the latency of no requests. A series that starts out at 0 alone is really that quick.
    if kind == "latency" and (values[: len(values) // 3] > 0).any():
        times, values = times[values > 0], values[values > 0]
    track = Track(series.service, name, kind, times, values, source)
    return _thinned(track, (times[-1] - times[0]) / _MOST_POINTS) if len(times) > _MOST_POINTS * 1.5 else track


def _thinned(track: Track, step: float) -> Track:
    """One point for each `step` seconds that have any."""
    slots = np.floor((track.times - track.times[0]) / step + 1e-6)
    edges = np.unique(slots, return_index=True)[1]
    sizes = np.diff(edges, append=len(slots))
    last = edges + sizes - 1
    values = track.values[last] if track.kind == "restarts" else np.add.reduceat(track.values, edges) / sizes
    return replace(track, times=track.times[last], values=values)


def _is_counter(name: str, kind: str, values: Array) -> bool:
    if kind in ("memory", "restarts", "up") or len(values) < FEWEST_POINTS or values.min() < 0:
        return False
    steps = np.diff(values)
    falls = steps < 0
    if falls.sum() > max(1, len(steps) // 20) or (values[1:][falls] > values[:-1][falls] / 2).any():
        return False
    if re.search(r"_(?:total|sum)\b", name):
        return True
    # A gauge that ramps or fills up also only rises. A counter does so from its first point to its last.
    quarters = np.array_split(steps > 0, 4)
    return kind not in ("disk", "saturation", "latency") and all(quarter.mean() > 0.05 for quarter in quarters)


def read_tracks(tracks: Sequence[Track]) -> list[Reading]:
    peers: dict[str, list[Track]] = defaultdict(list)
    longest: dict[str, Track] = {}
    for track in sorted(tracks, key=lambda track: track.times[-1] - track.times[0]):
        peers[_family(track)].append(track)
        longest[""] = track
        if track.kind != "errors":
            longest[track.service] = track
    floors = {family: _negligible(members) for family, members in peers.items() if len(members) > 2}
    readings = [
        _read(_with_zeros(track, longest.get(track.service, longest[""])), floors.get(_family(track)))
        for track in tracks
    ]
    growth = {
        reading.track.service: reading.after / reading.before
        for reading in readings
        if reading.finding and reading.track.kind == "traffic" and reading.after > reading.before > 0
    }
    return [_net_of_load(reading, growth.get(reading.track.service, 1.0)) for reading in readings]


def _negligible(peers: Sequence[Track]) -> float:
    """An idle service that doubles its use of something is still idle beside its peers."""
    usual = float(np.median([np.median(np.abs(track.values)) for track in peers]))
    peaks = [peak for track in peers if (peak := np.abs(track.values).max())]
    # Where most are at zero most of the time, it is their occasional bursts that are usual.
    return 0.05 * usual if usual or len(peaks) < 3 else 0.5 * float(np.median(peaks))


def _family(track: Track) -> str:
    return f"{track.kind} {track.name.removeprefix(track.service).partition('{')[0]}"


def _with_zeros(track: Track, longest: Track) -> Track:
    """A count of errors often exists only while there are errors, and one burst would then seem to last for ever."""
    if track.kind != "errors" or not longest.step:
        return track
    step = max(longest.step, float(np.quantile(np.diff(track.times), 0.25)) if len(track.times) > 3 else 0)
    grid = longest.times[:: round(step / longest.step)]
    after = np.searchsorted(track.times, grid)
    edges = np.concatenate(([-np.inf], track.times, [np.inf]))
    # A scrape or two that went missing are no sign of health.
    empty = grid[np.minimum(grid - edges[after], edges[after + 1] - grid) > 2 * step]
    times = np.concatenate((track.times, empty, grid[(grid < track.times[0] - step / 2) & ~np.isin(grid, empty)]))
    values = np.pad(track.values, (0, len(times) - len(track.times)))
    order = np.argsort(times)
    filled = replace(track, times=times[order], values=values[order])
    # Points count as time, so a burst must not have more of them than the calm around it.
    return _thinned(filled, step) if 0 < track.step < step / 1.5 else filled


def _net_of_load(reading: Reading, growth: float) -> Reading:
    """Twice the work for twice the requests is no fault."""
    allowed = growth * _FOLLOWS_TRAFFIC.get(reading.track.kind, 0)
    if reading.finding and growth > 1 and reading.before < reading.after < allowed * reading.before:
        return replace(reading, finding=replace(reading.finding, role=Role.CONTEXT))
    return reading


def _read(track: Track, negligible: float | None) -> Reading:
    times, values, subject = track.times, track.values, f"{track.service} {track.name}"
    shift = _shift(track, negligible)
    if not shift or shift.strength < _WEAKEST:
        cut = max(len(values) * 9 // 10, 1)
        before, after = level(values[:cut]), level(values[cut - 1 :])
        verdict = "had no lasting change" if len(values) >= FEWEST_POINTS else "has too few points to judge"
        text = (
            f"{subject} {verdict} from {stamp(times[0])} to {stamp(times[-1])}: about {number(before)}, "
            f"lately {number(after)}, range {number(values.min())} to {number(values.max())}."
        )
        return Reading(track, before, after, text)
    before = level(values[: shift.start])
    after = float(values[-1]) if track.kind == "restarts" and values[-1] else level(shift.settled(values))
    verb = "fell" if after < before else "climbed" if shift.gradual else "rose"
    headline = f"{track.name} {verb} from {number(before)} to {number(after)}"
    passed = f", until {stamp(times[shift.end])}" if shift.end < len(times) else ""
    text = f"{track.service} {headline} starting {stamp(times[shift.start])}{passed}."
    kind, role = track.kind, Role.LOCAL if track.kind in _LOCAL else Role.SYMPTOM
    if kind == "traffic":
        kind, role = "quiet" if after < before else "busy", Role.CONTEXT
    strength = shift.strength * (0.6 if kind == "other" and after < before else 1)
    onset = float(times[shift.start])
    finding = Finding(track.service, track.source, kind, role, onset, strength, headline, text, shift.gradual)
    finding = replace(finding, signal=track.name.removeprefix(track.service), before=before, after=after)
    return Reading(track, before, after, text, finding)


def _shift(track: Track, negligible: float | None) -> Shift | None:
    values = track.values - min(track.values.min(), 0)
    top, step = float(values.max()), track.step
    if top < 1 / _LARGEST:
        return None
    if track.kind == "restarts" and (np.diff(values) >= 0).all():
        count = float(values[-1] - values[0])
        return (
            Shift(int(np.argmax(values > values[0])), len(values), min(0.3 + 0.2 * count, 1), False) if count else None
        )
    if track.kind == "up":
        return find_rise(1 - values / top, step, Scale(negligible=_NEGLIGIBLE_SHARE))
    if track.kind == "errors":
        # Values above 1 are percentages or counts, of which one in a while is nothing.
        return find_rise(values, step, Scale(negligible=_NEGLIGIBLE_SHARE if top <= 1 else 0.1))
    if track.kind == "memory":
        return find_rise(values, step, Scale(steadiness=0.01, power=2.5))
    if track.kind == "latency":
        return find_rise(values, step, Scale())
    # CPU has a ceiling, so a hog can only multiply it a few times, where latency has none.
    shifts = [find_rise(values, step, Scale(negligible=negligible, power=1.4 if track.kind == "cpu" else 1))]
    if track.kind in ("traffic", "other"):
        shifts.append(find_rise(1 / (values / top + 0.05), step, Scale()))
    return max(filter(None, shifts), key=lambda shift: shift.strength, default=None)


def silences(tracks: Iterable[Track]) -> Iterator[Finding]:
    """Services whose every series ended while those of others went on."""
    latest: dict[str, Track] = {}
    for track in tracks:
        if track.times[-1] > latest.setdefault(track.service, track).times[-1]:
            latest[track.service] = track
    end = max((track.times[-1] for track in latest.values()), default=0.0)
    stopped = [
        track
        for track in latest.values()
        if len(track.times) >= FEWEST_POINTS and end - track.times[-1] > 3 * np.diff(track.times).max()
    ]
    for track in stopped:
        # Many at once is a fault of the monitoring, and an idle service has no latency to report.
        telling = len(stopped) <= max(len(latest) // 3, 1) and track.kind not in ("latency", "errors")
        role, last = Role.LOCAL if telling else Role.CONTEXT, float(track.times[-1])
        text = f"{track.service} has reported no metrics since {stamp(last)}, while other services have."
        yield Finding(track.service, "metrics", "gone", role, last + track.step, 0.95, "its metrics stopped", text)
