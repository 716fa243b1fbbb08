"""Refuses a call to a tool that a rule withholds, so that a permission never rests on the prompt's wording."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.prebuilt import ToolNode

from langgraph_ctx.adapters.site import our_state, whole_state
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.prompting.rules import in_force, withheld
from langgraph_ctx.support import private_api


def can_withhold(services: Services) -> bool:
    return any(getattr(rule, "withhold", ()) for rule in services.rules)


def refusal(services: Services, request: Any) -> ToolMessage | None:
    """Judged on the state as it is now, which an approval or a resume may have changed since the model's call."""
    if not services.rules:
        return None
    config, name = request.runtime.config, request.tool_call["name"]
    saved = our_state(config)["saved"]
    step = saved.get("windows", {}).get(saved.get("last"), {}).get("calls", 1)
    state = whole_state(services, config, request.state)
    rule = withheld(in_force(services.rules, state, request.runtime.context, step), name)
    if rule is None:
        return None
    text = f"Refused: the rule {rule.name!r} withholds {name}, so it did not run."
    return ToolMessage(text, tool_call_id=request.tool_call["id"], name=name, status="error")


def guarded(services: Services, tool_node: ToolNode, ours: Sequence[Any]) -> ToolNode:
    """A copy of the node that also runs our tools, and checks the rules just before any tool runs."""

    def check(request: Any, execute: Callable[[Any], Any]) -> Any:
        return refusal(services, request) or execute(request)

    async def acheck(request: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
        return refusal(services, request) or await execute(request)

    wider = private_api.with_tools(tool_node, ours)
    if services.rules:
        private_api.wrap_tools(wider, check, acheck)
    return wider
