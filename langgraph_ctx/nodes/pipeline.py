"""Joins the five stages into a graph."""

import functools
from collections.abc import Callable
from typing import Any, TypedDict

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph

from langgraph_ctx.nodes.budget import budget
from langgraph_ctx.nodes.call import Call
from langgraph_ctx.nodes.compact import compact
from langgraph_ctx.nodes.order import order
from langgraph_ctx.nodes.retrieve import retrieve
from langgraph_ctx.nodes.select import select

STAGES: dict[str, Callable[[Call], None]] = {
    "select": select,
    "order": order,
    "budget": budget,
    "compact": compact,
    "retrieve": retrieve,
}


class PipelineState(TypedDict):
    call: Any


@functools.cache
def pipeline(drawn: bool = False) -> Any:
    """Runs without checkpoints of its own. LangGraph draws no such subgraph, so `drawn` gives a twin that it does."""
    builder = StateGraph(PipelineState)
    for name, stage in STAGES.items():
        builder.add_node(name, _node(stage))
    for before, after in zip((START, *STAGES), STAGES, strict=False):
        builder.add_edge(before, after)
    return builder.compile(checkpointer=None if drawn else False, name="context")


def _node(stage: Callable[[Call], None]) -> Any:
    def node(state: PipelineState) -> None:
        stage(state["call"])

    return node


def run(call: Call, config: RunnableConfig) -> Call:
    """Traced under the LLM node, but a run of its own: it has no part in the app's streams, steps or interrupts."""
    if isinstance(manager := config.get("callbacks"), BaseCallbackManager) and not manager.handlers:
        for stage in STAGES.values():  # nobody is tracing, and a graph's own steps would cost as much as the work
            stage(call)
        return call
    own: RunnableConfig = {
        "callbacks": config.get("callbacks"),
        "metadata": call.services.described_run,
        "recursion_limit": 2 * len(STAGES),
        "configurable": {"thread_id": call.site.thread or "context"},
    }
    pipeline().invoke({"call": call}, own)
    return call
