"""Runs an app's own LLM node, unedited, on the window instead of the whole channel."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.context import register_configure_hook
from langgraph.types import Command

from langgraph_ctx.adapters.exchange import Exchange
from langgraph_ctx.adapters.node_output import Echo, with_field
from langgraph_ctx.adapters.site import as_messages, locate, messages_of, our_state, whole_state
from langgraph_ctx.compress.side_call import SIDE_CALL
from langgraph_ctx.nodes.call import RECALL_TOOL, Inputs
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.support import private_api
from langgraph_ctx.support.cache import Recent
from langgraph_ctx.window.messages import wire_hash
from langgraph_ctx.window.tokens import PER_REQUEST

RESERVE = 0.3  # of the budget, for a node's own prompt and tools until they have been seen

current: ContextVar["Visit | None"] = ContextVar("langgraph_ctx_visit", default=None)


@functools.cache
def _watch_models() -> None:
    """Makes the current visit a callback of every model call under it, however the node makes that call."""
    register_configure_hook(current, inheritable=True)


@dataclass
class Setup:
    """What a node sends beside the window: declared to `attach`, or learned from `engineer.bind`."""

    system: Sequence[BaseMessage] = ()
    # A bound node's prompt may hold one user's details, so another thread goes by its size alone.
    prompts: Recent[str | None, Sequence[BaseMessage]] = field(default_factory=lambda: Recent(1_000))
    prompt_tokens: int = 0
    tools: Sequence[Any] = ()
    our_tools: Sequence[Any] = ()
    model: Any = None
    extra: int = 0  # tokens of any other messages
    bound: bool = False  # the node binds through us, so its tools can be chosen
    complete: bool = False
    likely_tools: Sequence[Any] = ()  # those of the graph's tool nodes, as a guide to the reserve


class Visit(BaseCallbackHandler):
    """One run of an attached node."""

    run_inline = True

    def __init__(
        self, services: Services, setup: Setup, runnable_tools: Sequence[Any], state: Any, config: RunnableConfig
    ) -> None:
        _watch_models()
        self.services, self.setup, self.state, self.config = services, setup, state, config
        self.runnable_tools = runnable_tools  # ours that the graph can run
        self.reply: BaseMessage | None = None
        self._largest = 0  # tokens of the request that shows what the node adds
        self._run: UUID | None = None
        site, ours = locate(services, config), our_state(config)
        window = ours["saved"].get("windows", {}).get(site.node, {})
        system = setup.prompts.peek(site.thread) if setup.bound else setup.system
        unseen = setup.extra + (setup.prompt_tokens if system is None else 0)
        inputs = Inputs(
            messages=messages_of(state, services.messages_key),
            system=system or (),
            tools=setup.tools,
            our_tools=setup.our_tools,
            fixed_tools=not setup.bound,
            overhead=unseen if setup.bound else self._overhead(window.get("overhead", -1)),
            binds_recall=not setup.bound and window.get("can_recall", False),
            model=setup.model,
            state=whole_state(services, config, state),
            **ours,
        )
        self.exchange = Exchange(services, site, inputs, config)
        declared = {id(message) for message in inputs.system}
        self.given = [part.message for part in self.exchange.call.parts if id(part.message) not in declared]

    def _overhead(self, seen: int) -> int:
        if seen >= 0 or self.setup.complete:
            return max(seen, 0)
        services = self.services
        declared = sum(map(services.counter.message, self.setup.system))
        declared += sum(tool.tokens for tool in services.schemas.of(self.setup.tools))
        likely = 0 if self.setup.tools else sum(t.tokens for t in services.schemas.of(self.setup.likely_tools))
        left = max(services.max_tokens - declared, 0)
        return min(max(int(left * RESERVE), likely + left // 6), left * 3 // 4)

    def windowed_state(self) -> Any:
        return with_field(self.state, self.services.messages_key, list(self.given))

    @contextmanager
    def running(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        """Of the node's model calls, the first that carries the window is the one to measure and record."""
        if SIDE_CALL in (kwargs.get("tags") or ()):
            return
        services, call = self.services, self.exchange.call
        parameters = kwargs.get("invocation_params") or {}
        tokens = sum(map(services.counter.message, messages[0]))
        tokens += sum(tool.tokens for tool in services.schemas.of(parameters.get("tools") or ()))
        if tokens > call.max_tokens:
            services.warnings.warn(
                f"over {call.site.node}",
                f"Node {call.site.node!r} sent {tokens:,} tokens, over the budget of {call.max_tokens:,}. Call its "
                "model through engineer.bind; if the node is an agent with a loop of its own, give that agent "
                "engineer.middleware() instead of attaching it.",
            )
        if self._run is not None or self.setup.bound:
            return
        if not self.carries_window(messages[0]):  # the node may have written the window into a prompt of its own
            self._largest = max(self._largest, tokens + PER_REQUEST)
            return
        self._largest = tokens + PER_REQUEST
        self._run = run_id
        self.exchange.seen = (list(messages[0]), list(parameters.get("tools") or ()))
        self.exchange.model = parameters.get("model_name") or parameters.get("model")

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id == self._run:
            self.reply = getattr(response.generations[0][0], "message", None)

    def carries_window(self, messages: Sequence[BaseMessage]) -> bool:
        wanted = {wire_hash(message) for message in (self.given[0], self.given[-1])}
        return wanted <= {wire_hash(message) for message in messages}

    def finish(self, output: Any) -> Any:
        """The node's output without anything of the window's own, and with our updates."""
        exchange, key = self.exchange, self.services.messages_key
        call = exchange.call
        if self._largest and not self.setup.bound:
            # A prompt with changing values varies a little, so the largest seen stands, with a margin.
            added = max(self._largest - (sum(call.sections().values()) - call.inputs.overhead), 0)
            call.window.overhead = max(call.window.overhead, added + min(added // 20 + 4, added))
            seen = self.services.schemas.of(exchange.seen[1] if exchange.seen else ())
            call.window.can_recall = bool(self.runnable_tools) and any(tool.name == RECALL_TOOL for tool in seen)
        ours = exchange.finish(self.reply)
        echo = Echo(call, self.given, self.config)
        output = echo.removed_from(output)
        if echo.overwrites:
            ours.pop(key, None)
        if not ours:
            return output
        if output is None or isinstance(output, dict):
            joined = {key: ours[key] + as_messages((output or {}).get(key) or [])} if key in ours else {}
            theirs = (output or {}).get("ctx")
            return {**(output or {}), **ours, **joined, **({"ctx": {**theirs, **ours["ctx"]}} if theirs else {})}
        if key in ours:
            private_api.join_writes(self.config, key, ours[key])
        return [Command(update=ours), *(output if isinstance(output, list | tuple) else [output])]
