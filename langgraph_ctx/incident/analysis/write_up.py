"""Fill a brief: the suspects in words, the evidence with its handles, the timeline and the metrics table."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from langgraph_ctx.incident.analysis.finding import Finding, Role
from langgraph_ctx.incident.analysis.metric_findings import Reading
from langgraph_ctx.incident.analysis.ranking import Candidate, Scene
from langgraph_ctx.incident.evidence import Brief, Change, Event, Evidence, Signal, Suspect

_MOST_SIGNALS = 24
_MOST_STEADY = 6
_MOST_POINTS = 120
_MOST_OTHERS = 8
_MOST_CHANGES = 50


class _Exhibits:
    """Gives each piece of evidence one handle, in the order of first citation."""

    def __init__(self) -> None:
        self.evidence: dict[tuple[str, str], Evidence] = {}
        self.events: dict[str, Event] = {}

    def cite(self, source: str, service: str, text: str) -> str:
        handle = f"E{len(self.evidence) + 1}"
        return self.evidence.setdefault((source, text), Evidence(handle, source, service, text)).handle

    def finding(self, finding: Finding) -> str:
        handle = self.cite(finding.source, finding.service, finding.text)
        self.events[handle] = Event(finding.onset, finding.service, finding.source, finding.headline, handle)
        return handle

    def change(self, change: Change) -> str:
        handle = self.cite("changes", change.service, str(change))
        self.events[handle] = Event(change.time, change.service, "changes", str(change).partition(" ")[2], handle)
        return handle


def write_up(
    brief: Brief, scene: Scene, readings: Sequence[Reading], onset: float | None, cases: list[Candidate]
) -> Brief:
    exhibits = _Exhibits()
    suspects = tuple(_suspect(case, cases, exhibits) for case in cases)
    notable = (one for one in scene.findings if one.role is not Role.CONTEXT or one.kind in ("alert", "standing"))
    for finding in sorted(notable, key=lambda one: (one.kind != "alert", -one.strength))[:_MOST_OTHERS]:
        exhibits.finding(finding)
    nearest = sorted(brief.changes, key=lambda change: abs(change.time - (onset or brief.period.end)))
    for change in nearest[:_MOST_OTHERS]:
        exhibits.change(change)
    signals = tuple(_signal(reading, exhibits) for reading in _shown(readings, cases, brief.service))
    changes = dict.fromkeys([*(case.change for case in cases if case.change), *nearest[:_MOST_CHANGES]])
    return replace(
        brief,
        onset=onset,
        suspects=suspects,
        evidence=tuple(exhibits.evidence.values()),
        timeline=tuple(sorted(exhibits.events.values(), key=lambda event: event.time)),
        signals=signals,
        changes=tuple(sorted(changes, key=lambda change: change.time)),
    )


def _suspect(case: Candidate, cases: list[Candidate], exhibits: _Exhibits) -> Suspect:
    leading = case is cases[0]
    by_kind = {one.kind: one for one in reversed(case.findings)}
    firsts = [one for one in case.findings if by_kind[one.kind] is one]
    signs = [one for one in firsts if one.role is not Role.CONTEXT] or [one for one in firsts if one.kind != "new line"]
    victim = case.explained > 0.5
    # A victim's own deployment is a coincidence, and rolling it back would cure nothing.
    change = None if victim else case.change

    handles = [exhibits.finding(one) for one in signs[: 4 if leading else 2]]
    sentences = ["; ".join(one.headline for one in signs[:2])] if signs else []
    if change:
        handles.insert(min(len(handles), 1), exhibits.change(change))
        what = " ".join(filter(None, ("config change" if change.kind == "config" else change.kind, change.version)))
        gap = case.onset - change.time
        when = f"{_duration(gap)} after" if gap >= 1 else "at about the time of"
        sentences.append(f"{'This' if signs else 'The trouble'} began {when} the {what}")
    if accusers := sorted(case.accusers, key=lambda one: -one.strength):
        handles += [exhibits.finding(one) for one in accusers[: 2 if leading else 1]]
        sentences.append(f"Errors in the log of {_listed([one.service for one in accusers])} name it")
    elif case.witnesses:
        handles += [exhibits.finding(one) for one in case.witnesses[:3]]
        sentences.append("Nothing measures its requests, and all its callers are in trouble")
    if victim:
        sentences.append(f"It is probably a victim of {case.victim_of}, which it depends on")
        handles.append(exhibits.cite("dependencies", case.service, f"{case.service} depends on {case.victim_of}."))
    elif case.affected:
        text = f"{case.service} is a dependency of {_listed(case.affected)}."
        sentences.append(f"Trouble in {_listed(case.affected)} may have spread from it")
        handles.append(exhibits.cite("dependencies", case.service, text))
    elif case.explained > 0.3:
        sentences.append(f"It may only be waiting for {case.victim_of}")
    if leading:
        # The cause may be one routine line, such as a reloaded setting. One from before the blamed change is not.
        since = min(change.time, case.onset) - 5 if change else 0
        new = (one for one in case.findings if one.kind in ("new line", "started") and one.onset >= since)
        handles += [exhibits.finding(one) for one in sorted(new, key=lambda one: abs(one.onset - case.onset))[:2]]

    margin = case.score / cases[1].score if len(cases) > 1 else math.inf
    confidence = "low"
    if leading and case.score >= 0.4 and margin >= 1.15:
        confidence = "high" if case.score >= 0.7 and margin >= 1.6 else "medium"
    score = round(1 - math.exp(-1.5 * case.score), 3)
    return Suspect(case.service, score, confidence, ". ".join(sentences) + ".", tuple(dict.fromkeys(handles)), change)


def _shown(readings: Sequence[Reading], cases: list[Candidate], subject: str | None) -> list[Reading]:
    """Signals that changed, the suspects' first. Then some that did not, since that is evidence too."""
    places = {name: at for at, name in enumerate(dict.fromkeys([*(case.service for case in cases), subject]))}

    def order(reading: Reading) -> tuple[object, ...]:
        strength = reading.finding.strength if reading.finding else 0
        felt = reading.track.kind in ("errors", "latency")
        return places.get(reading.track.service, len(places)), -strength, not felt

    changed = sorted((one for one in readings if one.finding), key=order)
    steady = [one for one in sorted(readings, key=order) if not one.finding]
    return [*changed, *steady[:_MOST_STEADY]][:_MOST_SIGNALS]


def _signal(reading: Reading, exhibits: _Exhibits) -> Signal:
    track = reading.track
    # Counted from the end, which must be in the plot.
    kept = np.arange(len(track.times))[:: -math.ceil(len(track.times) / _MOST_POINTS)][::-1]
    return Signal(
        service=track.service,
        name=track.name,
        kind=track.kind,
        before=_rounded(reading.before),
        after=_rounded(reading.after),
        onset=reading.finding.onset if reading.finding else None,
        handle=exhibits.cite(track.source, track.service, reading.text),
        times=tuple(round(time, 1) for time in track.times[kept].tolist()),
        values=tuple(map(_rounded, track.values[kept].tolist())),
    )


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    names = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
