"""The pipeline as nodes that an app wires in by hand, before its LLM node."""

import asyncio
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.config import get_config
from langgraph.runtime import get_runtime

from langgraph_ctx.adapters.exchange import finish, request_of
from langgraph_ctx.adapters.guard import can_withhold
from langgraph_ctx.adapters.site import field_of, locate, messages_of, our_state
from langgraph_ctx.errors import ContextError
from langgraph_ctx.nodes import pipeline
from langgraph_ctx.nodes.call import Call, Inputs, Site
from langgraph_ctx.nodes.order import lay_out
from langgraph_ctx.nodes.outcome import Outcome
from langgraph_ctx.nodes.select import gather_instructions
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.nodes.toolset import recorded_tools
from langgraph_ctx.providers.markers import mark
from langgraph_ctx.support import private_api
from langgraph_ctx.support.cache import Recent
from langgraph_ctx.window.reconcile import reconcile
from langgraph_ctx.window.record import Request


@dataclass(frozen=True)
class Wiring:
    """One LLM node's system prompt and tools, under the name of its window."""

    services: Services
    name: str
    system: Sequence[BaseMessage]
    tools: Sequence[Any]
    our_tools: Sequence[Any]

    def same_as(self, other: "Wiring") -> bool:
        def described(wiring: Wiring) -> list[Any]:
            return [
                *(m.content for m in wiring.system),
                *(tool.hash for tool in self.services.schemas.of(wiring.tools)),
            ]

        return described(self) == described(other)

    def node(self) -> Runnable[Any, Any]:
        drawn = pipeline.pipeline(drawn=True)  # LangGraph finds the subgraph to draw in the closure

        def context(state: Any, config: RunnableConfig) -> dict[str, Any]:
            _ = drawn
            return finish(Outcome(pipeline.run(self._call(state, config), config)), None, None)

        return _node(context, self.name)

    def nodes(self, prefix: str) -> list[tuple[str, Runnable[Any, Any]]]:
        """The call in progress stays in this process. After a restart between two stages it is worked out again."""
        waiting: Recent[str, Call] = Recent(1_000)
        stages = list(pipeline.STAGES.values())

        def stage(at: int, state: Any, config: RunnableConfig) -> dict[str, Any]:
            slot = f"pending:{self.name}"
            fresh = self._call(state, config)
            call = waiting.pop(fresh.inputs.saved.get(slot, "")) if at else None
            if call is None or (call.inputs.messages, call.inputs.notes) != (fresh.inputs.messages, fresh.inputs.notes):
                call = fresh
                for earlier in stages[:at]:
                    earlier(call)
            stages[at](call)
            if at == len(stages) - 1:
                return finish(Outcome(call), None, None)
            token = uuid.uuid4().hex
            waiting.put(token, call)
            return {"ctx": {slot: token}}

        def traced(at: int, name: str) -> Runnable[Any, Any]:  # with the settings that evals read from a trace
            def run(state: Any, config: RunnableConfig) -> dict[str, Any]:
                return stage(at, state, config)

            return RunnableLambda(run, name=f"context.{name}").with_config(metadata=self.services.described_run)

        return [(prefix + name, traced(at, name)) for at, name in enumerate(pipeline.STAGES)]

    def _call(self, state: Any, config: RunnableConfig) -> Call:
        if "ctx" not in private_api.channels(config):
            raise ContextError("This graph's state has no 'ctx' key. Let the state class inherit from ContextState.")
        if can_withhold(self.services) and self.tools and not self.services.guarded:
            raise ContextError("A rule withholds tools, which ToolNode would still run. Use engineer.tool_node(tools).")
        site = locate(self.services, config, self.name)
        if site.detached:
            raise ContextError("A context node cannot pass its request on from a Send. Use attach on the LLM node.")
        return Call(self.services, site, self._inputs(state, **our_state(config)))

    def _inputs(self, state: Any, **ours: Any) -> Inputs:
        messages = messages_of(state, self.services.messages_key)
        return Inputs(messages, system=self.system, tools=self.tools, our_tools=self.our_tools, state=state, **ours)

    def request(self, state: Any, node: str, context: Any, model: Any) -> Request:
        """The request that the context node prepared, from the state alone."""
        scope = node.removesuffix(self.name) + self.services.messages_key
        saved, notes = field_of(state, "ctx"), field_of(state, "ctx_notes") or {}
        call = Call(self.services, Site(node, scope), self._inputs(state, saved=saved, notes=notes, context=context))
        call.changes = reconcile(call.inputs.messages, call.ledger, {}, saved.get("removed", ()))
        gather_instructions(call, step=call.window.calls)
        call.tools = recorded_tools(call)
        lay_out(call)
        if call.free < 0:  # the messages grew after the context node ran, as in a human review
            call = self._refitted(call)
        request = request_of(call)
        return request if model is None else request._replace(messages=mark(model, call.parts))

    def _refitted(self, stale: Call) -> Call:
        """Fitted for this request alone. The next run of the context node commits a boundary."""
        site = locate(self.services, get_config(), self.name, may_rewrite=False)
        return pipeline.run(Call(self.services, site, stale.inputs), get_config())


def find_request(wirings: Mapping[str, Wiring], state: Any, name: str | None, model: Any) -> Request:
    saved = field_of(state, "ctx") or {}
    node = saved.get("last", "")
    if name is not None:
        node = node[: node.rfind("/") + 1] + name
    wiring = wirings.get(node.rpartition("/")[2])
    if wiring is None or node not in saved.get("windows", {}):
        raise ContextError(
            f"No context node {f'named {name!r} ' if name else ''}has run on this state. Add engineer.node() with an "
            "edge to the LLM node, and annotate that node's state with a class that inherits from ContextState."
        )
    try:
        context = get_runtime().context
    except (RuntimeError, AttributeError):  # outside a run
        context = None
    return wiring.request(state, node, context, model)


def _node(func: Callable[..., dict[str, Any]], name: str) -> Runnable[Any, Any]:
    async def afunc(state: Any, config: RunnableConfig) -> dict[str, Any]:
        return await asyncio.to_thread(func, state, config)

    return private_api.node(func, afunc, name)
