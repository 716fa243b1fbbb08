"""Puts the pipeline in front of the LLM nodes of an existing `StateGraph`."""

import asyncio
import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, TypedDict, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolNode

from langgraph_ctx.adapters.attached_node import Setup, Visit
from langgraph_ctx.adapters.guard import can_withhold, guarded
from langgraph_ctx.errors import ContextError
from langgraph_ctx.nodes.pipeline import pipeline
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.nodes.toolset import name_clash
from langgraph_ctx.state import merge_context
from langgraph_ctx.support import private_api
from langgraph_ctx.window.notes import merge_notes

Builder = TypeVar("Builder", bound=StateGraph[Any, Any, Any, Any])
_MARK = "langgraph_ctx"


class _Channels(TypedDict, total=False):
    ctx: Annotated[dict[str, Any], merge_context]
    ctx_notes: Annotated[dict[str, Any], merge_notes]


def attach(
    services: Services, ours: Sequence[BaseTool], builder: Builder, names: Sequence[str], setup: Setup
) -> Builder:
    _check(builder, names)
    wider = copy.copy(builder)
    for name, value in vars(builder).items():
        if isinstance(value, dict | set):
            setattr(wider, name, copy.copy(value))
    wider.branches.update({start: dict(branches) for start, branches in builder.branches.items()})
    wider.compiled = False
    private_api.add_channels(wider, _Channels)

    likely: list[BaseTool] = []
    runnable: Sequence[BaseTool] = ()
    for name, spec in builder.nodes.items():
        if isinstance(tool_node := spec.runnable, ToolNode):
            theirs = [tool for tool in tool_node.tools_by_name.values() if not any(tool is own for own in ours)]
            if clash := {tool.name for tool in theirs} & {tool.name for tool in ours}:
                raise name_clash(clash)
            likely, runnable = [*likely, *theirs], ours
            wider.nodes[name] = replace(spec, runnable=guarded(services, tool_node, ours))
    if can_withhold(services) and not any(isinstance(spec.runnable, ToolNode) for spec in builder.nodes.values()):
        raise ContextError("A rule withholds tools, and that is enforced in a ToolNode. Run the graph's tools in one.")
    for name in dict.fromkeys(names):
        spec = builder.nodes[name]
        wrapped = _wrap(
            services,
            name,
            spec.runnable,
            Setup(setup.system, tools=setup.tools, complete=setup.complete, likely_tools=likely),
            runnable,
        )
        wider.nodes[name] = replace(spec, runnable=wrapped, metadata={**(spec.metadata or {}), _MARK: True})
    return wider


def _check(builder: Any, names: Sequence[str]) -> None:
    if not isinstance(builder, StateGraph):
        raise ContextError(
            f"attach takes a StateGraph before it is compiled, not a {type(builder).__name__}. Pass the builder "
            "(graph.builder), or give create_agent middleware=[engineer.middleware()]."
        )
    known = ", ".join(map(repr, builder.nodes))
    if not names:
        raise ContextError(f"Name the nodes that call a model: attach(builder, 'agent'). This graph has {known}.")
    for name in names:
        if name not in builder.nodes:
            raise ContextError(f"The graph has no node {name!r}. It has {known}. Attach after adding the nodes.")
        if (builder.nodes[name].metadata or {}).get(_MARK):
            raise ContextError(f"Node {name!r} is attached already. Attach each node once.")
    for key, reducer in (("ctx", merge_context), ("ctx_notes", merge_notes)):
        if key in builder.channels and getattr(builder.channels[key], "operator", None) is not reducer:
            raise ContextError(f"The graph's state has its own key {key!r}, which langgraph-ctx needs. Rename it.")


def _wrap(services: Services, name: str, inner: Any, setup: Setup, ours: Sequence[BaseTool]) -> Runnable[Any, Any]:
    # LangGraph looks in a node's closure for the subgraph to draw and to show the state of.
    drawn = private_api.subgraph_of(inner) or pipeline(drawn=True)
    parts = (inner,)

    def run(state: Any, config: RunnableConfig) -> Any:
        _ = drawn
        visit = Visit(services, setup, ours, state, config)
        try:
            with visit.running():
                output = parts[0].invoke(visit.windowed_state(), config)
        except Exception as error:
            visit.exchange.failed(error)
            raise
        return visit.finish(output)

    async def arun(state: Any, config: RunnableConfig) -> Any:
        visit = await asyncio.to_thread(Visit, services, setup, ours, state, config)
        try:
            with visit.running():
                output = await parts[0].ainvoke(visit.windowed_state(), config)
        except Exception as error:
            await asyncio.to_thread(visit.exchange.failed, error)
            raise
        return await asyncio.to_thread(visit.finish, output)

    return private_api.node(run, arun, name)
