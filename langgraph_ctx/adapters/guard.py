"""Stops a call before its tool runs: one that a rule withholds, and one that copies a gap marker of ours.

So a permission never rests on the prompt's wording, and shrinking never damages a user's file.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.prebuilt import ToolNode

from langgraph_ctx.adapters.caller import caller_of
from langgraph_ctx.adapters.copied_gaps import copied_gap
from langgraph_ctx.adapters.location import open_graphs_thread
from langgraph_ctx.adapters.run import running
from langgraph_ctx.adapters.state_fields import whole_state
from langgraph_ctx.compress.views import markers_in
from langgraph_ctx.prompting.rules import Rule, in_force, withheld
from langgraph_ctx.support import private_api
from langgraph_ctx.thread.models import load_state
from langgraph_ctx.thread.services import Services, Settings

_ENFORCES = "ctx_enforces"  # an attribute of a guarded tool node: the rules that it enforces


def withholding_rules(settings: Settings) -> list[Rule]:
    """Those that are known beforehand to withhold something. A function may return more."""
    return [rule for rule in settings.rules if isinstance(rule, Rule) and rule.withhold]


def rule_against(settings: Settings, config: RunnableConfig, state: Any, tool_name: str) -> Rule | None:
    """Judged on the state as it is now, which an approval or a resume may have changed since the model's call."""
    if not settings.rules:
        return None
    state_now = load_state(private_api.read(config, ["ctx"]).get("ctx"))
    window = state_now.windows.get(state_now.last_node)
    rules = in_force(
        settings.rules, whole_state(settings, config, state), running().context, window.calls if window else 1
    )
    return withheld(rules, tool_name)


def run_guarded(services: Services, request: Any, execute: Callable[[Any], Any]) -> Any:
    reason = _withheld(services.settings, request) or _copies_gap(services, request)
    return _refusal(request, reason) if reason else execute(request)


async def arun_guarded(services: Services, request: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
    reason = _withheld(services.settings, request)
    if not reason and markers_in(request.tool_call["args"]):
        reason = await asyncio.to_thread(_copies_gap, services, request)
    return _refusal(request, reason) if reason else await execute(request)


def _withheld(settings: Settings, request: Any) -> str | None:
    name = request.tool_call["name"]
    rule = rule_against(settings, request.runtime.config, request.state, name)
    return f"Refused: the rule {rule.name!r} withholds {name}, so it did not run." if rule else None


def _copies_gap(services: Services, request: Any) -> str | None:
    """An ordinary call has no marker, and costs no more than the look for one."""
    call = request.tool_call
    if call["name"] in services.settings.our_tools or not (markers := markers_in(call["args"])):
        return None
    with services.warnings.surviving("A call could not be checked for gap markers", "It runs as it is."):
        thread = open_graphs_thread(services, request.runtime.config)
        with thread.guard():
            return copied_gap(caller_of(thread, call), markers)
    return None


def _refusal(request: Any, reason: str) -> ToolMessage:
    return ToolMessage(reason, tool_call_id=request.tool_call["id"], name=request.tool_call["name"], status="error")


def guarded(services: Services, tool_node: ToolNode, ours: Sequence[Any]) -> ToolNode:
    """A copy of the node that also runs our tools, and checks each call just before its tool runs."""
    wider = private_api.with_tools(tool_node, ours)
    private_api.wrap_tools(wider, partial(run_guarded, services), partial(arun_guarded, services))
    setattr(wider, _ENFORCES, (*getattr(wider, _ENFORCES, ()), *services.settings.rules))
    return wider


def lets_through(settings: Settings, tool_node: ToolNode) -> bool:
    """Whether the node would run a tool though a rule withholds it."""
    unenforced = [rule for rule in withholding_rules(settings) if rule not in getattr(tool_node, _ENFORCES, ())]
    return any(withheld(unenforced, name) for name in tool_node.tools_by_name)


def tool_nodes(runnables: Sequence[Any]) -> Iterator[ToolNode]:
    """Also those behind `with_config`, `with_retry` and `with_fallbacks`."""
    for runnable in runnables:
        if isinstance(runnable, ToolNode):
            yield runnable
        elif isinstance(runnable, RunnableWithFallbacks):
            yield from tool_nodes(list(runnable.runnables))
        elif isinstance(runnable, RunnableBindingBase):
            yield from tool_nodes([runnable.bound])
