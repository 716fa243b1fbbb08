"""Tell the service that is the source from those that are its victims."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from langgraph_ctx.incident.analysis.finding import Finding, Role
from langgraph_ctx.incident.analysis.guesses import ENTRY, may_wait_for
from langgraph_ctx.incident.analysis.services import Calls
from langgraph_ctx.incident.evidence import Change

# How surely a change of each kind marks the place of a fault. Errors spread furthest, and stay as large as they go.
_WEIGHTS = {
    "up": 1.2,
    "gone": 1.2,
    "crash": 1.2,
    "restarts": 1.1,
    "cpu": 1.15,
    "memory": 1.05,
    "disk": 1.0,
    "latency": 0.9,
    "saturation": 0.8,
    "other": 0.8,
    "errors": 0.7,
    "log errors": 0.7,
    "alert": 0.6,
    "standing": 0.6,
    "started": 0.5,
    "quiet": 0.25,
}
# What it takes to say that something is wrong. Resources and unnamed signals move for many innocent reasons.
_ENOUGH = 0.45
_DOUBTFUL = {"cpu": 0.7, "memory": 0.75, "disk": 0.4, "saturation": 0.7, "other": 0.85, "restarts": 0.8}
_DOWN = ("up", "gone", "crash", "restarts")
_MOST_SUSPECTS = 5


@dataclass
class Candidate:
    """What speaks for and against one service."""

    service: str
    findings: list[Finding] = field(default_factory=list)
    """Those that belong to the incident, strongest first."""
    local: float = 0.0
    symptom: float = 0.0
    hint: float = 0.0
    onset: float = math.inf
    change: Change | None = None
    recency: float = 0.0
    accusers: list[Finding] = field(default_factory=list)
    witnesses: list[Finding] = field(default_factory=list)
    """The trouble of its callers, where nothing is known of the service itself."""
    accused: float = 0.0
    victim_of: str | None = None
    explained: float = 0.0
    affected: list[str] = field(default_factory=list)
    score: float = 0.0

    @property
    def trouble(self) -> float:
        return max(self.local, self.symptom, self.accused)

    @property
    def is_felt(self) -> bool:
        is_down = any(one.role is Role.LOCAL and one.kind in _DOWN for one in self.findings)
        return is_down or max(self.symptom, self.accused) > 0.1


@dataclass(frozen=True)
class Scene:
    findings: Sequence[Finding]
    changes: Sequence[Change]
    calls: Calls
    measured: Collection[str]
    """The services whose metrics would have shown errors or latency."""
    subject: str | None
    span: float
    """The seconds that the evidence covers."""
    blur: float
    """Onsets closer than this cannot be put in order."""
    asks_about_restarts: bool = False


def rank(scene: Scene) -> tuple[float | None, list[Candidate]]:
    """The incident's onset and its suspects, likeliest first. Neither, if nothing is clearly wrong."""
    onset = _onset(scene)
    if onset is None:
        return None, []
    cases = _cases(scene, onset)
    calls = scene.calls.with_calls(_accuse(cases, scene))
    _suspect_the_unseen(cases, calls, scene)
    for case in cases.values():
        _explain(case, cases, calls, scene)
        if case.service not in scene.calls:
            _guess(case, cases, scene)
    for case in cases.values():
        case.score = _score(case, cases, calls, scene)
    ranked = sorted(cases.values(), key=lambda case: (-case.score, case.onset, case.service))
    return onset, [case for case in ranked[:_MOST_SUSPECTS] if case.score > 0.12 * ranked[0].score]


