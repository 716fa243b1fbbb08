"""Puts cache markers on copies of a request's messages. State and records never hold them."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from langgraph_ctx.messages.content import (
    CALL_BLOCKS,
    blocks,
    caller_of,
    calls,
    is_error,
    kind_of,
    leading_system,
    role,
)
from langgraph_ctx.messages.render import Part
from langgraph_ctx.providers.dialects import ANTHROPIC, LOOK_BACK, OPENAI, Dialect, dialect, members
from langgraph_ctx.support.nested import as_text

_MARKABLE = {ANTHROPIC: ("text", "image", "file", "document"), OPENAI: ("text", "image", "image_url", "file")}
_HOLDING = ("extras", "metadata", "content")  # the fields of a block within which there can be a marker
_DEEPEST_MARKER = 8  # levels: one in the extras of a block, in a document, in a tool result, is 6 down


def mark(model: Any, parts: Sequence[Part], is_cacheable: bool = True) -> list[BaseMessage]:
    """The messages with `model`'s markers, or with none if its fallbacks would need other ones."""
    messages = [part.message for part in parts]
    (first, options), *others = members(model)
    rules = dialect(first, options)
    if not is_cacheable or any(dialect(*other) != rules for other in others):
        return messages
    return place(rules, messages, options.get("tools") or (), anchors(parts))[0]


def anchors(parts: Sequence[Part]) -> list[BaseMessage]:
    """The digest holds until the next boundary, and the task beyond it."""
    return [part.message for kind in ("digest", "task") for part in parts if part.kind == kind]


def place(
    rules: Dialect, messages: Sequence[BaseMessage], tools: Sequence[Any], steady: Sequence[BaseMessage] | None
) -> tuple[list[BaseMessage], list[Any]]:
    """Fills the slots that the request's own markers leave, the most valuable place first.

    `steady` is None if not even the system prompt is, and then only the tools are worth a marker.
    """
    messages, tools = list(messages), list(tools)
    if not rules.slots:
        return messages, tools
    theirs = [(-1, tool[rules.key]) for tool in tools if isinstance(tool, dict) and tool.get(rules.key)]
    theirs += [(at, marker) for at, message in enumerate(messages) for marker in markers(message, rules.key)]
    if rules.key == OPENAI and theirs and not rules.automatic:  # the app has chosen which writes it pays for
        return messages, tools
    if rules.automatic:
        theirs.append((len(messages) - 1, rules.automatic))
    taken, free = {at for at, _ in theirs}, rules.slots - len(theirs)
    for at in [-1] if steady is None else _places(rules, messages, steady):
        if free <= 0 or at in taken:
            continue
        marker = _marker(rules, [marker for where, marker in theirs if where > at])
        if at >= 0 and (marked := _marked(messages[at], rules.key, marker)):
            messages[at] = marked
        elif at < 0 and rules.key == ANTHROPIC and (last := _last_loaded(tools)) is not None:
            tools[last] = {**tools[last], ANTHROPIC: marker}
        else:
            continue
        taken.add(at)
        free -= 1
    return messages, tools


def _places(rules: Dialect, messages: Sequence[BaseMessage], steady: Sequence[BaseMessage]) -> Iterator[int]:
    """Indexes of messages; -1 stands for the tools. Replies are never marked, so neither is a thinking block."""
    roles = [role(message) for message in messages]
    refused = _called_by_code(messages)
    system = leading_system(messages)
    usable = [
        at
        for at, message in enumerate(messages)
        if roles[at] in ("user", "tool")
        and getattr(message, "tool_call_id", None) not in refused
        and _can_mark(message)
    ]
    if not rules.automatic:
        yield from usable[-1:]

    # A system message with an id came from this thread's channel, and the app's prompt stands before it.
    yield max((at for at in range(system) if messages[at].id is None), default=min(system - 1, 0))

    # The last request ended before the newest reply. OpenAI looks only at markers, unless it places its own.
    reply = max((at for at, name in enumerate(roles) if name == "assistant"), default=0)
    for before in [at for at in usable if at < reply][-1:]:
        far = sum(map(_block_count, messages[before + 1 :])) >= LOOK_BACK
        if far if rules.key == ANTHROPIC else not rules.automatic:
            yield before

    for anchor in steady:
        yield from (at for at in usable if messages[at] is anchor or (anchor.id and messages[at].id == anchor.id))


def _marker(rules: Dialect, later: Sequence[Any]) -> dict[str, str]:
    if rules.key == OPENAI:
        return {"mode": "explicit"}
    # Anthropic refuses a short-lived marker before a long-lived one.
    hour = any(isinstance(marker, dict) and marker.get("ttl") == "1h" for marker in later)
    return {"type": "ephemeral", "ttl": "1h"} if hour else {"type": "ephemeral"}


def _marked(message: BaseMessage, key: str, marker: dict[str, str]) -> BaseMessage | None:
    content = blocks(message)
    if key == ANTHROPIC and isinstance(message, ToolMessage):
        if not content or any(kind_of(block) != "tool_result" for block in content):
            # Spelled out as the client would, so that the result is the same bytes once the marker has moved on.
            result = {"type": "tool_result", "content": message.content, "tool_use_id": message.tool_call_id}
            content = [{**result, "is_error": is_error(message)}]
        at = len(content) - 1
    else:
        at = max((n for n, b in enumerate(content) if kind_of(b) in _MARKABLE[key] and _has_body(b)), default=-1)
    if at < 0:
        return None
    content[at] = {**content[at], key: marker}
    return message.model_copy(update={"content": content})


def _has_body(block: dict[str, Any]) -> bool:
    return kind_of(block) != "text" or bool(as_text(block.get("text", "")).strip())


def _can_mark(message: BaseMessage) -> bool:
    return isinstance(message, ToolMessage) or any(map(_has_body, blocks(message)))


def _block_count(message: BaseMessage) -> int:
    if isinstance(message, ToolMessage):
        return 1
    return len(calls(message)) + sum(kind_of(block) not in CALL_BLOCKS for block in blocks(message))


def _called_by_code(messages: Sequence[BaseMessage]) -> set[str]:
    """Anthropic refuses a marker on the result of a call that its code execution made."""
    made = (block for message in messages if calls(message) for block in blocks(message))
    return {as_text(block.get("id", "")) for block in made if "code_execution" in as_text(caller_of(block))}


def _last_loaded(tools: Sequence[Any]) -> int | None:
    """A deferred tool is no part of the prefix, and takes no marker."""
    loaded = [at for at, tool in enumerate(tools) if isinstance(tool, dict) and not tool.get("defer_loading")]
    return loaded[-1] if loaded else None


def _holders(block: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The places in a content block where clients look for a marker."""
    yield block
    inner = block.get("content")
    for value in (block.get("extras"), block.get("metadata"), *(inner if isinstance(inner, list) else ())):
        if isinstance(value, dict):
            yield value


def markers(message: BaseMessage, key: str) -> list[Any]:
    return [holder[key] for block in blocks(message) for holder in _holders(block) if holder.get(key)]


def unmarked(message: BaseMessage, key: str) -> BaseMessage:
    if not markers(message, key):
        return message

    def clean(value: Any, depth: int) -> Any:
        if depth > _DEEPEST_MARKER or not isinstance(value, list | dict):
            return value
        if isinstance(value, list):
            return [clean(one, depth + 1) for one in value]
        return {k: clean(v, depth + 1) if k in _HOLDING else v for k, v in value.items() if k != key}

    return message.model_copy(update={"content": clean(message.content, 0)})
