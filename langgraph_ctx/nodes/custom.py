"""Runs the strategy that the app chose for a section. Whatever goes wrong in it, the default result stands."""

import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from langgraph_ctx.compress.strategy import Job
from langgraph_ctx.compress.text import excerpt
from langgraph_ctx.errors import cause
from langgraph_ctx.nodes.call import Call
from langgraph_ctx.providers.markers import mark
from langgraph_ctx.search.passages import is_ours
from langgraph_ctx.storage.archive import MANY
from langgraph_ctx.support.text import checksum, printable
from langgraph_ctx.window.messages import text_of, wire_hash
from langgraph_ctx.window.record import Request
from langgraph_ctx.window.render import Part
from langgraph_ctx.window.tags import defuse

MAX_RETOLD = 300  # messages that a summary is rebuilt from, after an edit
_SUMMARY = re.compile(r"^<ctx_summary>\n(.*)\n</ctx_summary>$", re.DOTALL | re.MULTILINE)


def compress(
    call: Call,
    section: str,
    messages: Sequence[BaseMessage],
    handles: Sequence[str],
    limit: int,
    focus: str,
    **more: Any,
) -> str:
    """Empty if the section has no strategy of its own, or that failed."""
    strategy = call.services.strategies.get(section)
    if strategy is None or limit <= 0 or not messages:
        return ""
    # A node that is resumed, retried or refitted comes here again, and must not pay a model twice.
    key = checksum("".join([section, focus, more.get("previous", ""), *map(wire_hash, messages)]))
    text = _remembered(call, key)
    if not text:
        job = Job(
            section=section,
            messages=messages,
            handles=handles,
            limit=limit,
            count=call.count,
            focus=focus,
            max_tokens=call.limit,
            model=call.inputs.model,
            **more,
        )
        name = type(strategy).__name__
        try:
            text = defuse(printable(strategy.compress(job))).strip()
        except Exception as error:
            call.note("skipped", f"the {name} strategy failed with {type(error).__name__}", name=section)
            call.services.warnings.warn(
                f"strategy {section}",
                f"The {name} strategy failed on {section} ({cause(error)}). The default is used in its place.",
            )
            return ""
        _remember(call, key, text)
        call.note("compressed", f"by the {name} strategy", name=section, tokens=min(call.count(text), limit))
    return excerpt(text, limit, call.count)


def _remembered(call: Call, key: str) -> str:
    if call.cache.compressed[0] == key:
        return call.cache.compressed[1]
    if call.archive and not call.unreachable:
        with call.guard():
            return "".join(map(text_of, call.archive.messages([key]).values()))
    return ""


def _remember(call: Call, key: str, text: str) -> None:
    call.cache.compressed = (key, text)
    if call.archive and text:
        with call.guard():
            call.save([call.archive.message_op(key, HumanMessage(text), quotes=MANY)])


def summary(call: Call, before: Sequence[Part], old_digest: str, focus: str, limit: int) -> str:
    """The history strategy's running text. `before` is the window as it stood when the boundary began."""
    found = _SUMMARY.search(old_digest) if call.ledger.summarized else None
    previous = found[1] if found else ""
    leaving = [(part.item.entry, part.message) for part in before if part.item and part.item.entry.out]
    cached = _cached(call, before)
    if not previous and old_digest:  # an edit has voided the last one, or there was none
        with call.guard():
            outside = [entry for entry in call.history.entries() if entry.out]
            leaving, cached = list(call.history.load(outside[-MAX_RETOLD:])), None
    leaving = [(entry, message) for entry, message in leaving if not is_ours(message)]
    messages, handles = [message for _, message in leaving], [call.handle(entry) for entry, _ in leaving]
    text = compress(call, "history", messages, handles, limit, focus, previous=previous, cached=cached) or previous
    call.ledger.summarized = bool(text)
    return text


def _cached(call: Call, before: Sequence[Part]) -> Request | None:
    """The window up to the last message that leaves, where the last request began the same way."""
    sent = call.window.sent
    length = sent.get("length", 0)
    if call.inputs.model is None or not 0 < length <= len(before) or before[length - 1].prefix != sent["prefix"]:
        return None
    last = next((part.step for part in reversed(before) if part.item and part.item.entry.out), "")
    end = max((at + 1 for at, part in enumerate(before) if last and part.step == last), default=0)
    return Request(mark(call.inputs.model, before[:end]), [tool.schema for tool in call.tools]) if end else None
