"""Runs an app's own LLM node, unedited, on the window instead of the whole channel."""

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.context import register_configure_hook
from langgraph.channels import LastValue
from langgraph.types import Command, Send

from langgraph_ctx.adapters import internals
from langgraph_ctx.adapters.exchange import Exchange
from langgraph_ctx.adapters.site import as_messages, can_edit, field_of, locate, messages_of, our_state, whole_state
from langgraph_ctx.compress.side_call import SIDE_CALL
from langgraph_ctx.nodes.call import RECALL_TOOL, Inputs
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.window.messages import wire_hash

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
        self._run: UUID | None = None
        site, ours = locate(services, config), our_state(config)
        window = ours["saved"].get("windows", {}).get(site.node, {})
        inputs = Inputs(
            messages=messages_of(state, services.messages_key),
            system=setup.system,
            tools=setup.tools,
            our_tools=setup.our_tools,
            fixed_tools=not setup.bound,
            overhead=setup.extra if setup.bound else self._overhead(window.get("overhead", -1)),
            binds_recall=not setup.bound and window.get("can_recall", False),
            model=setup.model,
            state=whole_state(services, config, state),
            **ours,
        )
        self.exchange = Exchange(services, site, inputs, config)
        declared = {id(message) for message in setup.system}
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
        return _with_field(self.state, self.services.messages_key, list(self.given))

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
        taken = self._run is not None or self.setup.bound or SIDE_CALL in (kwargs.get("tags") or ())
        if taken or not self.carries_window(messages[0]):
            return
        parameters = kwargs.get("invocation_params") or {}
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
        if exchange.seen is not None and not self.setup.bound:
            outcome, window = exchange.outcome(), exchange.call.window
            counted = sum(exchange.call.sections().values()) - exchange.call.inputs.overhead
            # A prompt with changing values varies a little, so the largest seen stands, with a margin.
            added = max(sum(outcome.sections.values()) - counted, 0)
            window.overhead = max(window.overhead, added + min(added // 20 + 4, added))
            window.can_recall = bool(self.runnable_tools) and any(tool.name == RECALL_TOOL for tool in outcome.tools)
        ours = exchange.finish(self.reply)
        output = self._cleaned(output)
        if not ours:
            return output
        if output is None or isinstance(output, dict):
            joined = {key: ours[key] + as_messages((output or {}).get(key) or [])} if key in ours else {}
            theirs = (output or {}).get("ctx")
            return {**(output or {}), **ours, **joined, **({"ctx": {**theirs, **ours["ctx"]}} if theirs else {})}
        if key in ours:
            internals.join_writes(self.config, key, ours[key])
        return [Command(update=ours), *(output if isinstance(output, list | tuple) else [output])]

    def _cleaned(self, output: Any) -> Any:
        key = self.services.messages_key
        if isinstance(output, list | tuple):
            return [self._cleaned(one) for one in output]
        if isinstance(output, Command):
            return replace(output, update=self._cleaned(output.update))
        if isinstance(output, Send) or not isinstance(messages := field_of(output, key), list):
            return output
        return _with_field(output, key, self._restored(messages))

    def _restored(self, returned: list[Any]) -> list[Any]:
        """A node that returns `state["messages"] + [reply]` hands the window back. The channel must not get it."""
        call, key = self.exchange.call, self.services.messages_key
        channel = call.inputs.messages
        identities = {id(message) for message in self.given}
        copies = {(message.id, wire_hash(message)) for message in self.given if message.id}
        unreal = {message.id for message in self.given} - {message.id for message in channel}

        def is_echo(message: Any) -> bool:
            if not isinstance(message, BaseMessage):
                return False
            return id(message) in identities or (message.id, wire_hash(message)) in copies

        echoed = [message for message in returned if is_echo(message)]
        new = [m for m in returned if not is_echo(m) and not (getattr(m, "id", None) and m.id in unreal)]
        if not echoed:
            return new
        resets = any(getattr(message, "id", None) == "__remove_all__" for message in new)
        if resets or isinstance(internals.channels(self.config).get(key), LastValue):
            # The list replaces the channel, so what the node meant to keep is put back as the channel has it.
            kept = {id(message) for message in echoed} | {message.id for message in echoed if message.id}
            dropped = {m.id for m in self.given if id(m) not in kept and m.id not in kept} - {None}
            rewritten = {message.id: message for message in call.rewrites}
            current_form = (rewritten.get(m.id, m) for m in channel if m.id not in dropped)
            back = [message for message in current_form if message.type != "remove"]
            return [*new[:resets], *back, *new[resets:]]
        return new if can_edit(self.config, key) or len(echoed) == len(self.given) else returned


def _with_field(state: Any, key: str, value: Any) -> Any:
    if isinstance(state, Mapping):
        return {**state, key: value}
    changed = copy.copy(state)
    object.__setattr__(changed, key, value)  # frozen dataclasses and Pydantic models too
    return changed
