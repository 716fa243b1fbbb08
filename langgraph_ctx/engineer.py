"""The front door."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.store.base import BaseStore

from langgraph_ctx.errors import ContextError
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.prompting.folder import load_prompt
from langgraph_ctx.prompting.rules import RuleSource
from langgraph_ctx.providers.usage import input_limit
from langgraph_ctx.search.settings import Retrieval
from langgraph_ctx.settings import Budget, Compaction
from langgraph_ctx.state import boundary_request
from langgraph_ctx.storage.archive import Archive
from langgraph_ctx.storage.store import FolderStore
from langgraph_ctx.strategies import Strategy, Structured, Summarize
from langgraph_ctx.support.models import chat_model
from langgraph_ctx.window.notes import notes_markdown
from langgraph_ctx.window.reconcile import ident_of
from langgraph_ctx.window.record import Record, Request
from langgraph_ctx.window.tokens import TokenCounter

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.tools import BaseTool
    from langgraph.prebuilt import ToolNode

    from langgraph_ctx.adapters.attach import Builder
    from langgraph_ctx.adapters.wired import Wiring
    from langgraph_ctx.memory.long_term import LongTermMemory


class ContextEngineer:
    """Keeps every model request of a graph within a token budget, and loses nothing.

    Args:
        max_tokens: The budget for a whole request: system prompt, tool schemas and messages.
        model: A chat model or its name. Without `max_tokens`, the budget is its window less room for the reply.
        storage: A folder or a LangGraph store for the archive and records. By default, the graph's own store.
        prompt: A prompt folder, a Markdown file, or the name of a shipped prompt.
        rules: Dynamic rules, beside those of the prompt folder.
        summarizer: A chat model whose summary is added to each digest.
        retrieval: Embeddings, Chroma, documents, retrievers, and whose memories a run sees.
        budget: Caps and minimums by section.
        compaction: What a boundary keeps.
        tools: Which of our `ctx_*` tools the model gets: all, none, or those named.
        fallback: A chat model with a larger window, or (model, max_tokens), for calls whose essentials cannot fit.
        redact: Runs on all text before it is stored.
        ttl: Threads unused for this long are deleted from the store.
        messages_key: The state key that holds the messages.
        on_record: Called with each call's record, for logs and metrics.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        *,
        model: Any = None,
        storage: str | os.PathLike[str] | BaseStore | None = None,
        prompt: str | os.PathLike[str] | None = None,
        rules: Sequence[RuleSource] = (),
        summarizer: Any = None,
        retrieval: Retrieval | None = None,
        budget: Budget | None = None,
        compaction: Compaction | None = None,
        tools: bool | Sequence[str] = True,
        fallback: Any = None,
        redact: Callable[[str], str] | None = None,
        ttl: timedelta | None = None,
        messages_key: str = "messages",
        on_record: Callable[[Record], None] | None = None,
    ) -> None:
        from langgraph_ctx.adapters.model_tools import build_tools

        budget = budget or Budget()
        if ttl is not None and (not isinstance(ttl, timedelta) or ttl <= timedelta(0)):
            raise ContextError(f"ttl is {ttl!r}. Give a positive timedelta, such as timedelta(days=30).")
        limit = _limit(max_tokens, model, budget)
        larger, larger_limit = fallback if isinstance(fallback, tuple) else (fallback, None)
        larger = chat_model(larger)
        larger_limit = _limit(larger_limit, larger, budget) if larger else 0
        if larger and larger_limit <= limit:
            raise ContextError(
                f"The fallback takes {larger_limit:,} tokens, no more than {limit:,}. Give a larger one."
            )
        compaction = compaction or Compaction()
        loaded = None if prompt is None else load_prompt(prompt)
        self._services = Services(
            max_tokens=limit,
            budget=budget,
            compaction=compaction,
            retrieval=retrieval or Retrieval(),
            prompt=loaded,
            rules=(*(loaded.rules if loaded else ()), *rules),
            strategies=_strategies(compaction, summarizer),
            messages_key=messages_key,
            counter=TokenCounter(ceiling=2 * max(limit, larger_limit)),
            fallback=larger,
            fallback_tokens=larger_limit,
            store=_store(storage),
            redact=redact,
            ttl=ttl,
            on_record=on_record,
        )
        self._tools = _chosen(build_tools(self._services), tools)
        self._wirings: dict[str, Wiring] = {}

    @property
    def max_tokens(self) -> int:
        return self._services.max_tokens

    @property
    def tools(self) -> "list[BaseTool]":
        """Our tools, for the `ToolNode` of a graph wired by hand."""
        return list(self._tools)

    @property
    def memory(self) -> "LongTermMemory":
        """Long-term memory: `add`, `search` and `forget`."""
        return self._services.knowledge.memory

    # The three ways in

    def attach(
        self,
        builder: "Builder",
        *nodes: str,
        system: str | BaseMessage | None = None,
        tools: Sequence[Any] | None = None,
    ) -> "Builder":
        """A copy of `builder` in which the named LLM nodes see the window in place of the whole channel.

        `system` and `tools` declare what the nodes themselves add, so that it counts from the first call.
        """
        from langgraph_ctx.adapters.attach import attach
        from langgraph_ctx.adapters.attached_node import Setup

        setup = Setup(_system(system), tools=list(tools or ()), complete=system is not None and tools is not None)
        return attach(self._services, self._tools, builder, nodes, setup)

    def bind(self, model: Any, tools: Sequence[Any] = (), **options: Any) -> Runnable[Any, BaseMessage]:
        """Use in place of `model.bind_tools(tools, **options)` in an attached node, to bind our tools as well."""
        from langgraph_ctx.adapters.bound import BoundModel

        return BoundModel(self._services, model, tools, self._tools, options)

    def middleware(self) -> "AgentMiddleware[Any, Any, Any]":
        """For `create_agent(middleware=[...])`. List it last, so that it counts what other middleware adds."""
        from langgraph_ctx.adapters.middleware import ContextMiddleware, GuardedMiddleware

        return (GuardedMiddleware if self._services.rules else ContextMiddleware)(self._services, self._tools)

    def node(
        self, *, tools: Sequence[Any] = (), system: str | BaseMessage | None = None, name: str = "context"
    ) -> Runnable[Any, Any]:
        """The pipeline as one node, to go before an LLM node that calls `request`. Give each its own `name`."""
        return self._wire(name, system, tools).node()

    def nodes(
        self, *, tools: Sequence[Any] = (), system: str | BaseMessage | None = None, name: str = "context"
    ) -> list[tuple[str, Runnable[Any, Any]]]:
        """The same as five nodes, for `builder.add_sequence`. With a `name`, they are called NAME_select and so on."""
        return self._wire(name, system, tools).nodes("" if name == "context" else f"{name}_")

    def request(self, state: Any, name: str | None = None, *, model: Any = None) -> Request:
        """The messages and tools that the context node prepared. `name` picks one of several that ran in parallel."""
        from langgraph_ctx.adapters.wired import find_request

        return find_request(self._wirings, state, name, model)

    def tool_node(self, tools: Sequence[Any], **options: Any) -> "ToolNode":
        """`ToolNode(tools, **options)` that also runs our tools and refuses those that a rule withholds."""
        from langgraph.prebuilt import ToolNode

        from langgraph_ctx.adapters.guard import guarded

        self._services.guarded = True
        return guarded(self._services, ToolNode(tools, **options), self._tools)

    def _wire(self, name: str, system: str | BaseMessage | None, tools: Sequence[Any]) -> "Wiring":
        from langgraph_ctx.adapters.wired import Wiring

        theirs = [tool for tool in tools if not any(tool is own for own in self._tools)]
        # With no tools of its own the graph has no ToolNode to run ours, unless the app lists them.
        wiring = Wiring(self._services, name, _system(system), theirs, self._tools if tools else ())
        earlier = self._wirings.get(name)
        if earlier and not earlier.same_as(wiring):
            raise ContextError(
                f"A context node named {name!r} exists with other tools or another system prompt. "
                "Give each LLM node's context its own name: engineer.node(..., name='reviewer')."
            )
        self._wirings[name] = wiring
        return wiring

    # Steering a thread

    def boundary(self, focus: str = "") -> dict[str, Any]:
        """A state update that asks for a boundary at the next call. `focus` tells a summarizer what to keep."""
        return {"ctx": boundary_request(focus, by="app")}

    def remove(self, *message_ids: str) -> dict[str, Any]:
        """A state update that removes messages from the thread. Unlike `RemoveMessage`, it reaches evicted ones."""
        return {"ctx": {"removed": [ident_of(str(message_id)) for message_id in message_ids]}}

    def notes_markdown(self, state: Mapping[str, Any]) -> str:
        """The notes in a thread's state, such as `graph.get_state(config).values`, as Markdown."""
        return notes_markdown(state.get("ctx_notes") or {})

    # What was stored

    def transcript(self, graph: Any, config: RunnableConfig) -> list[BaseMessage]:
        """Every original message of the thread, in order, with nothing of ours. For a chat UI."""
        from langgraph_ctx.adapters.transcript import transcript

        return transcript(self._services, graph, config, graph.get_state(config).values)

    async def atranscript(self, graph: Any, config: RunnableConfig) -> list[BaseMessage]:
        from langgraph_ctx.adapters.transcript import transcript

        values = (await graph.aget_state(config)).values
        return await asyncio.to_thread(transcript, self._services, graph, config, values)

    def records(self, thread: object) -> list[Record]:
        """The record of each of the thread's calls, oldest first."""
        return Archive(self._store(), str(thread)).records()

    def rebuild(self, record: Record) -> Request:
        """The exact request of a recorded call, with tools as schemas. Redacted text stays redacted."""
        return Archive(self._store(), record.thread).request(record)

    def forget(self, *, thread: object = None, user: object = None) -> None:
        """Deletes a thread's or a user's text from the store and every index. Checkpoints are the app's to delete."""
        if thread is None and user is None:
            raise ContextError("Say what to forget: forget(thread=...) or forget(user=...).")
        if thread is not None:
            self._services.forget_thread(self._store(), str(thread))
        if user is not None:
            self._services.forget_user(self._store(), str(user))

    def _store(self) -> BaseStore:
        store = self._services.store or self._services.graph_store
        if store is None:
            raise ContextError("This ContextEngineer knows no store yet. Pass storage=FOLDER, or the graph's store.")
        return store


