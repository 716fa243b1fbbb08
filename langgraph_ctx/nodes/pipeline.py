"""Joins the five stages. `stages` is the whole of a call; the rest lets LangGraph run and show them one by one."""

import functools
from collections.abc import Iterator
from typing import Any, TypedDict

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph

from langgraph_ctx.nodes.budget import budget
from langgraph_ctx.nodes.compact import compact
from langgraph_ctx.nodes.draft import Inputs, Prepared
from langgraph_ctx.nodes.order import order
from langgraph_ctx.nodes.recall import Search
from langgraph_ctx.nodes.retrieve import retrieve
from langgraph_ctx.nodes.select import select
from langgraph_ctx.thread.thread import Thread

STAGES = ("select", "order", "budget", "compact", "retrieve")


def stages(thread: Thread, inputs: Inputs) -> Iterator[object]:
    """Pauses after each stage, with its result."""
    yield (selected := select(thread, inputs))
    yield (ordered := order(selected))
    yield (plan := budget(ordered, Search(ordered)))
    yield (compacted := compact(ordered, plan))
    retrieved = retrieve(compacted, plan)
    events = [*selected.events, *ordered.events, *compacted.events, *retrieved.events]
    shortened = frozenset((*selected.branch.ledger.views, *retrieved.draft.branch.ledger.views))
    yield Prepared(retrieved.draft, plan, events, shortened)


class Progress:
    """A call between two stages. It is opaque to LangGraph, which would stream any messages in a state as replies."""

    def __init__(self, thread: Thread, inputs: Inputs) -> None:
        self.thread, self.inputs = thread, inputs
        self._stages = stages(thread, inputs)
        self._done = 0
        self._result: object = None

    def run_through(self, stage: str) -> None:
        while self._done <= STAGES.index(stage):
            self._result = next(self._stages)
            self._done += 1

    def finish(self) -> Prepared:
        self.run_through(STAGES[-1])
        assert isinstance(self._result, Prepared)
        return self._result

    def __repr__(self) -> str:
        """What a trace shows."""
        shown = f"node={self.thread.site.node!r}, done={STAGES[: self._done]}"
        if isinstance(self._result, Prepared):
            shown += f", sections={self._result.draft.sections}, boundary={self._result.plan.boundary!r}"
        return f"Call({shown})"


def prepare(config: RunnableConfig, thread: Thread, inputs: Inputs) -> Prepared:
    """Traced under the LLM node, but a run of its own: it has no part in the app's streams, steps or interrupts."""
    progress, callbacks = Progress(thread, inputs), config.get("callbacks")
    unobserved = isinstance(callbacks, BaseCallbackManager) and not callbacks.handlers
    if not unobserved:  # a graph's own steps cost as much as the work, so they are taken only for a tracer
        own: RunnableConfig = {
            "callbacks": callbacks,
            "metadata": thread.settings.trace_metadata,
            "recursion_limit": 2 * len(STAGES),
            "configurable": {"thread_id": thread.site.thread or "context"},
        }
        graph().invoke({"call": progress}, own)
    return progress.finish()


class _State(TypedDict):
    call: Any


@functools.cache
def graph(drawn: bool = False) -> Any:
    """Runs without checkpoints of its own. LangGraph draws no such subgraph, so `drawn` gives a twin that it does."""
    builder = StateGraph(_State).add_sequence([(stage, _node(stage)) for stage in STAGES]).add_edge(START, STAGES[0])
    return builder.compile(checkpointer=None if drawn else False, name="context")


def _node(stage: str) -> Any:
    def node(state: _State) -> None:
        state["call"].run_through(stage)

    return node
