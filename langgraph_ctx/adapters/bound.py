"""`engineer.bind`: a model that is bound, at each call, to the tools chosen for that call."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig

from langgraph_ctx.adapters.attached_node import Visit, current
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.providers.marked_model import marking
from langgraph_ctx.window.messages import role, strings, wire_hash
from langgraph_ctx.window.record import Request


class BoundModel(Runnable[LanguageModelInput, BaseMessage]):
    """In an attached node it sees the node's own prompt and tools before they are sent, so the fit is exact."""

    def __init__(
        self, services: Services, model: Any, tools: Sequence[Any], ours: Sequence[Any], options: dict[str, Any]
    ) -> None:
        self._services, self._model, self._options = services, model, options
        self._ours = ours if tools else ()  # a node with no tools of its own has no edge to a tool node
        self._tools = [tool for tool in tools if not any(tool is own for own in ours)]

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> BaseMessage:
        visit, extra = self._adopt(input)
        if visit is None:
            return self._plain(input).invoke(input, config, **kwargs)  # type: ignore[no-any-return]
        reply: BaseMessage = visit.exchange.send(
            self._model, lambda model, sent: self._bind(model, sent.tools).invoke(extra(sent), config, **kwargs)
        )
        visit.reply = reply
        return reply

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> BaseMessage:
        visit, extra = await asyncio.to_thread(self._adopt, input)
        if visit is None:
            return await self._plain(input).ainvoke(input, config, **kwargs)  # type: ignore[no-any-return]
        reply: BaseMessage = await visit.exchange.asend(
            self._model, lambda model, sent: self._bind(model, sent.tools).ainvoke(extra(sent), config, **kwargs)
        )
        visit.reply = reply
        return reply

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[BaseMessage]:
        visit, extra = self._adopt(input)
        if visit is None:
            yield from self._plain(input).stream(input, config, **kwargs)
            return

        def opened(model: Any, sent: Request) -> tuple[Any, Iterator[Any]]:
            chunks = self._bind(model, sent.tools).stream(extra(sent), config, **kwargs)
            first = next(chunks)
            while _is_blank(first) and (chunk := next(chunks, None)) is not None:
                first += chunk
            return first, chunks

        visit.reply, rest = visit.exchange.send(self._model, opened)
        yield visit.reply
        for chunk in rest:
            visit.reply += chunk
            yield chunk

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[BaseMessage]:
        visit, extra = await asyncio.to_thread(self._adopt, input)
        if visit is None:
            async for chunk in self._plain(input).astream(input, config, **kwargs):
                yield chunk
            return

        async def opened(model: Any, sent: Request) -> tuple[Any, AsyncIterator[Any]]:
            chunks = self._bind(model, sent.tools).astream(extra(sent), config, **kwargs)
            first = await anext(chunks)
            while _is_blank(first) and (chunk := await anext(chunks, None)) is not None:
                first += chunk
            return first, chunks

        visit.reply, rest = await visit.exchange.asend(self._model, opened)
        yield visit.reply
        async for chunk in rest:
            visit.reply += chunk
            yield chunk

    def _bind(self, model: Any, tools: Sequence[Any]) -> Any:
        return model.bind_tools(tools, **self._options) if tools else model

    def _plain(self, input: LanguageModelInput) -> Any:
        """Outside an attached node, or on messages other than its window, nothing is chosen."""
        visit = current.get()
        large = visit and visit.exchange.call.inputs.upgraded and visit.carries_window(_messages(input))
        model = visit.services.fallback if visit and large else self._model
        tools = [*self._tools, *(visit.runnable_tools if visit and self._ours else self._ours)]
        return self._bind(marking(model, (), self._model), tools)

    def _adopt(self, input: LanguageModelInput) -> tuple[Visit | None, Any]:
        """Refits the window to what the node really sends. Gives the visit, and a function that completes a request."""
        visit = current.get()
        if visit is None or visit.services is not self._services or isinstance(input, str):
            return None, None
        messages = _messages(input)
        wires, given = [wire_hash(m) for m in messages], [wire_hash(m) for m in visit.given]
        start = next((at for at in range(len(wires)) if wires[at : at + len(given)] == given), None)
        if start is None:
            return None, None
        system = [message for message in messages[:start] if role(message) == "system"]
        before = [message for message in messages[:start] if role(message) != "system"]
        after = messages[start + len(given) :]
        setup, exchange = visit.setup, visit.exchange
        extra = sum(map(self._services.counter.message, (*before, *after)))
        ours = visit.runnable_tools if self._ours else ()
        now = {"tools": self._tools, "our_tools": ours, "overhead": extra, "fixed_tools": False}
        now["pinned"] = list(strings(self._options.get("tool_choice"))) or ()
        inputs = exchange.call.inputs
        same_system = list(map(wire_hash, inputs.system)) == list(map(wire_hash, system))
        if (
            not same_system
            or inputs.model is not self._model
            or any(getattr(inputs, name) != value for name, value in now.items())
        ):
            exchange.refit(system=system, binds_recall=False, model=self._model, **now)
        setup.prompts.put(exchange.site.thread, system)
        setup.prompt_tokens = sum(map(self._services.counter.message, system))
        setup.tools, setup.our_tools = self._tools, ours
        setup.extra, setup.bound, setup.model = extra, True, self._model

        def complete(sent: Request) -> list[BaseMessage]:
            lead = sum(role(message) == "system" for message in sent.messages)
            if before or after:
                plain = [part.message for part in exchange.call.parts]
                schemas = [tool.source for tool in exchange.call.tools]
                exchange.seen = ([*plain[:lead], *before, *plain[lead:], *after], schemas)
            return [*sent.messages[:lead], *before, *sent.messages[lead:], *after]

        return visit, complete


def _messages(input: LanguageModelInput) -> list[BaseMessage]:
    if isinstance(input, PromptValue):
        return input.to_messages()
    return convert_to_messages([input] if isinstance(input, str) else input)


def _is_blank(chunk: Any) -> bool:
    """An overflow may follow a stream's empty opening. Until something has been said, the call can be made again."""
    return not chunk.content and not chunk.additional_kwargs and not getattr(chunk, "tool_call_chunks", None)