def _onset(scene: Scene) -> float | None:
    """The moment that most findings agree on, among those that are enough to call an incident."""
    signs = [one for one in scene.findings if one.role is not Role.CONTEXT and one.kind != "alert"]
    signs = sorted(signs, key=lambda one: -one.strength)[:200]
    alerts = [one for one in scene.findings if one.kind == "alert" and one.role is Role.SYMPTOM]
    if anchors := [one for one in signs if _alarm(one, signs, bool(alerts), scene) >= _ENOUGH]:
        best = max(anchors, key=lambda anchor: _support(anchor, signs, scene))
        return min(
            one.onset for one in anchors if (not one.gradual and _near(one, best.onset, scene) > 0.8) or one is best
        )
    # With nothing measured to go by, what the user or an alert reports needs something to point at.
    standing = [one for one in scene.findings if one.kind == "standing"]
    reported = standing.copy() if alerts else []
    reported += [one for one in (*alerts, *standing) if _change_before(one.service, one.onset, scene)[1] > 0.3]
    reported += [one for one in scene.findings if one.kind in ("started", "restarts") and scene.asks_about_restarts]
    return reported[0].onset if reported else None


def _alarm(finding: Finding, signs: list[Finding], alerting: bool, scene: Scene) -> float:
    """A finding's strength, with what backs it up. Among hundreds of series, two unrelated ones often move together."""
    own = _credible(finding, scene)
    related = {finding.service, *scene.calls.above(finding.service), *scene.calls.below(finding.service)}
    backing: dict[tuple[str, str], float] = defaultdict(float)
    for other in signs:
        key = other.service, other.kind
        if key != (finding.service, finding.kind) and _near(other, finding.onset, scene) > 0.8:
            spreads = Role.SYMPTOM in (finding.role, other.role) and other.service in related
            weight = 1 if other.service == finding.service else 0.7 if spreads else 0.3
            backing[key] = max(backing[key], weight * min(_credible(other, scene), own))
    first, second, *_ = *sorted(backing.values(), reverse=True), 0.0, 0.0
    changed = _change_before(finding.service, finding.onset, scene)[1]
    complained_of = finding.role is Role.SYMPTOM and scene.subject in {
        finding.service,
        *scene.calls.above(finding.service),
    }
    return own + 0.5 * first + 0.3 * second + 0.15 * changed + max(0.2 * alerting, 0.06 * complained_of)


def _credible(finding: Finding, scene: Scene) -> float:
    """Errors in the log of a measured service mean less, unless its metrics say so too."""
    doubt = 0.7 if finding.kind == "log errors" and finding.service in scene.measured else 1
    return finding.strength * _DOUBTFUL.get(finding.kind, doubt)


def _support(anchor: Finding, signs: list[Finding], scene: Scene) -> float:
    """What users feel counts for more than a busy machine, and most on the way to the service they ask about."""
    path = {scene.subject, *scene.calls.below(scene.subject)} if scene.subject else set()
    best: dict[tuple[str, str], float] = defaultdict(float)
    for one in signs:
        weight = _credible(one, scene) ** 2 * (2 if one.service in path else 1)
        distance = abs(one.onset - anchor.onset) / _tolerance(scene)
        best[one.service, one.kind] = max(best[one.service, one.kind], weight / (1 + distance**2))
    return sum(best.values())


def _tolerance(scene: Scene) -> float:
    return max(3 * scene.blur, 0.06 * scene.span)


def _near(finding: Finding, onset: float, scene: Scene) -> float:
    """1 for a finding that began with the incident. A leak may well begin long before, and an alert comes after."""
    gap = finding.onset - onset
    if finding.kind == "standing" or (gap < 0 and (finding.gradual or finding.kind == "memory")):
        return 0.9
    if gap > 0 and finding.kind in ("alert", *_DOWN):
        return 0.9
    floor = 0.5 if gap > 0 else 0.3
    return floor + (1 - floor) / (1 + (gap / _tolerance(scene) / 1.5) ** 2)


