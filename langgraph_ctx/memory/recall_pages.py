"""What the model's `ctx_recall` tool does: open a handle by page, or search."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from langgraph_ctx.memory.recall_block import list_hits
from langgraph_ctx.memory.thread_search import Hit, search_whole
from langgraph_ctx.search.passages import Passages, speaker, split
from langgraph_ctx.search.words import keywords
from langgraph_ctx.storage.history import History
from langgraph_ctx.support.text import printable
from langgraph_ctx.window.ledger import Entry
from langgraph_ctx.window.media import media_tokens
from langgraph_ctx.window.messages import MEDIA, blocks, readable
from langgraph_ctx.window.tags import defuse
from langgraph_ctx.window.tokens import Count

LARGEST_PAGE = 4_096
HEADER = 40  # tokens


def page_size(room: int) -> int:
    """Under a quarter of the room, so that a page is never shrunk, and in steps, so that pages keep their numbers."""
    size = 64
    while 2 * size <= min(room // 4, LARGEST_PAGE):
        size *= 2
    return size * 3 // 2 if size * 3 // 2 <= min(room // 4, LARGEST_PAGE) else size


def find_entry(history: History, handle: str) -> Entry | None:
    handle = handle.strip().strip("\"'`[]#").lower()
    if short := re.fullmatch(r"m?(\d{1,9})", handle):
        return next((entry for entry in history.entries() if entry.seq == int(short[1])), None)
    if not re.fullmatch(r"[0-9a-f]{16}", handle):
        return None
    return next((entry for entry in history.entries() if entry.key == handle), Entry("", handle, 0))


def open_page(handle: str, message: BaseMessage, page: int, room: int, count: Count) -> str | list[dict[str, Any]]:
    pages = paginate(defuse(printable(readable(message))), page_size(room) - HEADER, count)
    if not 1 <= page <= len(pages):
        return f"{handle} has pages 1 to {len(pages)}."
    text = f"[{handle}, {speaker(message)}, page {page} of {len(pages)}]\n{pages[page - 1]}"
    media = [block for block in blocks(message) if block.get("type") in MEDIA]
    if page == 1 and media and sum(map(media_tokens, media)) <= room // 2:
        return [{"type": "text", "text": text}, *media]
    return text


def paginate(text: str, limit: int, count: Count) -> list[str]:
    """Pages of at most `limit` tokens that join to the text."""
    pages: list[list[str]] = [[]]
    left = limit
    pending = list(split(text, max(limit // 2, 8)))[::-1]
    while pending:
        piece = pending.pop()
        size = count(piece)
        if size > limit and len(piece) > 1:
            pending += [piece[len(piece) // 2 :], piece[: len(piece) // 2]]
            continue
        if size > left and pages[-1]:
            pages.append([])
            left = limit
        pages[-1].append(piece)
        left -= size
    return ["".join(page) for page in pages]


def search_rest(history: History, passages: Passages, query: str) -> list[Hit]:
    """Hits in the messages that are too long or too old to be indexed whole."""
    return search_whole(history, [entry for entry in history.entries() if entry.key in passages.partial], query)


def show_hits(hits: Sequence[Hit], query: str, page: int, room: int, count: Count, handle: str = "") -> str:
    limit = page_size(room) - HEADER
    pieces = [_within(hit, query, limit - 16, count) for hit in hits]
    text = ""
    for _ in range(min(max(page, 1), len(pieces) + 1)):
        text, shown = list_hits(pieces, limit, count, lambda entry: handle or f"m{entry.seq}")
        texts = {hit.text for hit in shown}
        pieces = [hit for hit in pieces if hit.text not in texts]
    if not text:
        return "Nothing more matches." if page > 1 else "Nothing matches. Try other words."
    return text + (f"\n[{len(pieces)} more matches on page {max(page, 1) + 1} and after]" if pieces else "")


def _within(hit: Hit, query: str, limit: int, count: Count) -> Hit:
    """In a small window a passage can be longer than a page: give the part with most of the query's words."""
    if count(hit.text) <= limit:
        return hit
    terms = keywords(query)
    parts = paginate(hit.text, max(limit * 3 // 4, 8), count)
    return replace(hit, text=max(parts, key=lambda part: sum(term in part.lower() for term in terms)))