def _limit(max_tokens: int | None, model: Any, budget: Budget) -> int:
    if max_tokens is not None:
        if isinstance(max_tokens, bool) or not isinstance(max_tokens, int) or max_tokens <= 0:
            raise ContextError(f"max_tokens is {max_tokens!r}. Give a positive whole number, such as 12_000.")
        return max_tokens
    if model is None:
        raise ContextError("Give a budget: ContextEngineer(max_tokens=12_000), or model=... to use its window.")
    return input_limit(chat_model(model), budget.reply)


def _strategies(compaction: Compaction, summarizer: Any) -> dict[str, Strategy]:
    """Those that differ from the default, which the pipeline runs in a faster, incremental form."""
    chosen = {name: strategy for name, strategy in compaction.strategies.items() if type(strategy) is not Structured}
    if summarizer is None:
        return chosen
    if "history" in chosen:
        raise ContextError("summarizer= is itself a strategy for history. Give it or strategies['history'], not both.")
    return {**chosen, "history": Summarize(chat_model(summarizer))}


def _store(storage: str | os.PathLike[str] | BaseStore | None) -> BaseStore | None:
    if storage is None or isinstance(storage, BaseStore):
        return storage
    if not isinstance(storage, str | os.PathLike) or "://" in str(storage) or not str(storage):
        raise ContextError(
            f"storage is a {type(storage).__name__} that names no folder. Give a folder's path, or a LangGraph store "
            "such as PostgresStore."
        )
    folder = Path(storage).expanduser().absolute()
    if folder.is_file():
        raise ContextError(f"storage is the file {folder}. Give a folder; it is created if need be.")
    return FolderStore(folder)


def _chosen(available: "list[BaseTool]", wanted: bool | Sequence[str]) -> "list[BaseTool]":
    if isinstance(wanted, bool):
        return available if wanted else []
    names = [tool.name for tool in available]
    if isinstance(wanted, str) or any(name not in names for name in wanted):
        raise ContextError(
            f"tools takes True, False or a list of our tools' names ({', '.join(names)}). "
            "The app's own tools go to create_agent, engineer.bind or engineer.node."
        )
    return [tool for tool in available if tool.name in wanted]


def _system(system: str | BaseMessage | None) -> list[BaseMessage]:
    return [system] if isinstance(system, BaseMessage) else [SystemMessage(system)] if system else []