def _cases(scene: Scene, onset: float) -> dict[str, Candidate]:
    def weight(finding: Finding) -> float:
        return finding.strength * _WEIGHTS.get(finding.kind, 0.05) * _near(finding, onset, scene)

    cases: dict[str, Candidate] = {}
    for finding in sorted(scene.findings, key=weight, reverse=True):
        if finding.service and (finding.role is not Role.CONTEXT or _near(finding, onset, scene) > 0.8):
            cases.setdefault(finding.service, Candidate(finding.service)).findings.append(finding)
    for change in scene.changes:
        if change.service:
            cases.setdefault(change.service, Candidate(change.service))
    for case in cases.values():
        totals = {}
        for role in Role:
            # Several series of one kind are one piece of evidence, and a second kind adds a little.
            kinds = {one.kind: weight(one) for one in reversed(case.findings) if one.role is role}
            if role is Role.CONTEXT:
                kinds = {kind: value for kind, value in kinds.items() if kind in ("standing", "started", "quiet")}
            elif {one.kind for one in case.findings if one.role is not Role.CONTEXT} == {"disk"}:
                # Snapshots and compactions come at any time. Disk work that hurts costs CPU or time as well.
                kinds = {kind: 0.6 * value for kind, value in kinds.items()}
            first, second, *_ = *sorted(kinds.values(), reverse=True), 0.0, 0.0
            totals[role] = first + 0.15 * second
        case.local, case.symptom, case.hint = totals[Role.LOCAL], totals[Role.SYMPTOM], totals[Role.CONTEXT]
        signs = [one for one in case.findings if one.role is not Role.CONTEXT and weight(one) > 0.5 * case.trouble]
        case.onset = min((one.onset for one in signs), default=onset)
        options = [
            _change_before(case.service, time, scene) for time in (case.onset, *(one.onset for one in signs[:1]))
        ]
        if any(one.gradual for one in signs):
            # Where a ramp begins is known only roughly.
            options.append(_change_before(case.service, case.onset, scene, slack=0.1 * scene.span))
        latest, case.recency = max(options, key=lambda option: option[1])
        case.change = latest if case.recency > 0.2 else None
    return cases


def _change_before(service: str, onset: float, scene: Scene, slack: float = 0.0) -> tuple[Change | None, float]:
    """The last change to a service before its trouble, with a weight that halves every six minutes."""
    latest = onset + max(slack, min(scene.blur, 60))
    changes = [one for one in scene.changes if one.service in (service, "") and one.time <= latest]

    def weight(change: Change) -> float:
        # One recorded just after the onset may be a rollout logged at its end, or already the attempt at a cure.
        # Within seconds it is neither: an onset is only known to the nearest sample.
        recency = 0.6 if change.time > onset + 10 else 0.5 ** (max(onset - change.time, 0) / 360)
        return float(recency * (1 if change.service else 0.4))

    best = max(changes, key=weight, default=None)
    return best, weight(best) if best else 0.0


def _accuse(cases: dict[str, Candidate], scene: Scene) -> list[tuple[str, str]]:
    """Passes blame to the services that others' errors name, and gives the calls that those errors reveal."""
    revealed = []
    for case in list(cases.values()):
        below = scene.calls.below(case.service)
        above = scene.calls.above(case.service)
        for finding in case.findings:
            for name in finding.blames:
                if name not in below and (name in above or ENTRY.search(name)):
                    continue
                accused = cases.setdefault(name, Candidate(name, onset=finding.onset))
                # A service that looks well by its own metrics may be named only because its caller is misconfigured.
                doubted = name in scene.measured and max(accused.local, accused.symptom, accused.hint) < 0.1
                credit = (0.45 if doubted else 1.0) * (1 - 0.7 * case.recency)
                accused.accused = max(accused.accused, credit * finding.strength * _WEIGHTS[finding.kind])
                accused.accusers.append(finding)
                revealed.append((case.service, name))
    return revealed


def _suspect_the_unseen(cases: dict[str, Candidate], calls: Calls, scene: Scene) -> None:
    """When all the callers of an unmeasured service fail at once, and nothing else links them, it is the link."""
    failing = {name: case for name, case in cases.items() if case.symptom > 0.25}
    lowest = {
        name
        for name in failing
        if not any(cases[n].trouble > 0.25 for n in calls.callees(name) if n in cases and n in scene.measured)
    }
    for name in {callee for caller in lowest for callee in calls.callees(caller)} - set(scene.measured):
        callers = [caller for caller, hops in calls.above(name).items() if hops == 1]
        if len(lowest.intersection(callers)) > 1 and set(callers) <= set(failing):
            case = cases.setdefault(name, Candidate(name, onset=min(failing[caller].onset for caller in callers)))
            case.accused = max(case.accused, max(failing[caller].symptom for caller in callers))
            case.witnesses = [failing[caller].findings[0] for caller in callers]


