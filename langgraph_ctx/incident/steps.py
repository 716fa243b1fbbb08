"""The steps that need no model: the first pass, the report, and closing the investigation."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Overwrite

from langgraph_ctx.incident.analysis import first_pass
from langgraph_ctx.incident.evidence import Missing
from langgraph_ctx.incident.first_pass_message import first_pass_message, reminder
from langgraph_ctx.incident.knowledge import Knowledge
from langgraph_ctx.incident.opening import read_opening
from langgraph_ctx.incident.recommendation import Policy
from langgraph_ctx.incident.report import build_report
from langgraph_ctx.incident.sources import Sources
from langgraph_ctx.incident.sources.protocols import readable
from langgraph_ctx.incident.state import IncidentState, Json
from langgraph_ctx.incident.tools import FIRST_PASS


@dataclass(frozen=True)
class Steps:
    sources: Sources
    knowledge: Knowledge
    policy: Policy
    lookback: float
    clock: Callable[[], float]

    def first_pass(self, state: IncidentState) -> Json:
        opening = read_opening(state, self.policy.namespace)
        sources = opening.among(self.sources)
        now = self.clock() if opening.now is None else opening.now
        brief = first_pass(sources, opening.query, now=now, lookback=self.lookback, service=opening.service)
        if self.policy.namespace:
            self.policy.namespace.check(brief.service)
        topic = " ".join([opening.query, *(suspect.service for suspect in brief.suspects[:1])])
        gaps: list[Missing] = []
        runbooks = list(readable("runbooks", lambda: self.knowledge.runbook(brief), gaps))
        found: Json = {
            "past_incidents": list(readable("past incidents", lambda: self.knowledge.past_incidents(topic), gaps)),
            "runbook": runbooks[0] if runbooks else None,
            "brief": brief.to_json(),
        }
        found["brief"]["missing"] += [gap.to_json() for gap in gaps]
        run = uuid.uuid4().hex
        asked = opening.message or run
        # The brief quotes logs, so it comes as a tool's result and never as the user's words.
        call = {"name": FIRST_PASS, "args": {}, "id": f"call_{run[:24]}"}
        messages: list[BaseMessage] = [
            *([] if opening.message else [HumanMessage(opening.query, id=asked)]),
            AIMessage("", tool_calls=[call]),
            ToolMessage(first_pass_message(found), name=FIRST_PASS, tool_call_id=call["id"]),
        ]
        # A thread may hold several investigations in turn. Each starts with nothing of the one before.
        return {
            **found,
            "run": run,
            "asked": asked,
            "messages": messages,
            "ctx_notes": {"first pass": reminder(brief), **({"task": opening.query} if "run" in state else {})},
            "evidence": Overwrite({item.handle: item.to_json() for item in brief.evidence}),
            "failures": Overwrite([]),
            "rejections": Overwrite([]),
            "conclusion": {},
            "report": {},
            "excused": {},
            "turns": 0,
            "reminded": False,
            "stopped": "",
        }

    def write_report(self, state: IncidentState, config: RunnableConfig) -> Json:
        thread = config.get("configurable", {}).get("thread_id")
        report = build_report(state, None if thread is None else str(thread), self.policy)
        self.knowledge.remember(state["run"], report)  # now, since the approval may never be answered
        return {"report": report}

    def close(self, state: IncidentState) -> Json:
        report = state["report"]
        lines = [report["summary"], report["recommendation"]["text"]]
        if outcome := report["outcome"]:
            self.knowledge.remember(state["run"], report)
            lines.append(f"Outcome: {outcome['status']}. {outcome['detail']}")
        return {"messages": [AIMessage("\n\n".join(lines))]}
