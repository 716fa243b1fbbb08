"""Upgrades stored eval results and investigations. Each function takes plain JSON of any age and gives the current."""

from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]


def upgrade_eval_result(result: Mapping[str, Any]) -> Json:
    """Gives each turn `tool_results`, which format 1 lacks. A resumed run can hold such turns under a newer header."""
    return {**result, "turns": [_with_defaults(turn, tool_results=[]) for turn in result["turns"]]}


def upgrade_incident_report(report: Mapping[str, Any]) -> Json:
    """Adds `recovery` and `follow_ups`. An empty report is one that is not written yet."""
    return _with_defaults(report, recovery=None, follow_ups=[]) if report else {}


def upgrade_incident_state(state: Mapping[str, Any]) -> Json:
    """Upgrades the report, and adds `taken`: the actions that have run on the thread."""
    if "brief" not in state:  # no investigation has begun
        return dict(state)
    taken = state["taken"] if "taken" in state else _action_in_report(state)
    return {**state, "report": upgrade_incident_report(state["report"]), "taken": taken}


def _action_in_report(state: Mapping[str, Any]) -> list[Json]:
    """Before `taken`, only the report told of an action, and not of its time. The period's end stands in for that."""
    report = state["report"]
    outcome = report.get("outcome")
    if not outcome or outcome["status"] not in ("done", "unknown", "failed"):
        return []
    advice = {key: report["recommendation"][key] for key in ("action", "service", "change")}
    return [{**advice, "run": state["run"], "status": outcome["status"], "time": state["brief"]["period"][1]}]


def _with_defaults(stored: Mapping[str, Any], **defaults: Any) -> Json:
    return {**stored, **{key: value for key, value in defaults.items() if key not in stored}}
