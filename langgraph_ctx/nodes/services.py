"""What all the calls of one `ContextEngineer` share: its settings, its store and its caches."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from langgraph.store.base import BaseStore

from langgraph_ctx.compress.strategy import Strategy
from langgraph_ctx.errors import Warnings
from langgraph_ctx.memory.knowledge import Knowledge
from langgraph_ctx.prompting.folder import Prompt, described
from langgraph_ctx.prompting.rules import RuleSource
from langgraph_ctx.search.ranking import Similarity
from langgraph_ctx.search.settings import Retrieval
from langgraph_ctx.settings import Budget, Compaction
from langgraph_ctx.storage.archive import Archive, release_user, threads
from langgraph_ctx.storage.history import ThreadCaches
from langgraph_ctx.storage.store import Redact
from langgraph_ctx.support.cache import Recent
from langgraph_ctx.window.record import Record
from langgraph_ctx.window.schemas import Schemas, Tool
from langgraph_ctx.window.tokens import TokenCounter


@dataclass
class Services:
    max_tokens: int
    budget: Budget
    compaction: Compaction
    messages_key: str
    counter: TokenCounter
    store: BaseStore | None = None
    redact: Redact | None = None
    ttl: timedelta | None = None
    on_record: Callable[[Record], None] | None = None
    retrieval: Retrieval = field(default_factory=Retrieval)
    prompt: Prompt | None = None
    rules: Sequence[RuleSource] = ()
    strategies: Mapping[str, Strategy] = field(default_factory=dict)
    guarded: bool = False  # a tool node that enforces the rules has been made for hand-wired graphs
    fallback: Any = None  # a chat model with a larger window
    fallback_tokens: int = 0
    graph_store: BaseStore | None = None  # the store of the last graph that ran, when none was named
    caches: ThreadCaches = field(default_factory=ThreadCaches)
    warnings: Warnings = field(default_factory=Warnings)
    _next_sweep: float = 0.0

    def __post_init__(self) -> None:
        self.schemas = Schemas(self.counter)
        self.knowledge = Knowledge(
            self.retrieval, lambda: self.store or self.graph_store, self.redact, self.ttl, self.warnings
        )
        self.catalogues: Recent[str | None, list[Tool]] = Recent(1_000)  # by thread: the tools last chosen from
        self._described: Recent[str, Tool] = Recent(5_000)
        self._overrides = self.prompt.tools if self.prompt else {}
        self.pinned = {
            *self.budget.pinned_tools,
            *(name for name, tool in self._overrides.items() if tool.get("pinned")),
        }
        self.described_run = {
            "ctx_max_tokens": self.max_tokens,
            "ctx_settings": f"{self.budget} {replace(self.compaction, strategies={})}",
            **{f"ctx_strategy_{name}": type(strategy).__name__ for name, strategy in self.strategies.items()},
            **({"ctx_prompt": self.prompt.hash} if self.prompt else {}),
        }

    def similarity(self, scope: str) -> Similarity | None:
        return self.knowledge.similarity(scope)

    def described(self, tool: Tool) -> Tool:
        """The tool in the words of the prompt folder's tools.json, if that has any for it."""
        if tool.name not in self._overrides or "function" not in tool.schema:
            return tool

        def reword() -> Tool:
            schema = described(tool.schema, self._overrides[tool.name])
            return Tool(schema, schema, self.counter)

        return self._described.get(tool.hash, reword)

    def forget_thread(self, store: BaseStore, thread: str) -> None:
        Archive(store, thread).forget()
        self.caches.drop(thread)
        self.knowledge.forget_thread(thread)

    def forget_user(self, store: BaseStore, user: str) -> None:
        for thread in release_user(store, user):
            self.forget_thread(store, thread)
        self.knowledge.forget_user(user)

    def expire(self, store: BaseStore) -> None:
        """Deletes what has outlived the time to live. Calls do this in passing, at most hourly."""
        now = time.time()
        if self.ttl is None or now < self._next_sweep:
            return
        life = self.ttl.total_seconds()
        self._next_sweep = now + min(life / 10, 3_600)
        self.knowledge.expire()
        for thread, used in threads(store).items():
            if used < now - life:
                self.forget_thread(store, thread)
