"""The tools that we give the model. They are terse, since every call pays for their schemas."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from langgraph_ctx.adapters import internals
from langgraph_ctx.adapters.site import as_messages, locate, our_state
from langgraph_ctx.memory.recall import search_thread, search_whole
from langgraph_ctx.memory.tools import find_entry, open_page, search_rest, show_hits
from langgraph_ctx.nodes import intake
from langgraph_ctx.nodes.call import RECALL_TOOL, Call, Inputs
from langgraph_ctx.nodes.services import Services

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def build_tools(services: Services) -> list[BaseTool]:
    def recall(config: RunnableConfig, handle: Any = "", query: Any = "", page: Any = 1, **_: Any) -> Any:
        number = int(page) if str(page).isdigit() else 1
        return _recall(_call(services, config), str(handle or ""), str(query or ""), number)

    description = "Read earlier or shortened messages: open a handle by page, search by query, or both."
    return [_tool(RECALL_TOOL, description, {"handle": TEXT, "query": TEXT, "page": NUMBER}, recall)]


def _tool(
    name: str, description: str, properties: dict[str, Any], func: Callable[..., Any], *required: str
) -> BaseTool:
    schema = {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}
    return StructuredTool(name=name, description=description, args_schema=schema, func=func)


def _call(services: Services, config: RunnableConfig) -> Call:
    """The branch as the tool's node sees it. Tool calls arrive by `Send`, but read the graph's own state."""
    site = replace(locate(services, config, may_rewrite=False), detached=False)
    messages = internals.read(config, [services.messages_key]).get(services.messages_key, [])
    call = Call(services, site, Inputs(as_messages(messages), **our_state(config)))
    intake.read(call)
    return call


def _room(call: Call) -> int:
    rooms = [window.get("room", 0) for window in call.inputs.saved.get("windows", {}).values()]
    return int(min(filter(None, rooms), default=call.max_tokens // 2))


def _recall(call: Call, handle: str, query: str, page: int) -> Any:
    if not handle and not query.strip():
        return "Give a handle, such as m12, or a query."
    with call.guard():
        history = call.history
        if not handle:
            hits = [*search_thread(history, call.cache, query), *search_rest(history, call.cache, query)]
            return show_hits(sorted(hits, key=lambda hit: -hit.score), query, page, _room(call), call.count)
        entry = find_entry(history, handle)
        found = dict(history.load([entry])) if entry else {}
        if entry and found and query.strip():
            return show_hits(search_whole(history, [entry], query), query, page, _room(call), call.count, handle)
        if entry and found:
            return open_page(handle, found[entry], page, _room(call), call.count)
    if call.unreachable:
        return "The archive cannot be reached now."
    return f"There is no message {handle[:40]!r} in this conversation. Handles look like m12; or search by query."
