"""The tools that we give the model. They are terse, since every call pays for their schemas."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from langgraph_ctx.adapters.site import as_messages, locate, our_state
from langgraph_ctx.errors import ContextError, cause
from langgraph_ctx.memory.recall_pages import find_entry, open_page, search_rest, show_hits
from langgraph_ctx.memory.thread_search import search_thread, search_whole
from langgraph_ctx.nodes import intake
from langgraph_ctx.nodes.call import COMPACT_TOOL, FIND_TOOL, RECALL_TOOL, Call, Inputs
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.nodes.toolset import find_tools
from langgraph_ctx.state import boundary_request
from langgraph_ctx.support import private_api
from langgraph_ctx.support.text import printable

NOTE_ACTIONS = ("set", "append", "todo", "done", "delete")
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def build_tools(services: Services) -> list[BaseTool]:
    def recall(config: RunnableConfig, handle: Any = "", query: Any = "", page: Any = 1, **_: Any) -> Any:
        number = int(page) if str(page).isdigit() else 1
        return _recall(_call(services, config), str(handle or ""), str(query or ""), number)

    def note(config: RunnableConfig, key: Any = "", text: Any = "", action: Any = "set", **_: Any) -> str:
        return _note(config, str(key or ""), text, str(action or "set"))

    def remember(config: RunnableConfig, text: Any = "", key: Any = None, **_: Any) -> str:
        return _remember(_call(services, config), str(text or ""), str(key) if key else None)

    def compact(config: RunnableConfig, focus: Any = "", **_: Any) -> str:
        private_api.write(config, "ctx", boundary_request(str(focus or ""), by="model"))
        return "Earlier steps are now in the digest."

    def find(config: RunnableConfig, query: Any = "", **_: Any) -> str:
        # The next call's `select` reads this query from the window and binds what it finds.
        known = services.catalogues.peek(locate(services, config, may_rewrite=False).thread)
        if known is None:
            return "The best matches are now among your tools."
        names = [tool.name for tool in find_tools(services, known, str(query))]
        return f"Now among your tools: {', '.join(names)}." if names else "No tool matches. Try other words."

    reads = {"handle": TEXT, "query": TEXT, "page": NUMBER}
    return [
        _tool(RECALL_TOOL, "Open an earlier or shortened message by handle, or search by query.", reads, recall),
        _tool(
            "ctx_note",
            "Keep a note or to-do list that stays in view.",
            {"key": TEXT, "text": TEXT, "action": {**TEXT, "enum": list(NOTE_ACTIONS)}},
            note,
            "key",
        ),
        _tool(
            "ctx_remember",
            "Save a lasting fact. Reuse a key to correct it.",
            {"text": TEXT, "key": TEXT},
            remember,
            "text",
        ),
        _tool(COMPACT_TOOL, "Fold finished work into a digest.", {"focus": TEXT}, compact),
        _tool(FIND_TOOL, "More tools exist. Say what you need to get them.", {"query": TEXT}, find, "query"),
    ]


def _tool(
    name: str, description: str, properties: dict[str, Any], func: Callable[..., Any], *required: str
) -> BaseTool:
    schema = {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}
    return StructuredTool(name=name, description=description, args_schema=schema, func=func)


def _call(services: Services, config: RunnableConfig) -> Call:
    """The branch as the tool's node sees it. Tool calls arrive by `Send`, but read the graph's own state."""
    site = replace(locate(services, config, may_rewrite=False), detached=False)
    messages = private_api.read(config, [services.messages_key]).get(services.messages_key, [])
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
            site, services = call.site, call.services
            hits = search_thread(
                history, call.cache, query, services.similarity(site.thread) if call.archive and site.thread else None
            )
            hits += [*search_rest(history, call.cache, query), *services.knowledge.hits(query, site.user, site.thread)]
            return show_hits(sorted(hits, key=lambda hit: -hit.score), query, page, _room(call), call.count)
        entry = find_entry(history, handle)
        # A result of our own only quotes other messages, and may do so as they were before an edit.
        found = {e: m for e, m in history.load([entry] if entry else []) if m.name != RECALL_TOOL}
        if entry and found and query.strip():
            return show_hits(search_whole(history, [entry], query), query, page, _room(call), call.count, handle)
        if entry and found:
            return open_page(handle, found[entry], page, _room(call), call.count)
    if call.unreachable:
        return "The archive cannot be reached now."
    return f"There is no message {handle[:40]!r} in this conversation. Handles look like m12; or search by query."


def _note(config: RunnableConfig, key: str, text: Any, action: str) -> str:
    if not key.strip() or action not in NOTE_ACTIONS or (action != "delete" and not text):
        return f"Not saved. Give a key, text, and an action from {', '.join(NOTE_ACTIONS)}."
    text = text if isinstance(text, list) else str(text)
    if action == "todo" and isinstance(text, str):
        text = [line.strip().removeprefix("- ") for line in text.splitlines() if line.strip()]
    change = None if action == "delete" else text if action == "set" else {action: text}
    private_api.write(config, "ctx_notes", {printable(key.strip()[:80]): change})
    return "Deleted." if action == "delete" else "Saved."


def _remember(call: Call, text: str, key: str | None) -> str:
    site = call.site
    try:
        call.services.knowledge.memory.add(text, user=site.user, thread=site.thread, key=key, source="model")
    except ContextError as error:
        return f"Not saved. {error}"
    except Exception as error:
        call.services.warnings.warn("remember", f"A memory could not be saved ({cause(error)}). Check the store.")
        return "Not saved: memory cannot be reached now."
    return "Saved." if site.user else "Saved for this conversation."
