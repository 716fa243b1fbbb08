"""A memory, its stored form, and the label that the model sees it under."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from typing import Any

from langgraph_ctx.migrations.memories import MEMORY_FORMAT, STORED_MEMORY, upgraded_memory
from langgraph_ctx.support import stored

MEMORY = "memory:"  # starts the id of a memory's hit
PINNED_FROM = 1.0  # importance, unless the app says otherwise
EXTRACTED = "user"  # the source of a memory that was taken from the user's own words


@dataclass(frozen=True, kw_only=True)
class Citation:
    """The user's words that an extracted memory rests on."""

    thread: str
    message: str
    """The id of the message."""
    key: str
    """The archive's key for that wording of the message."""
    quote: str
    """Words that the message has, exactly."""


@dataclass(frozen=True, kw_only=True)
class Memory:
    """One lasting fact about a user or a thread."""

    id: str
    text: str
    source: str
    """Who gave it: "model", "app", "user" if it was extracted, or what the app passed."""
    time: float
    """When it was last stated, in seconds since 1970."""
    importance: float = 0.5
    key: str | None = None
    user: str | None = None
    threads: tuple[str, ...] = ()
    """The threads that stated it. "" stands for the app itself."""
    replaced: tuple[str, ...] = ()
    """The ids of the memories that it corrected."""
    former_keys: tuple[str, ...] = ()
    """The keys of the memories that it corrected, where those differ from its own."""
    former_threads: tuple[str, ...] = ()
    """The threads that stated the memories that it corrected. `forget` needs them to find records that quote those."""
    pinned: bool = False
    """Whether it is in the profile, which every window of its owner shows."""
    citations: tuple[Citation, ...] = ()
    """For an extracted memory: the user's words that it rests on."""
    history: tuple["Memory", ...] = ()
    """The older facts that extraction found it to contradict, oldest first. They are never recalled."""
    score: float = field(default=0.0, compare=False)
    """In a search: relevance, recency and importance together. Higher is better."""

    @property
    def date(self) -> datetime:
        """`time` as a datetime in UTC."""
        return datetime.fromtimestamp(self.time, UTC)


def dump(memory: Memory) -> dict[str, Any]:
    return {"format": MEMORY_FORMAT, **stored.dump(replace(memory, score=0.0))}


def load(value: dict[str, Any]) -> Memory:
    return stored.load(Memory, upgraded_memory(value), STORED_MEMORY)


def shown_as(memory: Memory, zone: tzinfo, replacing: str | None = None) -> str:
    """The model corrects a memory by the name that it is shown under. A key also tells what a correction replaces."""
    name = memory.key or (f"{memory.id} in place of {replacing}" if replacing else memory.id)
    return f"memory {name} ({memory.source}, {memory.date.astimezone(zone):%Y-%m-%d})"
