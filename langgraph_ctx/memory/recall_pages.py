"""What the model's `ctx_recall` tool does: open a handle by page, or search."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from itertools import accumulate
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_openai_image_block

from langgraph_ctx.memory.dates import dated
from langgraph_ctx.memory.long_texts import LongText, long_text, long_text_ops, page_text, stored_long_text
from langgraph_ctx.memory.recall_block import list_hits
from langgraph_ctx.memory.thread_search import Hit, search_whole
from langgraph_ctx.messages.attachments import document_text
from langgraph_ctx.messages.content import media_of
from langgraph_ctx.messages.entries import Entry, Handle
from langgraph_ctx.messages.media import media_tokens
from langgraph_ctx.messages.schemas import RECALL_TOOL
from langgraph_ctx.messages.tokens import Count
from langgraph_ctx.search.passages import Passages, speaker, split
from langgraph_ctx.search.words import keywords
from langgraph_ctx.storage.archive import GONE
from langgraph_ctx.storage.history import History
from langgraph_ctx.storage.store import run

LARGEST_PAGE = 4_096
HEADER = 40  # tokens
PARTS_OF_A_PAGE = 24  # a page of a long text is put together from parts of its limit over this, in characters

Page = str | list[dict[str, Any]]


def page_size(room: int) -> int:
    """Under a quarter of the room, so that a page is never shrunk, and in steps, so that pages keep their numbers."""
    size = 64
    while 2 * size <= min(room // 4, LARGEST_PAGE):
        size *= 2
    return size * 3 // 2 if size * 3 // 2 <= min(room // 4, LARGEST_PAGE) else size


def open_page(
    history: History, entry: Entry, handle: str, page: int, room: int, count: Count, day: str = ""
) -> Page | None:
    """None if the entry has no message that may be shown. `day` is when it was said, if not today."""
    limit = page_size(room) - HEADER
    long = stored_long_text(history.archive, entry.key) if history.archive else None
    message = None
    if long is None or (long.has_media and page == 1):
        message = openable(history, entry)
        if message is None:
            return None
        long = long or _cut_up(history, entry, message, count)
    if long:
        name, (total, text) = long.speaker, _long_page(long, page, limit, count)
    else:
        assert message
        pages = paginate(page_text(message), limit, count)
        name, total, text = speaker(message), len(pages), "".join(pages[page - 1 : page])
    if not 1 <= page <= total:
        return f"{handle} has pages 1 to {total}."
    if day:
        name += f", {day}"
    text = f"[{handle}, {name}, page {page} of {total}]\n{text}"
    media = [block for block in media_of(message) if not document_text(block)] if message and page == 1 else []
    if media and sum(media_tokens(block, count) for block in media) <= room // 2:
        return [{"type": "text", "text": text}, *map(_for_a_result, media)]
    return text


def _for_a_result(block: dict[str, Any]) -> dict[str, Any]:
    """OpenRouter's client translates LangChain's own image block only in a user's message. Every client takes this."""
    is_standard = block.get("type") == "image" and ("url" in block or {"base64", "mime_type"} <= block.keys())
    return convert_to_openai_image_block(block) if is_standard else block


def openable(history: History, entry: Entry) -> BaseMessage | None:
    """A result of our own only quotes other messages, and may do so as they were before an edit."""
    message = dict(history.load([entry])).get(entry)
    return None if message is None or message.name == RECALL_TOOL else message


def _cut_up(history: History, entry: Entry, message: BaseMessage, count: Count) -> LongText | None:
    """For a long message whose pieces are not stored, as after a scrub."""
    if history.archive:
        run(history.archive.store, long_text_ops(history.archive, entry.key, message, count))
    return long_text(message, count)


def _long_page(long: LongText, page: int, limit: int, count: Count) -> tuple[int, str]:
    """How many pages there are, and this one. Each piece has as many as its size calls for, evenly filled."""
    ends = list(accumulate(math.ceil(size / limit) for size in long.sizes))
    if not 1 <= page <= ends[-1]:
        return ends[-1], ""
    at = bisect_left(ends, page)
    first = ends[at - 1] + 1 if at else 1
    parts = list(split(long.piece(at) or GONE, max(limit // PARTS_OF_A_PAGE, 8)))
    before = list(accumulate(map(count, parts), initial=0))
    share = before[-1] / (ends[at] - first + 1)
    return ends[-1], "".join(part for part, used in zip(parts, before, strict=False) if used // share == page - first)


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


def show_hits(hits: Sequence[Hit], query: str, page: int, room: int, count: Count, handle: Handle, zone: tzinfo) -> str:
    today, hits = dated(hits, zone)
    limit = page_size(room) - HEADER
    pieces = [_within(hit, query, limit - 16, count) for hit in hits]
    text = ""
    for _ in range(min(max(page, 1), len(pieces) + 1)):
        text, shown = list_hits(pieces, limit, count, handle)
        texts = {hit.text for hit in shown}
        pieces = [hit for hit in pieces if hit.text not in texts]
    if not text:
        return "Nothing more matches." if page > 1 else "Nothing matches. Try other words."
    return today + text + (f"\n[{len(pieces)} more matches on page {max(page, 1) + 1} and after]" if pieces else "")


def _within(hit: Hit, query: str, limit: int, count: Count) -> Hit:
    """In a small window a passage can be longer than a page: give the part with most of the query's words."""
    if count(hit.text) <= limit:
        return hit
    terms = keywords(query)
    parts = paginate(hit.text, max(limit * 3 // 4, 8), count)
    return replace(hit, text=max(parts, key=lambda part: sum(term in part.lower() for term in terms)))
