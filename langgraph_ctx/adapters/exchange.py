"""One exchange with a model, the same for every way in: fit the request, send it, and leave a record."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp

from langgraph_ctx.nodes import pipeline
from langgraph_ctx.nodes.call import Call, Inputs, Site
from langgraph_ctx.nodes.outcome import Outcome, as_sent
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.providers.usage import model_name
from langgraph_ctx.window.record import Request

T = TypeVar("T")


class Exchange:
    def __init__(self, services: Services, site: Site, inputs: Inputs, config: RunnableConfig) -> None:
        self.services, self.site, self.config = services, site, config
        self.model: str | None = None
        self.seen: tuple[Sequence[BaseMessage], Sequence[Any]] | None = None  # a request that the node made itself
        self.call = self._fit(inputs)

    def _fit(self, inputs: Inputs) -> Call:
        return pipeline.run(Call(self.services, self.site, inputs), self.config)

    def refit(self, **changes: Any) -> None:
        """Runs the pipeline again from the same state. Nothing of the first run has been committed."""
        self.call = self._fit(replace(self.call.inputs, **changes))

    def send(self, model: Any, handler: Callable[[Any, Request], T]) -> T:
        try:
            return handler(*self._outgoing(model))
        except Exception as error:
            self.failed(error)
            raise

    async def asend(self, model: Any, handler: Callable[[Any, Request], Awaitable[T]]) -> T:
        try:
            return await handler(*self._outgoing(model))
        except Exception as error:
            await asyncio.to_thread(self.failed, error)
            raise

    def _outgoing(self, model: Any) -> tuple[Any, Request]:
        self.model = model_name(model)
        return model, request_of(self.call)

    def failed(self, error: BaseException) -> None:
        if not isinstance(error, GraphBubbleUp):  # an interrupt is no failure
            self.outcome().record(None, self.model, error)

    def outcome(self) -> Outcome:
        if self.seen is None:
            return Outcome(self.call)
        return Outcome(self.call, as_sent(self.call, self.seen[0]), self.services.schemas.of(self.seen[1]))

    def finish(self, reply: BaseMessage | None) -> dict[str, Any]:
        return finish(self.outcome(), reply, self.model)


def finish(outcome: Outcome, reply: BaseMessage | None, model: str | None) -> dict[str, Any]:
    """Records the call, and gives the node's state update."""
    call = outcome.call
    outcome.record(reply, model)
    if call.site.detached:
        return {}
    rewrites = {call.services.messages_key: call.rewrites} if call.rewrites else {}
    return {"ctx": outcome.update(reply), **rewrites}


def request_of(call: Call) -> Request:
    return Request([part.message for part in call.parts], [tool.source for tool in call.tools])
