"""What all the calls of one `ContextEngineer` share: its settings, its store and its caches."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from langgraph.store.base import BaseStore

from langgraph_ctx.memory.archive import Archive, release_user, threads
from langgraph_ctx.memory.history import ThreadCaches
from langgraph_ctx.memory.store import Redact
from langgraph_ctx.settings import Budget, Compaction
from langgraph_ctx.window.problems import Once
from langgraph_ctx.window.record import Record
from langgraph_ctx.window.schemas import Schemas
from langgraph_ctx.window.tokens import Counter


@dataclass
class Services:
    max_tokens: int
    budget: Budget
    compaction: Compaction
    messages_key: str
    counter: Counter
    store: BaseStore | None = None
    redact: Redact | None = None
    ttl: timedelta | None = None
    on_record: Callable[[Record], None] | None = None
    fallback: Any = None  # a chat model with a larger window
    fallback_tokens: int = 0
    graph_store: BaseStore | None = None  # the store of the last graph that ran, when none was named
    caches: ThreadCaches = field(default_factory=ThreadCaches)
    once: Once = field(default_factory=Once)
    _next_sweep: float = 0.0

    def __post_init__(self) -> None:
        self.schemas = Schemas(self.counter)

    def forget_thread(self, store: BaseStore, thread: str) -> None:
        Archive(store, thread).forget()
        self.caches.drop(thread)

    def forget_user(self, store: BaseStore, user: str) -> None:
        for thread in release_user(store, user):
            self.forget_thread(store, thread)

    def expire(self, store: BaseStore) -> None:
        """Deletes what has outlived the time to live. Calls do this in passing, at most hourly."""
        now = time.time()
        if self.ttl is None or now < self._next_sweep:
            return
        life = self.ttl.total_seconds()
        self._next_sweep = now + min(life / 10, 3_600)
        for thread, used in threads(store).items():
            if used < now - life:
                self.forget_thread(store, thread)
