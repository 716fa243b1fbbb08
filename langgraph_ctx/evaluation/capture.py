"""Turns a recorded call into a case."""

import re
import warnings
from typing import Any

from langchain_core.messages import BaseMessage

from langgraph_ctx.errors import ContextError, ContextWarning
from langgraph_ctx.evaluation.case_writing import READABLE
from langgraph_ctx.evaluation.history_file import split_query
from langgraph_ctx.evaluation.outputs import plain
from langgraph_ctx.inspector.changes import predecessors
from langgraph_ctx.inspector.recorded import Recorded
from langgraph_ctx.messages.content import readable, to_json
from langgraph_ctx.support.text import printable, two_ends


def case_from(thread: Recorded, number: int) -> dict[str, Any]:
    """The conversation up to a call, as originals: the window is what the target under test should work out anew."""
    record = thread.records[number - 1]
    keys = _keys(thread, number - 1)
    messages = [plain(thread.messages[key]) for key in keys if key in thread.messages]
    if not messages:
        lack = "no longer in the archive" if thread.has_text else "neither stored nor readable on a server"
        raise ContextError(f"The messages of call {number} are {lack}, so no case can be made.")
    if len(messages) < len(keys):
        gone = len(keys) - len(messages)
        warnings.warn(f"The case lacks {gone:,} message(s) that the app deleted.", ContextWarning, stacklevel=2)
    case = {"id": f"{thread.name}-call-{number}", **split_query(messages)}
    reply = _reply(thread.messages.get(record.reply or ""))
    origin = {"thread": thread.name, "call": number, "node": record.node, "model": record.model}
    origin |= {"prompt_hash": record.prompt, "max_tokens": record.max_tokens, "reply": reply, "error": record.error}
    return {**case, "metadata": {"recorded": {key: value for key, value in origin.items() if value is not None}}}


def _reply(message: BaseMessage | None) -> Any:
    """It only reminds a reader of what went wrong, so a long one is cut."""
    whole = plain(message)
    if message is None or len(to_json(whole)) <= READABLE:
        return whole
    return {"role": "assistant", "content": printable(two_ends(readable(message), READABLE, "\n…\n"))}


def _keys(thread: Recorded, index: int) -> list[str]:
    """The archive's address of each message of the call's own branch, in order."""
    records, before = thread.records, list(predecessors(thread.records))
    own = {part.handle: part.original or part.key for part in records[index].parts if part.handle}
    if not all(re.fullmatch(r"m\d+", handle) for handle in own):
        return list(own.values())  # a `Send` branch, which has no past
    branch: list[int] = []
    at: int | None = index
    while at is not None:
        branch.append(at)
        at = before[at]
    # A message that another node's boundary evicted is named only in that node's record.
    others = [at for at in range(index) if records[at].node != records[index].node]
    found: dict[str, str] = {}
    for at in (*others, *reversed(branch)):
        for event in records[at].events:
            if event["action"] == "evicted":
                found[event["handle"]] = event["key"]
            elif event["action"] == "removed" and found.get(event["handle"]) == event["key"]:
                del found[event["handle"]]
        if at in branch:
            found.update({part.handle: part.original or part.key for part in records[at].parts if part.handle})
    places = {int(handle[1:]): key for handle, key in found.items() if re.fullmatch(r"m\d+", handle)}
    newest = max((int(handle[1:]) for handle in own), default=0)
    return [places[place] for place in sorted(places) if place <= newest]
