"""Estimates what one inference server's cache would do with the recorded requests of many threads and agents."""

import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple, cast

from langchain_core.messages import BaseMessage

from langgraph_ctx.inspector.prefix_tree import Piece, PrefixTree
from langgraph_ctx.inspector.recorded import Recorded
from langgraph_ctx.messages.content import CALL_BLOCKS, blocks, calls, readable, role, wire_hash
from langgraph_ctx.messages.tokens import PER_MESSAGE
from langgraph_ctx.storage.records import Record, Sent

CAPACITY = 500_000  # tokens
SHORTEST_RUN = 32  # tokens: moving less than this would not be worth a server's while
LINES_A_PIECE = 4  # on average
CAVEAT = (
    "These are estimates of a server's behaviour, not measurements: the recorded requests were fed, in order of time, "
    "to a simulated prefix tree that evicts what was used least recently."
)
_ENTRY = re.compile(r"(?<=\n)(?! )")  # an entry of an injected block goes on over its indented lines


class _Owner(NamedTuple):
    thread: int  # replayed conversations may share a name
    agent: str


def estimate(threads: Sequence[Recorded], capacity: int = CAPACITY) -> dict[str, Any]:
    tree, cutter = PrefixTree(capacity), _Cutter()
    agents: defaultdict[str, Counter[str]] = defaultdict(Counter)
    movable: Counter[str] = Counter()
    for record, thread in sorted(((r, t) for t in threads for r in t.records), key=lambda pair: pair[0].time):
        sections = cutter.request(record, thread)
        request = [piece for _, pieces in sections for piece in pieces]
        matched = tree.match(request)
        moved = _movable(sections, matched, tree)
        movable.update(moved)
        missed = sum(piece.tokens for piece in request[matched:])
        hit = sum(piece.tokens for piece in request[:matched])
        agents[record.node].update(calls=1, tokens=max(record.tokens, hit + missed), hit=hit, movable=moved.total())
        tree.add(request, _Owner(id(thread), record.node))
    held = [(tokens, cast(set[_Owner], owners)) for tokens, owners in tree.held()]
    users = [(tokens, {owner.agent for owner in owners}) for tokens, owners in held]
    return {
        "estimate": CAVEAT,
        "capacity": capacity,
        **_rates(sum(agents.values(), Counter())),
        "position_independent_by_kind": dict(movable.most_common()),
        "memory": {
            "held": tree.size,
            "peak": tree.peak,
            "evicted": tree.evicted,
            "shared_between_agents": sum(tokens for tokens, names in users if len(names) > 1),
            "shared_between_threads": sum(n for n, owners in held if len({owner.thread for owner in owners}) > 1),
            "without_sharing": sum(tokens * len(owners) for tokens, owners in held),
        },
        "agents": [
            {
                "agent": name,
                **_rates(tally),
                "held": sum(tokens for tokens, names in users if name in names),
                "shared": sum(tokens for tokens, names in users if name in names and len(names) > 1),
            }
            for name, tally in sorted(agents.items())
        ],
    }


def _rates(tally: Counter[str]) -> dict[str, float]:
    return {
        "calls": tally["calls"],
        "tokens": tally["tokens"],
        "prefix_tokens": tally["hit"],
        "hit_rate": round(tally["hit"] / (tally["tokens"] or 1), 4),
        "position_independent_tokens": tally["movable"],
        "position_independent_rate": round(tally["movable"] / (tally["tokens"] or 1), 4),
    }


def _movable(sections: Sequence[tuple[str, list[Piece]]], matched: int, tree: PrefixTree) -> Counter[str]:
    """Tokens after the cached prefix that are in memory at another position, by the kind of text."""
    rest: list[tuple[str, Piece]] = []
    for kind, pieces in sections:
        rest += [(kind, piece) for piece in pieces[matched:]]
        matched = max(matched - len(pieces), 0)
    found: Counter[str] = Counter()
    for held, group in groupby(rest, key=lambda pair: tree.holds(pair[1])):
        run = list(group)
        if held and sum(piece.tokens for _, piece in run) >= SHORTEST_RUN:
            for kind, piece in run:
                found[kind] += piece.tokens
    return found


class _Cutter:
    """Cuts requests into pieces, each message once. It needs no tokenizer: recorded counts are shared out by length."""

    def __init__(self) -> None:
        self._names: dict[tuple[str | None, str], int] = {}
        self._cut: dict[tuple[str | None, str, int], list[Piece]] = {}

    def request(self, record: Record, thread: Recorded) -> list[tuple[str, list[Piece]]]:
        model, size = record.model, record.sections.get("tools", 0)
        if (model, record.tools, size) not in self._cut:
            schemas = [json.dumps(schema) for schema in thread.tools[record.tools]]
            self._cut[model, record.tools, size] = self._pieces(model, schemas or [record.tools], size)
        sections = [("tools", self._cut[model, record.tools, size])]
        for part in record.parts:
            key = (model, part.key, part.tokens)
            if key not in self._cut:
                self._cut[key] = self._message(model, part, thread.messages.get(part.key))
            sections.append((part.kind, self._cut[key]))
        return sections

    def _message(self, model: str | None, part: Sent, message: BaseMessage | None) -> list[Piece]:
        if message is None:
            return self._pieces(model, [part.key], part.tokens)
        if any(block.get("type") not in ("text", *CALL_BLOCKS) for block in blocks(message)):
            return self._pieces(model, [wire_hash(message)], part.tokens)  # an image's size is not its length
        text = readable(message)
        texts = _ENTRY.split(text) if part.kind == "retrieved" else list(_by_content(text))
        # Ids are part of what a server is sent, so they end a prefix like any other difference.
        ids = [getattr(message, "tool_call_id", None), *(call["id"] for call in calls(message))]
        framing = min(PER_MESSAGE, part.tokens) if text else part.tokens
        opening = self._pieces(model, [f"\0{role(message)} {message.name} {ids}"], framing)
        return opening + self._pieces(model, [text for text in texts if text], part.tokens - framing)

    def _pieces(self, model: str | None, texts: Sequence[str], tokens: int) -> list[Piece]:
        """One model's cache is of no use to another, so the same text has another name there."""
        total = sum(map(len, texts)) or 1
        ends = [0, *(tokens * length // total for length in accumulate(map(len, texts)))]
        names = (self._names.setdefault((model, text.removesuffix("\n")), len(self._names)) for text in texts)
        return [Piece(name, ends[at + 1] - ends[at]) for at, name in enumerate(names)]


def _by_content(text: str) -> Iterator[str]:
    """Cuts after lines chosen by their own hash, so that the same passage is cut alike wherever it starts."""
    lines: list[str] = []
    for line in text.splitlines(keepends=True):
        lines.append(line)
        if zlib.crc32(line.strip().encode("utf-8", "replace")) % LINES_A_PIECE == 0:
            yield "".join(lines)
            lines = []
    yield "".join(lines)
