"""Who may depend on whom, where no graph says so."""

import re
from collections.abc import Sequence

from langgraph_ctx.incident.analysis.finding import Finding, Role

ENTRY = re.compile(r"(?i)front|gateway|ingress|proxy|nginx|\bedge\b|\bweb\b|\bui\b|load.?(?:gen|test|balancer)")
# Retries and repeated calls multiply a delay on its way up, but not without bound.
_MOST_AMPLIFIED = 30
_STRAINED = 0.3


def may_wait_for(caller: Sequence[Finding], callee: Sequence[Finding], tolerance: float) -> bool:
    """Whether one service's slowness looks like the result of the other's trouble."""
    # One noisy signal can misplace its onset by minutes, so any two that began together will do.
    slowed = [one.onset for one in caller if one.kind == "latency"]
    together = any(abs(one.onset - at) <= tolerance for one in callee if one.role is not Role.CONTEXT for at in slowed)
    if not together or ENTRY.search(callee[0].service):
        return False
    own, theirs = _strain(caller), _strain(callee)
    return theirs > 2 * own or (theirs >= own and _includes(caller, callee))


def _includes(caller: Sequence[Finding], callee: Sequence[Finding]) -> bool:
    """A caller's time includes its callee's, so of two that slow down together the usually quicker is the callee."""
    slowed = {one.signal: one for one in callee if one.kind == "latency"}
    pairs = [(one, slowed[one.signal]) for one in caller if one.kind == "latency" and one.signal in slowed]
    return (
        bool(pairs)
        and all(above.before > 1.3 * below.before for above, below in pairs)
        and any(above.after - above.before < _MOST_AMPLIFIED * (below.after - below.before) for above, below in pairs)
    )


def _strain(findings: Sequence[Finding]) -> float:
    """How far a service's CPU rose. Waiting for another costs memory and sockets, but no CPU."""
    strongest = max((one.strength for one in findings if one.kind == "cpu"), default=0.0)
    return strongest if strongest >= _STRAINED else 0.0
