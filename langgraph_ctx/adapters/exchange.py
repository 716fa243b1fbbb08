"""One exchange with a model, the same for every way in: fit the request, send it, and leave a record."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp

from langgraph_ctx.errors import BudgetError
from langgraph_ctx.nodes import pipeline
from langgraph_ctx.nodes.call import Call, Inputs, Site
from langgraph_ctx.nodes.outcome import Outcome, as_sent
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.providers.marked_model import marking
from langgraph_ctx.providers.overflow import Overflow, overflow_of
from langgraph_ctx.providers.usage import model_name
from langgraph_ctx.window.messages import role, wire_hash
from langgraph_ctx.window.record import Request

T = TypeVar("T")

MARGIN = 1.05  # on the server's count: what a refit keeps may be denser than what it drops
BLIND_CUT = 0.7  # of a refused request


class Exchange:
    def __init__(self, services: Services, site: Site, inputs: Inputs, config: RunnableConfig) -> None:
        self.services, self.site, self.config = services, site, config
        self.model: str | None = None
        self.seen: tuple[Sequence[BaseMessage], Sequence[Any]] | None = None  # a request that the node made itself
        last = {} if site.detached else inputs.saved.get("windows", {}).get(site.node, {}).get("sent", {})
        # What the server can really take, once an overflow has shown it to be less than `max_tokens`.
        self._ceiling: dict[str, Any] = last.get("ceiling", {})
        self._fallback_ceiling = services.fallback_tokens
        self._notes: dict[str, str] = {}  # for the record, whichever fit is the last
        self._upgraded_for = ""  # the user's message that the fallback was called for
        turn = last.get("upgraded_for")
        if turn and turn == _latest_request(inputs.messages) and self._can_upgrade(inputs):
            self._notes["upgraded"], self._upgraded_for = "the user's message would still have to be cut", turn
            inputs = replace(inputs, upgraded=True)
        self.call = self._fit(inputs)

    def _fit(self, inputs: Inputs) -> Call:
        call = Call(self.services, self.site, inputs)
        ceiling = self._fallback_ceiling if inputs.upgraded else self._ceiling.get("tokens", call.max_tokens)
        call.max_tokens = min(call.max_tokens, ceiling)
        try:
            pipeline.run(call, self.config)
        except BudgetError:
            if not self._can_upgrade(inputs):
                raise
            self._notes["upgraded"] = f"the system prompt and required tools do not fit in {call.max_tokens:,} tokens"
            return self._fit(replace(inputs, upgraded=True, scale=0.0))
        for action, why in self._notes.items():
            call.note(action, why)
        return call

    def _can_upgrade(self, inputs: Inputs) -> bool:
        """A node that binds its own tools also calls its own model."""
        return self.services.fallback is not None and not inputs.upgraded and not inputs.fixed_tools

    def refit(self, **changes: Any) -> None:
        """Runs the pipeline again from the same state. Nothing of the first run has been committed."""
        self.call = self._fit(replace(self.call.inputs, **changes))

    def send(self, model: Any, handler: Callable[[Any, Request], T]) -> T:
        retried = False
        while True:
            outgoing = self._outgoing(model)
            try:
                return handler(*outgoing)
            except Exception as error:
                if not (retried := self._recover(model, error, retried)):
                    raise

    async def asend(self, model: Any, handler: Callable[[Any, Request], Awaitable[T]]) -> T:
        retried = False
        while True:
            # Only a refit does I/O, and most calls need none.
            simple = self.services.fallback is None and not self._ceiling
            outgoing = self._outgoing(model) if simple else await asyncio.to_thread(self._outgoing, model)
            try:
                return await handler(*outgoing)
            except Exception as error:
                if not (retried := await asyncio.to_thread(self._recover, model, error, retried)):
                    raise

    def _outgoing(self, model: Any) -> tuple[Any, Request]:
        if self._ceiling and self._ceiling["model"] != model_name(model):
            self._ceiling = {}
            self.refit()
        if self._can_upgrade(self.call.inputs) and _cuts_request(self.call):
            self._notes["upgraded"] = f"the user's message would have to be cut to fit {self.call.max_tokens:,} tokens"
            self._upgraded_for = _latest_request(self.call.inputs.messages)
            self.refit(upgraded=True, scale=0.0)
        chosen = self.services.fallback if self.call.inputs.upgraded else model
        self.model = model_name(chosen)
        return marking(chosen, self.call.parts, model), request_of(self.call)

    def _recover(self, model: Any, error: Exception, retried: bool) -> bool:
        """Refits after a first overflow, and says whether to send again. Any other failure is recorded."""
        overflow = None if retried else overflow_of(error)
        if overflow:
            try:
                self._shrink(model, overflow)
                return True
            except BudgetError as why:  # the app may be waiting to catch the provider's own error
                error.add_note(f"The request cannot be made smaller. {why}")
        self.failed(error)
        return False

    def _shrink(self, model: Any, overflow: Overflow) -> None:
        call = self.call
        counted = sum(call.sections().values())
        scale = round(max(call.window.scale, MARGIN * overflow.tokens / counted), 3)
        refused = overflow.tokens or int(counted * scale)
        ceiling = overflow.room(self.services.fallback if call.inputs.upgraded else model)
        if not 0 < ceiling < refused:  # the error does not say by how much
            ceiling = int(refused * BLIND_CUT)
        if call.inputs.upgraded:
            self._fallback_ceiling = ceiling
        elif ceiling < call.max_tokens:
            self._ceiling = {"model": model_name(model), "tokens": ceiling}
            self.services.warnings.warn(
                "overflow",
                f"{self.model or 'The model'} takes less than max_tokens={call.max_tokens:,}: {overflow}. "
                f"This thread goes on with {ceiling:,}. Lower max_tokens to spare other threads the failed call.",
            )
        self._notes["retried"] = str(overflow)
        self.refit(scale=scale)

    def failed(self, error: BaseException) -> None:
        if not isinstance(error, GraphBubbleUp):  # an interrupt is no failure
            self.outcome().record(None, self.model, error)

    def outcome(self) -> Outcome:
        if self.seen is None:
            return Outcome(self.call)
        return Outcome(self.call, as_sent(self.call, self.seen[0]), self.services.schemas.of(self.seen[1]))

    def finish(self, reply: BaseMessage | None) -> dict[str, Any]:
        learned = {"ceiling": self._ceiling, "upgraded_for": self._upgraded_for}
        return finish(self.outcome(), reply, self.model, {key: value for key, value in learned.items() if value})


def finish(
    outcome: Outcome, reply: BaseMessage | None, model: str | None, learned: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Records the call, and gives the node's state update. The next exchange gets `learned` back."""
    call = outcome.call
    outcome.record(reply, model)
    if call.site.detached:
        return {}
    rewrites = {call.services.messages_key: call.rewrites} if call.rewrites else {}
    return {"ctx": outcome.update(reply, model, learned), **rewrites}


def request_of(call: Call) -> Request:
    return Request([part.message for part in call.parts], [tool.source for tool in call.tools])


def _latest_request(messages: Sequence[BaseMessage]) -> str:
    return next((wire_hash(message) for message in reversed(messages) if role(message) == "user"), "")


def _cuts_request(call: Call) -> bool:
    """Whether something that the user has sent since the last reply is not shown whole.

    Tool results are made to be shrunk, and the digest quotes older requests.
    """
    unanswered = []
    for item in reversed(call.changes.new):
        if role(item.message) == "assistant":
            break
        if role(item.message) == "user":
            unanswered.append(item.entry.key)
    cut = {"shrunk": unanswered, "evicted": unanswered[:1]}
    return any(event["key"] in cut.get(event["action"], ()) for event in call.events)