def _explain(case: Candidate, cases: dict[str, Candidate], calls: Calls, scene: Scene) -> None:
    """A service is a victim as far as something it depends on is in comparable trouble, and was no later."""
    if not (own := case.symptom or case.trouble):
        return
    worst = 0.0
    for name, hops in calls.below(case.service).items():
        if not (other := cases.get(name)):
            continue
        # A busy machine that answers as quickly as ever is hurting nobody.
        harm = other.trouble * (1 if other.is_felt or name not in scene.measured else 0.4)
        share = min(harm / (0.7 * min(own, 0.8)), 1.0) ** 2
        if other.onset > case.onset + _tolerance(scene):
            share *= 0.4
        if hops > 1 and not _reaches(case.service, name, cases, calls, scene):
            share *= 0.5
        # A dependency that is being sent more work than before is suffering from its caller.
        if any(one.kind == "busy" for one in other.findings) and not any(one.kind == "busy" for one in case.findings):
            share *= 0.6 - 0.5 * case.recency
        if case.service in calls.below(name) and other.trouble <= case.trouble:
            share = 0.0
        if share > 0.5:
            other.affected.append(case.service)
        if (share, other.trouble) > (case.explained, worst):
            case.explained, case.victim_of, worst = share, name, other.trouble


def _guess(case: Candidate, cases: dict[str, Candidate], scene: Scene) -> None:
    """With no graph, the signals hint at who waits for whom. A guess goes only half as far as knowing."""
    for other in cases.values():
        if case.symptom and other is not case and may_wait_for(case.findings, other.findings, _tolerance(scene)):
            share = 0.5 * min(other.trouble / (0.7 * min(case.symptom, 0.8)), 1.0) ** 2
            if share > case.explained:
                case.explained, case.victim_of = share, other.service


def _reaches(caller: str, callee: str, cases: dict[str, Candidate], calls: Calls, scene: Scene) -> bool:
    """Whether trouble could have travelled between the two without passing a service that is known to be well."""
    return any(
        callee in calls.below(name) and (name not in scene.measured or (name in cases and cases[name].trouble > 0.1))
        for name in calls.callees(caller)
    )


def _score(case: Candidate, cases: dict[str, Candidate], calls: Calls, scene: Scene) -> float:
    felt = case.is_felt or case.affected or not any(other.symptom > 0.3 for other in cases.values())
    local = case.local * (1 - 0.4 * case.explained) * (1 if felt else 0.6 if case.service in calls else 0.85)
    symptom = max(case.symptom, case.accused) * (1 - 0.8 * case.explained)
    if not calls.callees(case.service) and ENTRY.search(case.service):
        # With no graph to say so, the front door is still where everyone else's trouble shows.
        symptom *= 0.6
    score = max(local, symptom, case.hint) + 0.45 * max(min(local, symptom) - 0.2, 0)
    score += 0.2 * min(case.accused, max(case.local, case.symptom, case.hint)) * (1 - case.explained)
    score *= 1 + 0.08 * min(len(case.affected), 3) + 0.7 * case.recency * (1 - case.explained)

    # A change can break callers while the changed service shows nothing, above all if nothing measures it.
    callers = (cases[name] for name, hops in calls.above(case.service).items() if hops == 1 and name in cases)
    unexplained = max((caller.symptom * (1 - caller.explained) * (1 - caller.recency) for caller in callers), default=0)
    score = max(score, case.recency * unexplained * (0.5 if case.service in scene.measured else 1.3))

    subject = cases.get(scene.subject or "")
    if subject and subject is not case and subject.symptom > 0.2 and subject.service in calls and case.service in calls:
        score *= 1 if case.service in calls.below(subject.service) else 0.7
    return score
