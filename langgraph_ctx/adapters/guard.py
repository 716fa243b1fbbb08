"""Refuses a call to a tool that a rule withholds, so that a permission never rests on the prompt's wording."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.prebuilt import ToolNode

from langgraph_ctx.adapters.run import running
from langgraph_ctx.adapters.state_fields import whole_state
from langgraph_ctx.prompting.rules import Rule, in_force, withheld
from langgraph_ctx.support import private_api
from langgraph_ctx.thread.models import load_state
from langgraph_ctx.thread.services import Settings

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


def refusal(settings: Settings, request: Any) -> ToolMessage | None:
    name = request.tool_call["name"]
    rule = rule_against(settings, request.runtime.config, request.state, name)
    if rule is None:
        return None
    text = f"Refused: the rule {rule.name!r} withholds {name}, so it did not run."
    return ToolMessage(text, tool_call_id=request.tool_call["id"], name=name, status="error")


def guarded(settings: Settings, tool_node: ToolNode, ours: Sequence[Any]) -> ToolNode:
    """A copy of the node that also runs our tools, and checks the rules just before any tool runs."""

    def check(request: Any, execute: Callable[[Any], Any]) -> Any:
        return refusal(settings, request) or execute(request)

    async def acheck(request: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
        return refusal(settings, request) or await execute(request)

    wider = private_api.with_tools(tool_node, ours)
    if settings.rules:
        private_api.wrap_tools(wider, check, acheck)
        setattr(wider, _ENFORCES, (*getattr(wider, _ENFORCES, ()), *settings.rules))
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
