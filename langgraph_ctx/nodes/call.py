"""One model call on its way through the five stages."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.store.base import BaseStore, PutOp

from langgraph_ctx.errors import cause
from langgraph_ctx.memory.thread_search import Hit
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.prompting.rules import Rule
from langgraph_ctx.storage.archive import Archive
from langgraph_ctx.storage.history import Chain, History, ThreadCache
from langgraph_ctx.support.stored import check_format
from langgraph_ctx.support.text import checksum
from langgraph_ctx.window.ledger import STATE_FORMAT, Entry, Item, Ledger, Window, copied
from langgraph_ctx.window.messages import readable
from langgraph_ctx.window.reconcile import Changes
from langgraph_ctx.window.render import Part
from langgraph_ctx.window.schemas import Tool
from langgraph_ctx.window.sections import SECTIONS
from langgraph_ctx.window.steps import Step
from langgraph_ctx.window.tokens import PER_REQUEST

RECALL_TOOL, FIND_TOOL, COMPACT_TOOL = "ctx_recall", "ctx_find_tools", "ctx_compact"


@dataclass(frozen=True)
class Site:
    """Where in a graph a call is made, and what may be done from there."""

    node: str
    scope: str  # names the message channel: the path of its graph, and its key
    thread: str | None = None
    user: str | None = None
    store: BaseStore | None = None
    rewrite: bool = False  # whether the channel may be reinitialized
    detached: bool = False  # a `Send` branch: its messages are its own, and it writes no state of ours
    nested: bool = False
    altered: bool = False  # other middleware changed the messages, so they say nothing about the channel
    instance: str = ""  # tells parallel runs of one subgraph apart


@dataclass(frozen=True)
class Inputs:
    """What the app brings to a call."""

    messages: Sequence[BaseMessage]
    saved: Mapping[str, Any]  # the `ctx` key of the state
    notes: Mapping[str, Any]
    system: Sequence[BaseMessage] = ()
    tools: Sequence[Any] = ()
    our_tools: Sequence[Any] = ()  # those that this node can bind
    fixed_tools: bool = False  # the node binds `tools` itself, so they are counted but not chosen
    binds_recall: bool = False  # the node was seen to bind `ctx_recall` itself
    overhead: int = 0  # tokens that the node adds unseen
    upgraded: bool = False  # the call goes to the fallback model, with its budget
    scale: float = 0.0  # overrides the window's, after an overflow
    pinned: Sequence[str] = ()  # tools that this call must have
    model: Any = None
    state: Any = None
    context: Any = None


@dataclass
class Working:
    """What the stages work out, each for the next."""

    changes: Changes = field(default_factory=Changes)
    chain: Chain = field(default_factory=Chain)
    unreachable: bool = False  # the archive could not be read or written, so nothing may leave the channel
    system: list[BaseMessage] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)  # in force, highest priority first
    tools: list[Tool] = field(default_factory=list)
    task: Step | None = None
    steps: list[Step] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    shares: dict[str, int] = field(default_factory=dict)
    hits: list[Hit] = field(default_factory=list)
    boundary: str | None = None  # why this call has one
    focus: str = ""  # what the one who asked for it wants kept
    unwritten: list[PutOp] = field(default_factory=list)
    rewrites: list[BaseMessage] = field(default_factory=list)  # updates for the message channel
    events: list[dict[str, Any]] = field(default_factory=list)


class Call(Working):
    """Deliberately opaque to LangGraph: messages in a plain state would be streamed to the user as replies."""

    def __init__(self, services: Services, site: Site, inputs: Inputs) -> None:
        super().__init__()
        check_format(inputs.saved.get("format"), STATE_FORMAT, "This thread's state")
        self.services, self.site, self.inputs = services, site, inputs
        self.counter, self.count = services.counter, services.counter.text
        ledgers = inputs.saved.get("ledgers", {})
        saved = ledgers.get(site.scope, {})
        # Altered messages get a ledger of their own, which starts as a copy of the channel's and is dropped when
        # that one moves on.
        self.scope = f"{site.scope}~" if site.altered else site.scope
        if site.altered:
            own, base = ledgers.get(self.scope, {}), saved.get("revision", 0)
            saved = (
                own if own.get("base") == base + 1 else {**saved, "base": base + 1, "revision": own.get("revision", 0)}
            )
        self.ledger = Ledger(**copied(saved))
        self.window = Window(**copied({} if site.detached else inputs.saved.get("windows", {}).get(site.node, {})))
        self.archive = Archive(site.store, site.thread, services.redact) if site.store and site.thread else None
        self.max_tokens = services.fallback_tokens if inputs.upgraded else services.max_tokens

    def __repr__(self) -> str:
        """What a trace shows."""
        return f"Call(node={self.site.node!r}, sections={self.sections()}, boundary={self.boundary!r})"

    @cached_property
    def cache(self) -> ThreadCache:
        unnamed = checksum("".join(str(m.id) for m in self.inputs.messages[:1]))
        private = self.site.thread is None or self.site.detached
        return self.services.caches.get(self.site.thread or "", self.scope + self.site.instance + unnamed * private)

    @property
    def items(self) -> list[Item]:
        return self.changes.items

    @property
    def history(self) -> History:
        archive = None if self.unreachable else self.archive
        return History(archive, self.chain, self.items, {item.entry.key: item for item in self.changes.amended})

    @property
    def has_outside(self) -> bool:
        return bool(self.ledger.sealed) or any(item.entry.out for item in self.items)

    @property
    def limit(self) -> int:
        """The budget in our own count, which may be lower than the provider's."""
        return int(self.max_tokens / self.window.scale)

    @property
    def system_tokens(self) -> int:
        return sum(map(self.counter.message, self.system)) + self.inputs.overhead + PER_REQUEST

    @property
    def room(self) -> int:
        """What the system prompt and tools leave."""
        return self.limit - self.system_tokens - sum(tool.tokens for tool in self.tools)

    @property
    def free(self) -> int:
        return self.limit - sum(self.sections().values())

    def sections(self) -> dict[str, int]:
        sizes = dict.fromkeys(SECTIONS, 0)
        sizes["system"] = self.inputs.overhead + PER_REQUEST
        sizes["tools"] = sum(tool.tokens for tool in self.tools)
        for part in self.parts:
            sizes[part.section] += part.tokens
        return sizes

    def cap(self, section: str, tokens: int) -> int:
        return min(tokens, self.services.budget.caps.get(section, tokens))

    def shown(self) -> str:
        return "\n".join(readable(part.message) for part in self.parts)

    def handle(self, entry: Entry) -> str:
        """Short where the state can resolve it. Otherwise, as in a `Send` branch, the archive's address."""
        return entry.key if self.site.detached or self.site.altered else f"m{entry.seq}"

    def note(self, action: str, why: str, entry: Entry | None = None, tokens: int = 0, name: str = "") -> None:
        """Adds a line to this call's record."""
        handle, key = (self.handle(entry), entry.key) if entry else (name, "")
        self.events.append({"action": action, "handle": handle, "key": key, "why": why, "tokens": tokens})

    def save(self, ops: Sequence[PutOp]) -> bool:
        """Writes to the archive, and says whether that worked."""
        if self.archive is None or self.unreachable:
            return False
        with self.guard():
            self.archive.write([*self.unwritten, *ops], self.site.user)
            self.unwritten = []
        return not self.unreachable

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Around any use of the store: whatever it raises, the run goes on and the channel keeps its messages."""
        try:
            yield
        except Exception as error:
            self.unreachable = self.ledger.unsaved = True
            self.services.warnings.warn(
                f"archive {type(error).__name__}",
                f"The archive cannot be used ({cause(error)}). Nothing leaves the message channel until it is back, "
                "and what left earlier cannot be recalled. Check the `storage` setting and the store behind it.",
            )
