"""Select: archive what is new, choose the tools, and shrink oversized messages once, as they arrive."""

import functools

from langchain_core.messages import BaseMessage, SystemMessage

from langgraph_ctx.compress.views import media_size, shrunk_view
from langgraph_ctx.nodes import custom, intake
from langgraph_ctx.nodes.call import Call
from langgraph_ctx.nodes.query import request_text
from langgraph_ctx.nodes.toolset import choose_tools
from langgraph_ctx.prompting.rules import in_force
from langgraph_ctx.search.words import is_substantive
from langgraph_ctx.window.ledger import Item
from langgraph_ctx.window.messages import blocks, readable, role, text_of, wire_hash
from langgraph_ctx.window.render import viewed
from langgraph_ctx.window.sections import level
from langgraph_ctx.window.steps import Step, group

LARGEST = 0.5  # of the room, for one message or one batch of results
LEAST_LEFT = 0.3  # of the room, however much more the provider seems to count
PILED_UP = 0.4  # of the budget, for system messages that the app keeps adding
LARGEST_TASK = 0.65  # the first request is worth more than any result


def select(call: Call) -> None:
    intake.read(call)
    intake.archive(call)
    _learn_from_reply(call)
    if call.window.boundaries != call.ledger.boundaries:  # another node's boundary is this one's too
        start_window(call)
    for item in call.changes.new:
        if role(item.message) == "user" and is_substantive(text_of(item.message)):
            call.ledger.request = item.entry.dump()
    gather_instructions(call)
    _bound_scale(call)
    choose_tools(call)
    _admit(call)


def start_window(call: Call) -> None:
    window = call.window
    window.boundaries, window.notes = call.ledger.boundaries, dict(call.ledger.digest_notes)
    window.blocks, window.thinking, window.rules = [], {}, {}


def gather_instructions(call: Call, step: int | None = None) -> None:
    """The rules in force, and the system prompt followed by each distinct system message of the channel."""
    services, inputs = call.services, call.inputs
    call.rules = in_force(services.rules, inputs.state, inputs.context, step or call.window.calls + 1)
    prompt: list[BaseMessage] = (
        [SystemMessage(services.prompt.system(inputs.state, inputs.context))] if services.prompt else []
    )
    for message in prompt:
        message.id = f"ctx-{wire_hash(message)}"
    distinct: dict[str, BaseMessage] = {}
    for message in (*prompt, *inputs.system):
        distinct.setdefault(str(message.content), message)
    given = len(distinct)
    for message in (item.message for item in call.items if role(item.message) == "system"):
        distinct.setdefault(str(message.content), message)
    call.system = list(distinct.values())
    # An app that sends a new system message with each turn would fill the budget. The first and the newest stay.
    left = int(call.max_tokens * PILED_UP) - sum(map(call.counter.message, call.system[given : given + 1]))
    for at in range(len(call.system) - 1, given, -1):
        if (left := left - call.counter.message(call.system[at])) < 0 and at < len(distinct) - 1:
            del call.system[given + 1 : at + 1]
            call.note("dropped", f"{at - given} older system messages would fill the budget", name="system")
            break


def _learn_from_reply(call: Call) -> None:
    """The reply to the last request tells what its thinking is bound to, and how the provider counts."""
    window, sent = call.window, call.window.sent
    replies = (i for i in call.items if i.entry.seq > window.seen and role(i.message) == "assistant")
    reply = next((i for i in replies if sent.get("reply") in (None, i.entry.ident)), None) if sent else None
    if reply:
        if not isinstance(reply.message.content, str) or reply.message.additional_kwargs:
            window.thinking[reply.entry.ident] = sent["prefix"]
        reported = (getattr(reply.message, "usage_metadata", None) or {}).get("input_tokens", 0)
        searched = any("server_tool" in str(block.get("type")) for block in blocks(reply.message))
        if reported and not searched:
            window.scale = calibrated(window.scale, reported, sent["tokens"], call.limit)
    window.scale = call.inputs.scale or window.scale


def _bound_scale(call: Call) -> None:
    """A learned scale must leave room for messages. A call that failed for want of it could never unlearn it."""
    if call.window.scale > 1 and not call.inputs.scale:
        tools = sum(tool.tokens for tool in call.services.schemas.of(call.inputs.tools))
        fixed = call.system_tokens + min(tools, call.max_tokens // 2)
        most = call.max_tokens / (fixed + LEAST_LEFT * max(call.max_tokens - fixed, 1))
        call.window.scale = round(max(min(call.window.scale, most), 1.0), 3)


def calibrated(scale: float, reported: int, counted: int, limit: int) -> float:
    """Rises at once and falls slowly. Never under 1, since our own count must fit as well."""
    if reported <= counted:
        return round(max(1.0, scale - 0.02), 3)
    # On a small request the excess may be a fixed preamble or a ratio. Assume the ratio, within reason:
    # searches on the provider's side also count as input.
    ratio = min(1.02 * reported / counted, 2.5 if counted > limit // 4 else 1.6)
    return round(max(ratio, (scale + ratio) / 2), 3)


def _admit(call: Call) -> None:
    room = call.room
    if sum(size(call, item) for item in call.changes.new) <= call.cap("newest", room // 4):
        return
    new = {item.entry.ident for item in call.changes.new}
    steps = group(item for item in call.items if not item.entry.out)
    first = next((step for step in steps if step.role == "user"), None) if not call.has_outside else None
    for step in steps if room > 0 else ():
        most = int(room * (LARGEST_TASK if step is first else LARGEST))
        for items in ([step.lead], list(step.results.values())):
            if any(item.entry.ident in new for item in items):
                lead = 0 if items[0] is step.lead else size(call, step.lead)
                limit = call.cap("newest", most + lead) - lead
                # Attachments are kept while they fit at all, which the budget decides.
                attached = sum(media_size(item.message) for item in items)
                fit(call, step, items, limit + attached, "it arrived too large for the window", floor=room // 4)


def size(call: Call, item: Item) -> int:
    message = viewed(item, call.ledger.views)
    return call.counter.message(message, item.wire if message is item.message else None)


def fit(call: Call, step: Step, items: list[Item], limit: int, why: str, floor: int = 0) -> None:
    """Shrinks the largest of these messages until together they fit. Those under `floor` are left alone."""
    sizes = [size(call, item) for item in items]
    if sum(sizes) <= limit:
        return
    floor = min(floor, limit)
    whole = sum(tokens for tokens in sizes if tokens <= floor)
    large = [tokens for tokens in sizes if tokens > floor]
    cap = max(level(large, limit - whole), level(sizes, limit))
    query = request_text(call) + ("" if step.role == "user" else "\n" + readable(step.lead.message)[-1_000:])
    for item, tokens in zip(items, sizes, strict=True):
        if tokens > max(cap, floor):
            handle = call.handle(item.entry)
            can_open = call.window.can_recall and (call.archive or not call.site.detached)
            pointer = f"ctx_recall opens or searches the original, {handle}." if can_open else f"Original: {handle}."
            own = functools.partial(custom.compress, call, "newest", [item.message], [handle], focus=query)
            call.ledger.views[item.entry.key] = shrunk_view(item.message, cap, call.count, query, pointer, own)
            call.note("shrunk", f"{why}: {tokens:,} tokens became {size(call, item):,}", item.entry, tokens)
