"""What a new digest leaves out. No record says so: it shows when the digests are compared."""

import re
from collections.abc import Iterator
from typing import Any

from langgraph_ctx.compress.digest.page import FRAME_LINES, GAP
from langgraph_ctx.compress.digest.writing import OPENING
from langgraph_ctx.inspector.recorded import Recorded
from langgraph_ctx.messages.content import calls, text_of
from langgraph_ctx.storage.records import Record

_NO_ENTRY = "a digest has room for only part of the past, and has no entry for what was evicted here"
_FADED = "the last digest had these lines; the new one gives its room to what is newer or matters more"
_REWRITTEN = "the notes or the summary were written again without these lines"
_HANDLE = r"(?:m\d+|[0-9a-f]{16,})"  # in a `Send` branch, the archive's address
_ENTRY = re.compile(rf"(?:  before, )?({_HANDLE}):? ")
_FRAME = re.compile("|".join(["</?ctx_", *map(re.escape, (OPENING, *FRAME_LINES))]))
# The digest's own words in an entry, which change from one digest to the next while the quotation stays.
_LABEL = re.compile(rf"^(?:  before, )?{_HANDLE}:? (?:[^:()\n]{{1,60}}: )?|^\|(?:\(keys as in {_HANDLE}\) )?")
_REMARK = re.compile(rf" ?\((?:(?:newer:|changed since, in) {_HANDLE}|\d+ changes? ago|shown whole[^)]*)\)")


def digest_drops(thread: Recorded, before: Record | None, after: Record) -> list[dict[str, Any]]:
    """Shaped like a record's events. `text` has the lines that were in the digest of `before`."""
    old, new = _digest(thread, before), _digest(thread, after)
    if not new or new == old:
        return []
    return [*_left_out(thread, after, new), *_faded(thread, old, new)]


def dropped_lines(old: str, new: str) -> dict[str, list[str]]:
    """By handle. A line is still there if its entry has its words, or another entry has the same line."""
    new_lines, new_entries = {line.strip() for line in new.split("\n")}, _entries(new)
    dropped = {}
    for handle, lines in _entries(old).items():
        entry = "\n".join(map(_quotation, new_entries.get(handle, ())))
        if gone := [line for line in lines if line.strip() not in new_lines and _quotation(line) not in entry]:
            dropped[handle] = gone
    return dropped


def _digest(thread: Recorded, record: Record | None) -> str:
    for part in record.parts if record else ():
        if part.kind == "digest" and part.key in thread.messages:
            return text_of(thread.messages[part.key])
    return ""


def _left_out(thread: Recorded, record: Record, digest: str) -> Iterator[dict[str, Any]]:
    entries = _entries(digest)
    for event in record.events:
        if event["action"] != "evicted" or event.get("handle") in entries:
            continue
        message = thread.messages.get(event.get("key", ""))
        if message is None or (calls(message) and not text_of(message)):  # a call is shown under its result's handle
            continue
        yield {**event, "action": "left out of the digest", "why": _NO_ENTRY, "text": ""}


def _faded(thread: Recorded, old: str, new: str) -> Iterator[dict[str, Any]]:
    for handle, lines in dropped_lines(old, new).items():
        yield {
            "action": "dropped from the digest",
            "handle": handle,
            "key": thread.handles.get(handle, ""),
            "why": _FADED if handle else _REWRITTEN,
            "tokens": 0,
            "text": "\n".join(lines),
        }


def _quotation(line: str) -> str:
    return _REMARK.sub("", _LABEL.sub("", line)).replace(GAP, "").strip()


def _entries(digest: str) -> dict[str, list[str]]:
    """The lines under each handle. Notes and summaries come under ""."""
    entries: dict[str, list[str]] = {}
    handle = ""
    for line in digest.split("\n"):
        if _FRAME.match(line):
            handle = ""
            continue
        if opening := _ENTRY.match(line):
            handle = opening[1]
        entries.setdefault(handle, []).append(line)
    return entries
