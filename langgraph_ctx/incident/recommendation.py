"""From the first suspect to an action, and to the exact command that a person will be asked about."""

from dataclasses import dataclass

from langgraph_ctx.errors import log
from langgraph_ctx.incident.actions import Actions, Namespace, Refused
from langgraph_ctx.incident.evidence import Brief, Change, stamp
from langgraph_ctx.incident.state import Json

_RESTART_HELPS = ("memory", "up")


@dataclass(frozen=True)
class Policy:
    actions: Actions | None
    namespace: Namespace | None

    def command(self, brief: Brief, action: str, service: str, change: Change | None) -> list[str]:
        if self.namespace:
            self.namespace.check(service)
        if not (self.actions and self.namespace):
            raise Refused(f"No {action} command is configured.")
        if change and action != "restart":
            # Commands such as `kubectl rollout undo` undo the newest change, whichever one is to blame.
            later = [c for c in brief.changes if c.service == service and c.time > change.time]
            if any(_is_config(c) == _is_config(change) for c in later):
                raise Refused(f"{service} has been changed again since, so a rollback might undo the wrong change.")
        name = "rollback_config" if action == "rollback" and change and _is_config(change) else action
        return self.actions.command(name, service, self.namespace, change)


def related_change(brief: Brief, service: str, chosen_by_model: bool) -> Change | None:
    """The change that the first pass blames. A model that wants a rollback without one gets the newest."""
    blamed = next((suspect.change for suspect in brief.suspects if suspect.service == service), None)
    if blamed or not chosen_by_model:
        return blamed
    return max((c for c in brief.changes if c.service == service), key=lambda c: c.time, default=None)


def computed_action(brief: Brief) -> str:
    if not brief.suspects or (first := brief.suspects[0]).confidence == "low":
        return "none"
    if first.change:
        return "rollback" if first.change.service == first.service else "none"
    changed = [s.kind for s in brief.signals if s.service == first.service and s.onset is not None]
    return "restart" if any(kind in _RESTART_HELPS for kind in changed) else "none"


def recommend(brief: Brief, action: str, service: str | None, change: Change | None, policy: Policy) -> Json:
    if service is None or action == "none":
        text = f"Look into {service} by hand." if service else "Change nothing yet, and go through the checks by hand."
        text += f" Start with its change of {stamp(change.time)}." if change else ""
        return {"action": "none", "service": service, "text": text, "command": None, "refused": None}
    result = {"action": action, "service": service, "text": _text(action, service, change)}
    try:
        return {**result, "command": policy.command(brief, action, service, change), "refused": None}
    except Refused as refusal:
        log.warning("No command can be offered for the recommended action.", exc_info=True)
        return {**result, "command": None, "refused": str(refusal)}


def _text(action: str, service: str, change: Change | None) -> str:
    if action == "restart":
        return f"Restart {service}. That buys time, and does not remove the cause."
    if change is None:
        return f"Roll back {service}."
    versions = (f" from {change.version}" if change.version else "") + (
        f" to {change.previous}" * bool(change.previous)
    )
    what = "config change" if _is_config(change) else "deployment"
    return f"Roll back {service}{versions}, undoing the {what} of {stamp(change.time)}."


def _is_config(change: Change) -> bool:
    return change.kind == "config"
