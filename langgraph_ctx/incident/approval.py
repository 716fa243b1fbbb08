"""The only way to a restart or a rollback: a person's yes to one exact command."""

import time
from dataclasses import dataclass
from typing import Literal

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from langgraph_ctx.incident.actions import Refused, is_yes
from langgraph_ctx.incident.at_most_once import at_most_once
from langgraph_ctx.incident.evidence import Brief, Period
from langgraph_ctx.incident.recommendation import Policy, related_change
from langgraph_ctx.incident.sources import Sources
from langgraph_ctx.incident.sources.protocols import readable
from langgraph_ctx.incident.state import IncidentState, Json
from langgraph_ctx.support import private_api


@dataclass(frozen=True)
class Approval:
    sources: Sources
    policy: Policy
    store: BaseStore | None

    def approve(self, state: IncidentState) -> Command[Literal["act", "close"]]:
        report = state["report"]
        advice = report["recommendation"]
        if not advice["command"]:
            return Command(goto="close")
        asked = {"kind": "approval", "question": f"{advice['text']} Run this command?", "default": "no"}
        shown = {key: advice[key] for key in ("action", "service", "command")}
        if is_yes(interrupt({**asked, **shown, "summary": report["summary"]})):
            return Command(goto="act")
        return Command(goto="close", update=_with_outcome(state, {"status": "declined", "detail": "Nothing was run."}))

    def act(self, state: IncidentState, config: RunnableConfig) -> Json:
        store = self.store or get_runtime().store
        forgetful = isinstance(store, InMemoryStore) and not isinstance(private_api.checkpointer(config), InMemorySaver)
        if store is None or forgetful:
            detail = (
                "There is no lasting store to note the attempt in, so a crash could repeat it. Pass storage=FOLDER."
            )
            return _with_outcome(state, {"status": "refused", "detail": detail})
        return _with_outcome(state, at_most_once(store, state["run"], lambda: self._run(state)))

    def _run(self, state: IncidentState) -> Json:
        """An answer may come hours later, to another process with other settings, so the rules are applied again."""
        brief, advice = Brief.from_json(state["brief"]), state["report"]["recommendation"]
        action, service = advice["action"], advice["service"]
        change = related_change(brief, service, chosen_by_model=True) if advice["change"] else None
        try:
            if self.policy.command(brief, action, service, change) != advice["command"]:
                raise Refused("The configured command is no longer the one that was approved. Investigate again.")
            if action == "rollback":
                self._check_unchanged(brief, service)
        except Refused as refusal:
            return {"status": "refused", "detail": str(refusal)}
        assert self.policy.actions
        return self.policy.actions.run(advice["command"])

    def _check_unchanged(self, brief: Brief, service: str) -> None:
        """If someone has rolled back meanwhile, undoing that would bring the fault back."""
        if (source := self.sources.changes) is None:
            return
        since = Period(brief.period.end - 1, max(time.time(), brief.period.end))  # times may be whole seconds
        for change in readable("changes", lambda: source.changes(since, service), []):
            if change.service == service and change not in brief.changes:
                raise Refused(f"{service} has changed since the investigation ({change}). Investigate again.")


def _with_outcome(state: IncidentState, outcome: Json) -> Json:
    return {"report": {**state["report"], "outcome": {"output": "", **outcome}}}
