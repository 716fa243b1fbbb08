"""Which cases got better or worse since an earlier run."""

from dataclasses import dataclass
from typing import Any, Literal

from langgraph_ctx.evaluation.results import Report, ResultTally

Kind = Literal["worse", "maybe worse", "better", "maybe better", "edited", "new", "gone", "not compared"]


@dataclass(frozen=True)
class CaseChange:
    case: str
    kind: Kind
    before: str  # passes out of answers
    after: str

    def to_json(self) -> dict[str, Any]:
        return {"case": self.case, "kind": self.kind, "before": self.before, "after": self.after}


@dataclass(frozen=True)
class Comparison:
    changes: list[CaseChange]
    unchanged: int
    pass_rate: float | None  # the baseline's
    differs: dict[str, Any]  # of prompt hash, settings and commit: what was, and what is

    @property
    def regressions(self) -> list[CaseChange]:
        return [change for change in self.changes if change.kind == "worse"]

    def to_json(self) -> dict[str, Any]:
        return {
            "changes": [one.to_json() for one in self.changes],
            "unchanged": self.unchanged,
            "pass_rate": self.pass_rate,
            "differs": self.differs,
        }


def compare(before: Report, after: Report) -> Comparison:
    old, new = before.cases, after.cases
    kinds = {name: _kind(old.get(name), new.get(name)) for name in {**new, **old}}
    changes = [
        CaseChange(name, kind, str(old.get(name, "–")), str(new.get(name, "–"))) for name, kind in kinds.items() if kind
    ]
    was, now = provenance(before), provenance(after)
    differs = {key: [was.get(key, []), now.get(key, [])] for key in {**was, **now} if was.get(key) != now.get(key)}
    return Comparison(changes, len(kinds) - len(changes), before.pass_rate, differs)


def provenance(report: Report) -> dict[str, list[str]]:
    """Each value that the results have for the prompt hash, the commit and every setting."""
    found: dict[str, set[str]] = {}
    for result in report.results:
        for key, value in _flat({"prompt": result.prompt_hash, "commit": result.git_commit, **result.settings}):
            found.setdefault(key, set()).add(value)
    return {key: sorted(values) for key, values in found.items()}


def _flat(values: dict[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    pairs = []
    for key, value in values.items():
        if isinstance(value, dict):
            pairs += _flat(value, f"{prefix}{key}.")
        elif value is not None:
            pairs.append((prefix + key, str(value)))
    return pairs


def _kind(old: ResultTally | None, new: ResultTally | None) -> Kind | None:
    if old is None or new is None:
        return "new" if old is None else "gone"
    if old.rate == new.rate:
        return None
    if old.rate is None or new.rate is None or old.interval is None:
        return "not compared"
    if old.results[0].fingerprint != new.results[0].fingerprint:
        return "edited"
    low, high = old.interval  # a rate within it could be chance
    if new.rate < old.rate:
        return "worse" if new.rate < low else "maybe worse"
    return "better" if new.rate > high else "maybe better"
