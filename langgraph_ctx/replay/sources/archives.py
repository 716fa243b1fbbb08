"""A thread of our own storage, put together from the records of its calls."""

from collections.abc import Sequence
from typing import Any

from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.replay.formats import tool_schema
from langgraph_ctx.replay.sources.omissions import Omissions
from langgraph_ctx.replay.sources.stored import archived, as_sent
from langgraph_ctx.storage.archive import TOOLS, Archive
from langgraph_ctx.storage.records import Record
from langgraph_ctx.thread.site import KEY_DIGITS, LONG_HANDLE

_OUR_TOOLS = "ctx_"  # how their names begin


def conversations(archive: Archive, omissions: Omissions) -> list[Conversation]:
    """The branch that ran last, and a conversation for each subagent that had messages of its own."""
    records = archive.records()
    if not records:
        omissions.skip("threads with no recorded call")
    found = []
    for number, calls in enumerate(_lineages(records, omissions)):
        keys = _in_order(calls)
        messages = archived(archive, [*keys, calls[-1].reply or ""])
        omissions.skip("messages that were deleted from the archive", sum(key not in messages for key in keys))
        if calls[-1].reply not in messages:
            omissions.note("The archive lacks the reply to a thread's last call, so that call is replayed unanswered.")
        said = [messages[key] for key in (*keys, calls[-1].reply) if key in messages]
        system, tools = prompt_and_tools(archive, calls[-1])
        name = f"{archive.thread}/{number}" if number else archive.thread
        found.append(Conversation(name, as_sent([*system, *said]), tools))
    return found


def prompt_and_tools(archive: Archive, record: Record) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The system prompt that a call had beside its messages, if any, and the app's own tools."""
    system = archived(archive, [part.key for part in record.parts if part.kind == "system" and not part.handle])
    tools = map(tool_schema, archive.get(TOOLS, [record.tools]).get(record.tools, []))
    return list(system.values()), [tool for tool in tools if not tool["function"]["name"].startswith(_OUR_TOOLS)]


def _lineages(records: Sequence[Record], omissions: Omissions) -> list[list[Record]]:
    """Each holds a call and, oldest first, the calls that led to it: those whose newest message it had too."""
    lineages: list[list[Record]] = []
    holders: dict[str, list[Record]] = {}  # by the key of a message
    for record in reversed(records):
        keys = [key for _, key in _messages_of(record)]
        if not keys:
            continue
        lineage = holders.get(keys[-1])
        if lineage is None and any(key in holders for key in keys):
            omissions.skip("calls on other branches")
            continue
        if lineage is None:
            lineage = []
            lineages.append(lineage)
        lineage.insert(0, record)
        holders.update(dict.fromkeys(keys, lineage))
    return sorted(lineages, key=lambda calls: calls[0].time)


def _messages_of(record: Record) -> list[tuple[str, str]]:
    """The handle and the key of each message that left the window at a call, and then of each that was sent."""
    evicted = [(event["handle"], event["key"]) for event in record.events if event["action"] == "evicted"]
    return evicted + [(part.handle, part.original or part.key) for part in record.parts if part.handle]


def _in_order(calls: Sequence[Record]) -> list[str]:
    """The keys of a lineage's messages, in their last versions and without those that the app removed."""
    keys: dict[int | str, str] = {}  # by place
    for record in calls:
        for event in record.events:
            if event["action"] == "removed":
                keys.pop(_place(event["handle"]), None)
        keys.update((_place(handle), key) for handle, key in _messages_of(record))
    places = list(keys)
    if all(isinstance(place, int) for place in places):
        places.sort()
    return list(dict.fromkeys(keys[place] for place in places))


def _place(handle: str) -> int | str:
    """The number in its branch. In a `Send` branch a handle has none."""
    if not handle.startswith("m"):
        return handle
    return int(handle[1:-KEY_DIGITS] if LONG_HANDLE.fullmatch(handle) else handle[1:])
