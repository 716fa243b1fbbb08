"""Tells when a call copies a text as we shortened it, and so would write a gap marker in place of the user's data."""

import re
from collections.abc import Iterator

from langgraph_ctx.adapters.caller import Caller
from langgraph_ctx.compress.views import markers_in
from langgraph_ctx.messages.content import readable, role, strings
from langgraph_ctx.messages.entries import Entry
from langgraph_ctx.storage.history import History

BESIDE = 12  # characters beside a marker, which tell a copy from a mention
COPIED = (
    "Not run: the arguments copy {source} as it was shortened for you, with a marker where text is left out. "
    "{reading}, and make the call again with the real text, or change only the parts that you can see."
)


def copied_gap(caller: Caller, markers: list[re.Match[str]]) -> str | None:
    """What to tell the model, if any of these markers in its call is a copy of one that it was shown."""
    for entry, shown in _shortened(caller):
        copies = {marker[0] for marker in markers if marker[0] in shown and _is_copy(marker, shown)}
        if copies and copies - _apps_own(caller.history, entry, copies):
            can_recall = any(window.can_recall for window in caller.thread.state.windows.values())
            return COPIED.format(
                source=caller.thread.site.handle(entry) if entry else "a text in the digest",
                reading="Open the original with ctx_recall" if can_recall else "Read the original again",
            )
    return None


def _shortened(caller: Caller) -> Iterator[tuple[Entry | None, str]]:
    """The text of each view with its entry, and then the digest."""
    ledger = caller.shown
    for entry in ledger.live:
        if view := ledger.views.get(entry.key):
            yield entry, "\n".join(strings([view.content, view.calls]))
    yield None, ledger.digest


def _is_copy(marker: re.Match[str], shown: str) -> bool:
    """A search names a marker. A copy has it on a line among others, or beside the text that it stood beside."""
    before, after = marker.string[: marker.start()], marker.string[marker.end() :]
    is_whole_line = not (before.rpartition("\n")[2] + after.partition("\n")[0]).strip(" \t\r,")
    if is_whole_line:
        return bool(before.strip() or after.strip())
    before, after, shown = ("".join(text.split()) for text in (before, after, shown))
    mark = "".join(marker[0].split())
    follows_same = len(before) >= BESIDE and before[-BESIDE:] + mark in shown
    return follows_same or (len(after) >= BESIDE and mark + after[:BESIDE] in shown)


def _apps_own(history: History, viewed: Entry | None, markers: set[str]) -> set[str]:
    """Those of the markers that an original has too, unless a tool only repeats what was searched for."""
    own = set()
    for entry, message in history.load(history.entries()):
        is_source = viewed is None or entry.key == viewed.key or role(message) == "user"
        if role(message) != "assistant" or (viewed and is_source):
            own |= {one[0] for one in markers_in(readable(message)) if is_source or _is_copy(one, "")}
    return own & markers
