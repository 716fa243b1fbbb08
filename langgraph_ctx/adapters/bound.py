"""`engineer.bind`: a model that is bound, at each call, to the tools chosen for that call."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig

from langgraph_ctx.adapters.attached_node import Binding, NodeRun, current_run
from langgraph_ctx.adapters.model_tools import OurTools
from langgraph_ctx.engine.exchange import OwnRequest
from langgraph_ctx.engine.results import Inputs
from langgraph_ctx.engine.services import Services
from langgraph_ctx.providers.marked_model import marking
from langgraph_ctx.window.messages import role, strings, wire_hash
from langgraph_ctx.window.record import Request

_ONLY_WITH_TOOLS = frozenset({"tool_choice", "parallel_tool_calls", "strict"})  # providers refuse these without any


@dataclass(frozen=True)
class _Adopted:
    """A call with the window of the running node, and the messages that the node put around it."""

    run: NodeRun
    before: Sequence[BaseMessage]
    after: Sequence[BaseMessage]

    def messages(self, sent: Request) -> list[BaseMessage]:
        lead = sum(role(message) == "system" for message in sent.messages)
        whole = [*sent.messages[:lead], *self.before, *sent.messages[lead:], *self.after]
        self.run.bound_request = OwnRequest(whole, sent.tools, None) if self.before or self.after else None
        return whole


class BoundModel(Runnable[LanguageModelInput, BaseMessage]):
    """In an attached node it sees the node's own prompt and tools before they are sent, so the fit is exact."""

    def __init__(
        self, services: Services, model: Any, tools: Sequence[Any], ours: OurTools, options: dict[str, Any]
    ) -> None:
        self._services, self._model, self._options = services, model, options
        self._tools, self._ours = ours.apps_own(tools), ours.beside(tools)
        if not tools and (idle := sorted(_ONLY_WITH_TOOLS & options.keys())):
            services.warnings.warn("bind", f"engineer.bind was given no tools, so it leaves out {', '.join(idle)}.")

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> BaseMessage:
        call = self._adopt(input)
        if call is None:
            return self._plain(input).invoke(input, config, **kwargs)  # type: ignore[no-any-return]
        reply: BaseMessage = call.run.exchange.send(
            self._model, lambda model, sent: self._bind(model, sent.tools).invoke(call.messages(sent), config, **kwargs)
        )
        call.run.bound_reply = reply
        return reply

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> BaseMessage:
        call = await asyncio.to_thread(self._adopt, input)
        if call is None:
            return await self._plain(input).ainvoke(input, config, **kwargs)  # type: ignore[no-any-return]
        reply: BaseMessage = await call.run.exchange.asend(
            self._model,
            lambda model, sent: self._bind(model, sent.tools).ainvoke(call.messages(sent), config, **kwargs),
        )
        call.run.bound_reply = reply
        return reply

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[BaseMessage]:
        call = self._adopt(input)
        if call is None:
            yield from self._plain(input).stream(input, config, **kwargs)
            return

        def opened(model: Any, sent: Request) -> tuple[Any, Iterator[Any]]:
            chunks = self._bind(model, sent.tools).stream(call.messages(sent), config, **kwargs)
            first = next(chunks)
            while _is_blank(first) and (chunk := next(chunks, None)) is not None:
                first += chunk
            return first, chunks

        call.run.bound_reply, rest = call.run.exchange.send(self._model, opened)
        yield call.run.bound_reply
        for chunk in rest:
            call.run.bound_reply += chunk
            yield chunk

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[BaseMessage]:
        call = await asyncio.to_thread(self._adopt, input)
        if call is None:
            async for chunk in self._plain(input).astream(input, config, **kwargs):
                yield chunk
            return

        async def opened(model: Any, sent: Request) -> tuple[Any, AsyncIterator[Any]]:
            chunks = self._bind(model, sent.tools).astream(call.messages(sent), config, **kwargs)
            first = await anext(chunks)
            while _is_blank(first) and (chunk := await anext(chunks, None)) is not None:
                first += chunk
            return first, chunks

        call.run.bound_reply, rest = await call.run.exchange.asend(self._model, opened)
        yield call.run.bound_reply
        async for chunk in rest:
            call.run.bound_reply += chunk
            yield chunk

    def _bind(self, model: Any, tools: Sequence[Any]) -> Any:
        if tools:
            return model.bind_tools(tools, **self._options)
        options = {name: value for name, value in self._options.items() if name not in _ONLY_WITH_TOOLS}
        return model.bind(**options) if options else model

    def _plain(self, input: LanguageModelInput) -> Any:
        """Outside an attached node, or on messages other than its window, nothing is chosen."""
        run, model, ours = current_run.get(), self._model, self._ours
        if run and run.carries_window(_messages(input)):
            model = run.exchange.chosen(model)
        if run and ours:
            ours = run.declared.runnable_tools
        return self._bind(marking(model, (), self._model), [*self._tools, *ours])

    def _adopt(self, input: LanguageModelInput) -> _Adopted | None:
        """Refits the window to what the node really sends, if that holds the window."""
        run = current_run.get()
        if run is None or run.services is not self._services or isinstance(input, str):
            return None
        messages = _messages(input)
        start = _find(run.given, messages)
        if start is None:
            return None
        before = [message for message in messages[:start] if role(message) != "system"]
        after = messages[start + len(run.given) :]
        binding = Binding(
            model=self._model,
            system=[message for message in messages[:start] if role(message) == "system"],
            tools=self._tools,
            our_tools=run.declared.runnable_tools if self._ours else (),
            pinned=list(strings(self._options.get("tool_choice"))),
            overhead=sum(map(self._services.counter.message, (*before, *after))),
        )
        exchange = run.exchange
        if not _is_fitted(exchange.inputs, binding):
            exchange.refit(binding.inputs(exchange.inputs))
        exchange.thread.carry(exchange.thread.site.node, binding)
        run.bound = True
        return _Adopted(run, before, after)


def _find(window: Sequence[BaseMessage], messages: Sequence[BaseMessage]) -> int | None:
    """Where the window starts among the messages."""
    wanted, wires = list(map(wire_hash, window)), list(map(wire_hash, messages))
    return next((at for at in range(len(wires)) if wires[at : at + len(wanted)] == wanted), None)


def _is_fitted(inputs: Inputs, binding: Binding) -> bool:
    return (
        not inputs.fixed_tools
        and inputs.model is binding.model
        and list(map(wire_hash, inputs.system)) == list(map(wire_hash, binding.system))
        and (inputs.tools, inputs.our_tools) == (binding.tools, binding.our_tools)
        and (inputs.pinned, inputs.overhead) == (binding.pinned, binding.overhead)
    )


def _messages(input: LanguageModelInput) -> list[BaseMessage]:
    if isinstance(input, PromptValue):
        return input.to_messages()
    return convert_to_messages([input] if isinstance(input, str) else input)


def _is_blank(chunk: Any) -> bool:
    """An overflow may follow a stream's empty opening. Until something has been said, the call can be made again."""
    return not chunk.content and not chunk.additional_kwargs and not getattr(chunk, "tool_call_chunks", None)
