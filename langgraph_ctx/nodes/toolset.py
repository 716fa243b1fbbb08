"""Chooses the tools of a request."""

from collections.abc import Callable

from langgraph_ctx.nodes.call import RECALL_TOOL, Call
from langgraph_ctx.window.problems import ContextError
from langgraph_ctx.window.schemas import Tool


def choose_tools(call: Call, query: Callable[[], str]) -> None:
    schemas = call.services.schemas
    theirs, ours = schemas.of(call.inputs.tools), schemas.of(call.inputs.our_tools)
    if clash := {tool.name for tool in theirs} & {tool.name for tool in ours}:
        raise name_clash(clash)
    call.tools = theirs
    if sum(tool.tokens for tool in ours) <= call.room // 3:  # in a tiny window they cost more than they bring
        call.tools = [*theirs, *ours]
    call.window.can_recall = call.inputs.binds_recall or any(tool.name == RECALL_TOOL for tool in call.tools)


def recorded_tools(call: Call) -> list[Tool]:
    """The tools that the last run of the pipeline chose."""
    choose_tools(call, str)
    return call.tools


def name_clash(names: set[str]) -> ContextError:
    return ContextError(
        f"The app has its own tool named {', '.join(sorted(names))}, and so has langgraph-ctx. "
        "Rename the app's tool, or switch ours off with ContextEngineer(tools=False)."
    )
