"""What a branch of a thread remembers about its messages, as the JSON kept in graph state."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

STATE_FORMAT = 1


class Entry(NamedTuple):
    """One message of a branch."""

    ident: str  # a hash of the message's id: it outlasts edits
    key: str  # a hash of the id and the content: its address in the archive
    seq: int  # its place in the branch, and so its handle
    out: bool = False  # whether it has left the window

    def dump(self) -> str:
        return f"{self.ident}:{self.key}:{self.seq}" + (":out" if self.out else "")

    @classmethod
    def load(cls, text: str) -> "Entry":
        ident, key, seq, *out = text.split(":")
        return cls(ident, key, int(seq), bool(out))


Handle = Callable[[Entry], str]  # what the model is told to call a message


@dataclass
class Item:
    """A message that is in the channel now."""

    entry: Entry
    message: BaseMessage
    wire: str
    shrunk: bool = False  # the channel has our shrunk copy, and only the archive has the original


@dataclass
class Ledger:
    """Shared by the LLM nodes on one message channel."""

    revision: int = 0
    base: int = 0  # for a copy of the channel's ledger: the revision after the one copied
    boundaries: int = 0
    next_seq: int = 1
    live: list[str] = field(default_factory=list)  # entries of the messages in the channel
    head: str = ""  # the newest archive segment; the chain of them lists what has left the channel
    sealed: int = 0  # how many entries that chain holds
    ours: list[str] = field(default_factory=list)  # keys of what we wrote into the channel
    views: dict[str, Any] = field(default_factory=dict)  # shrunk forms, by key, that are not in the channel
    digest: str = ""  # the digest, while it is not in the channel
    digest_ident: str = ""  # the message that the digest was written over
    digest_key: str = ""
    digest_notes: dict[str, str] = field(default_factory=dict)  # hashes of the notes that the digest shows
    summarized: bool = False  # the digest has a strategy's text, which the next one builds on
    task: str = ""  # the ident of the first request, once a boundary has pinned it
    request: str = ""  # the entry of the latest substantive request
    unsaved: bool = False  # the archive missed a write, so the next call writes the whole window
    answered: str = ""  # the last request for a boundary that was met


@dataclass
class Window:
    """One LLM node's view of the channel."""

    calls: int = 0
    boundaries: int = 0
    seen: int = 0  # the newest message that a call has included
    room: int = 0
    scale: float = 1.0  # the provider's count over ours
    overhead: int = -1  # tokens that an attached node adds by itself; negative until seen
    can_recall: bool = False
    blocks: list[dict[str, Any]] = field(default_factory=list)  # injected text: kind, text, step, before, sources
    notes: dict[str, str] = field(default_factory=dict)  # hashes of the notes shown so far
    rules: dict[str, str] = field(default_factory=dict)  # hashes of the rules in force
    tools: dict[str, bool] | None = None  # when not all fit: name, and whether it is shortened
    catalogue: str = ""  # a hash of the tools that those were chosen from
    thinking: dict[str, str] = field(default_factory=dict)  # for each thinking message, the prefix it was made with
    sent: dict[str, Any] = field(default_factory=dict)  # the last request: hashes, length, tokens, reply


def dump(value: Ledger | Window) -> dict[str, Any]:
    """Defaults are left out: this is written into every checkpoint."""
    blank = type(value)()
    return {f.name: v for f in fields(value) if (v := getattr(value, f.name)) != getattr(blank, f.name)}


def copied(saved: dict[str, Any]) -> dict[str, Any]:
    """Saved fields that can be changed without touching the checkpoint's own objects."""
    return {k: v.copy() if isinstance(v, list | dict) else v for k, v in saved.items()}


def merge_ledgers(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    """The later revision. Of two parallel nodes' ledgers, the one that evicted more, knowing both nodes' writes."""
    if left.get("revision", 0) != right.get("revision", 0):
        return max(left, right, key=lambda ledger: ledger.get("revision", 0))
    winner = max(right, left, key=lambda ledger: (ledger.get("sealed", 0), ledger.get("boundaries", 0)))
    return {**winner, "ours": sorted({*left.get("ours", ()), *right.get("ours", ())})}
