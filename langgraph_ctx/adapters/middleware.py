"""The pipeline as middleware for `create_agent`, and so for deep agents."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    OmitFromOutput,
    PrivateStateAttr,
)
from langchain_core.messages import AIMessage, SystemMessage
from langgraph.config import get_config
from langgraph.types import Command

from langgraph_ctx.adapters.guard import refusal
from langgraph_ctx.adapters.model_tools import OurTools
from langgraph_ctx.adapters.node_output import join_writes
from langgraph_ctx.adapters.site import locate, open_thread, running
from langgraph_ctx.engine import limits
from langgraph_ctx.engine.exchange import Exchange
from langgraph_ctx.engine.results import Inputs
from langgraph_ctx.engine.services import Services
from langgraph_ctx.nodes.pipeline import prepare
from langgraph_ctx.window.formats import merge_context
from langgraph_ctx.window.messages import strings
from langgraph_ctx.window.notes import merge_notes
from langgraph_ctx.window.record import Request


class _State(AgentState[Any]):
    ctx: NotRequired[Annotated[dict[str, Any], PrivateStateAttr, merge_context]]
    ctx_notes: NotRequired[Annotated[dict[str, Any], OmitFromOutput, merge_notes]]


class ContextMiddleware(AgentMiddleware[Any, Any, Any]):
    state_schema = _State

    def __init__(self, services: Services, ours: OurTools) -> None:
        self._services, self._ours = services, ours
        self.tools = list(ours.tools)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        exchange = self._exchange(request)
        response = exchange.send(request.model, lambda model, sent: handler(_with(request, model, sent)))
        return self._finish(exchange, response)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any]:
        exchange = await asyncio.to_thread(self._exchange, request)
        response = await exchange.asend(request.model, lambda model, sent: handler(_with(request, model, sent)))
        return await asyncio.to_thread(self._finish, exchange, response)

    def _exchange(self, request: ModelRequest[Any]) -> Exchange:
        config, services = get_config(), self._services
        theirs = self._ours.apps_own(request.tools)
        self._ours.check_names(theirs)
        # If other middleware has changed the messages, they are not the channel's, and the channel is left alone.
        site = locate(services, config, altered=list(request.state["messages"]) != list(request.messages))
        inputs = Inputs(
            system=[request.system_message] if request.system_message else [],
            tools=theirs,
            our_tools=self._ours.among(request.tools),
            overhead=self._format_tokens(request.response_format),
            pinned=list(strings(request.tool_choice)),
            model=request.model,
            state=request.state,
            context=running().context,
        )
        thread = open_thread(services, site, config, request.messages)
        return Exchange(thread, inputs, functools.partial(prepare, config))

    def _format_tokens(self, response_format: Any) -> int:
        """The schema of a structured response is added after us, as a tool or a parameter."""
        specs = getattr(response_format, "schema_specs", None) or [response_format]
        schemas = [getattr(spec, "schema", None) for spec in specs]
        named = [{"title": "response", **s} if isinstance(s, dict) else s for s in schemas if s is not None]
        try:
            return sum(tool.tokens + limits.FORMAT_FRAME for tool in self._services.schemas.of(named))
        except ValueError:  # a union, which has no one schema
            return limits.UNKNOWN_FORMAT

    def _finish(self, exchange: Exchange, response: ModelResponse[Any]) -> ExtendedModelResponse[Any]:
        update = exchange.finish(next((m for m in response.result if isinstance(m, AIMessage)), None))
        if rewrites := update.get("messages"):
            join_writes(exchange, get_config(), "messages", rewrites)
        return ExtendedModelResponse(response, Command(update=update))


class GuardedMiddleware(ContextMiddleware):
    """For an engineer with rules. Without any, tool calls are spared the extra hook."""

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return refusal(self._services.settings, request) or handler(request)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return refusal(self._services.settings, request) or await handler(request)


def _with(request: ModelRequest[Any], model: Any, sent: Request) -> ModelRequest[Any]:
    messages: list[Any] = list(sent.messages)
    system = messages.pop(0) if isinstance(messages[0], SystemMessage) else None
    return request.override(model=model, system_message=system, messages=messages, tools=sent.tools)
