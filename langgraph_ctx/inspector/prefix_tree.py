"""A radix tree of cached prefixes that evicts its least recently used leaves, as a RadixAttention server does."""

import heapq
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Piece(NamedTuple):
    """A run of tokens. Pieces with the same text have the same `name`."""

    name: int
    tokens: int


@dataclass(eq=False)
class _PrefixNode:
    pieces: list[Piece]
    parent: "_PrefixNode | None"
    used: int = 0
    owners: set[Hashable] = field(default_factory=set)
    children: dict[int, "_PrefixNode"] = field(default_factory=dict)


class PrefixTree:
    """Holds at most `capacity` tokens between requests."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = self.peak = self.evicted = 0
        self._root = _PrefixNode([], None)
        self._copies: Counter[int] = Counter()
        self._clock = itertools.count(1)
        self._leaves: list[tuple[int, int, _PrefixNode]] = []  # a heap, whose stale entries are skipped

    def holds(self, piece: Piece) -> bool:
        """Whether this text is in memory, after any prefix."""
        return self._copies[piece.name] > 0

    def match(self, request: Sequence[Piece]) -> int:
        """How many of the request's leading pieces are cached."""
        return sum(shared for _, shared in self._path(request))

    def add(self, request: Sequence[Piece], owner: Hashable) -> None:
        now, node, at = next(self._clock), self._root, 0
        for child, shared in list(self._path(request)):
            node = child if shared == len(child.pieces) else self._split(node, child, shared)
            node.used, at = now, at + shared
            node.owners.add(owner)
        if rest := list(request[at:]):
            leaf = node.children[rest[0].name] = _PrefixNode(rest, node, now, {owner})
            self._copies.update(piece.name for piece in rest)
            self.size += sum(piece.tokens for piece in rest)
            node = leaf
        self._offer(node)
        self._evict()
        self.peak = max(self.peak, self.size)

    def held(self) -> Iterator[tuple[int, set[Hashable]]]:
        """The tokens of each run in memory, and who has used it."""
        pending = list(self._root.children.values())
        while pending:
            node = pending.pop()
            pending += node.children.values()
            yield sum(piece.tokens for piece in node.pieces), node.owners

    def _path(self, request: Sequence[Piece]) -> Iterator[tuple[_PrefixNode, int]]:
        node, at = self._root, 0
        while at < len(request) and (child := node.children.get(request[at].name)):
            ahead = request[at : at + len(child.pieces)]
            shared = len(ahead)
            if ahead != child.pieces:
                pairs = enumerate(zip(ahead, child.pieces, strict=False))
                shared = next((n for n, (ours, theirs) in pairs if ours.name != theirs.name), shared)
            yield child, shared
            if shared < len(child.pieces):
                return
            node, at = child, at + shared

    def _split(self, parent: _PrefixNode, node: _PrefixNode, at: int) -> _PrefixNode:
        head = _PrefixNode(node.pieces[:at], parent, node.used, set(node.owners), {node.pieces[at].name: node})
        parent.children[head.pieces[0].name] = head
        node.pieces, node.parent = node.pieces[at:], head
        return head

    def _offer(self, node: _PrefixNode) -> None:
        if node.parent and not node.children:
            heapq.heappush(self._leaves, (node.used, next(self._clock), node))

    def _evict(self) -> None:
        while self.size > self.capacity:
            used, _, node = heapq.heappop(self._leaves)
            if (parent := node.parent) is None or node.children or used != node.used:
                continue
            first = node.pieces[0].name
            while node.pieces and self.size > self.capacity:  # from the end, so that what stays is still a prefix
                piece = node.pieces.pop()
                self._copies[piece.name] -= 1
                self.size -= piece.tokens
                self.evicted += piece.tokens
            if node.pieces:
                self._offer(node)
            else:
                del parent.children[first]
                node.parent = None
                self._offer(parent)
