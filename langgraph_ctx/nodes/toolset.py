"""Chooses the tools of a request: all of them while they fit, then shortened, then those that the work calls for."""

from collections.abc import Sequence

from langgraph_ctx.errors import ContextError
from langgraph_ctx.nodes.call import COMPACT_TOOL, FIND_TOOL, RECALL_TOOL, Call
from langgraph_ctx.nodes.query import request_text
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.prompting.rules import withheld
from langgraph_ctx.search.tool_ranking import rank_tools
from langgraph_ctx.search.words import is_substantive
from langgraph_ctx.window.messages import calls, role, text_of
from langgraph_ctx.window.render import viewed
from langgraph_ctx.window.schemas import Tool, tools_hash

SHARE = 0.6  # of what the system prompt leaves: tools get this much however long the history
SLACK = 0.05  # and beyond that, whatever the messages leave but this
OUR_SHARE = 0.3
COMPACT_FROM = 4_000  # in a smaller room boundaries come so often that asking for one gains nothing
SIZE_BIAS = 0.15  # between two equal matches, the smaller schema leaves room for one more
FOUND = 5
ESSENTIAL = 3  # if one of the best few for a new request is not bound, the set is chosen again


def choose_tools(call: Call) -> None:
    theirs, ours = _catalogue(call)
    window = call.window
    space = call.limit - call.system_tokens - _tokens(ours)
    floor = call.cap("tools", max(int(space * SHARE), call.services.budget.minimums.get("tools", 0)))
    if call.inputs.fixed_tools or _tokens(theirs) <= min(floor, space):
        window.tools, window.catalogue = None, ""
    else:
        space -= sum(tool.tokens for tool in _finder(call))
        share = call.cap("tools", max(min(floor, space), space - _messages_demand(call) - int(space * SLACK)))
        _select(call, theirs, share, floor, space)
    call.tools = _bound(call, theirs, ours)
    window.can_recall = call.inputs.binds_recall or any(tool.name == RECALL_TOOL for tool in call.tools)


def recorded_tools(call: Call) -> list[Tool]:
    return _bound(call, *_catalogue(call))


def _bound(call: Call, theirs: list[Tool], ours: list[Tool]) -> list[Tool]:
    """The tools as the window has them, in the app's order."""
    chosen = call.window.tools
    if chosen is None:
        return [*theirs, *ours]
    bound = [tool.short if chosen[tool.name] else tool for tool in theirs if tool.name in chosen]
    return [*bound, *ours, *(_finder(call) if len(bound) < len(theirs) else ())]


def _catalogue(call: Call) -> tuple[list[Tool], list[Tool]]:
    """The app's tools that no rule withholds, and those of ours that are worth their tokens here."""
    services = call.services
    theirs, ours = services.schemas.of(call.inputs.tools), services.schemas.of(call.inputs.our_tools)
    if clash := {tool.name for tool in theirs} & {tool.name for tool in ours}:
        raise name_clash(clash)
    if not call.inputs.fixed_tools:
        theirs = [services.described(tool) for tool in theirs if not withheld(call.rules, tool.name)]
    # From the budget as configured, so that calibration never changes the set.
    room = call.max_tokens - call.system_tokens
    room -= min(_tokens(theirs), int(room * SHARE))
    kept, left = [], int(room * OUR_SHARE)
    for tool in ours:
        useless = tool.name == FIND_TOOL or (tool.name == COMPACT_TOOL and room < COMPACT_FROM)
        if not useless and not withheld(call.rules, tool.name) and (left := left - tool.tokens) >= 0:
            kept.append(tool)
    return theirs, kept


def _finder(call: Call) -> list[Tool]:
    return [tool for tool in call.services.schemas.of(call.inputs.our_tools) if tool.name == FIND_TOOL]


def _tokens(tools: Sequence[Tool]) -> int:
    return sum(tool.tokens for tool in tools)


def _messages_demand(call: Call) -> int:
    if call.has_outside:
        return call.limit
    shown = (item for item in call.items if role(item.message) != "system")
    others = [
        *(block["text"] for block in call.window.blocks),
        *(rule.text for rule in call.rules if not call.window.calls),
    ]
    return sum(call.counter.message(viewed(item, call.ledger.views)) for item in shown) + sum(map(call.count, others))


def _select(call: Call, tools: list[Tool], share: int, floor: int, space: int) -> None:
    window, services = call.window, call.services
    services.catalogues.put(call.site.thread, tools)
    new = [item for item in call.items if item.entry.seq > window.seen and not item.entry.out]
    asked = [str(c["args"].get("query", "")) for item in new for c in calls(item.message) if c["name"] == FIND_TOOL]
    found = [tool.name for query in asked for tool in find_tools(services, tools, query)]
    requested = any(role(item.message) == "user" and is_substantive(text_of(item.message)) for item in new)

    held = window.tools if window.catalogue == tools_hash(tools) else None
    if held is not None:
        size = sum((tool.short if held[tool.name] else tool).tokens for tool in tools if tool.name in held)
        if size > call.cap("tools", max(min(floor, space), space - _messages_demand(call))):
            held, share = None, min(floor, share)  # history needs its room: give it up once, not a little each call
        elif not set(found) <= set(held):
            held = None
        elif not requested or len(held) == len(tools):
            return

    query = request_text(call)
    said = [text_of(item.message)[-300:] for item in call.items[-6:] if role(item.message) == "assistant"]
    scores = rank_tools(tools, query, services.similarity("tools"))
    if held is not None:
        best = sorted(range(len(tools)), key=lambda at: -scores[at])[:ESSENTIAL]
        if all(tools[at].name in held or scores[at] == 0 for at in best):
            return
    if any(said):
        recent = rank_tools(tools, "\n".join(said), None)
        scores = [score + 0.4 * more for score, more in zip(scores, recent, strict=True)]
    window.tools, window.catalogue = _fill(call, tools, scores, found, share), tools_hash(tools)
    shortened = sum(window.tools.values())
    why = f"{len(window.tools)} of {len(tools)} tools fit in {share:,} tokens, {shortened} of them shortened"
    call.note("selected", why, name="tools")


def _fill(call: Call, tools: list[Tool], scores: list[float], found: list[str], share: int) -> dict[str, bool]:
    """Names, and whether each is shortened."""
    pinned = {*call.services.pinned, *call.inputs.pinned}
    used = [c["name"] for item in reversed(call.items) if not item.entry.out for c in calls(item.message)]
    first = {name: at for at, name in enumerate(dict.fromkeys([*found, *used]))}
    worth = {
        tool.name: score / (tool.short.tokens + 20) ** SIZE_BIAS for tool, score in zip(tools, scores, strict=True)
    }
    best = max(scores, default=0.0)
    leaders = {tool.name for tool, score in zip(tools, scores, strict=True) if score >= 0.85 * best > 0}
    chosen: dict[str, bool] = {}

    def is_pinned(tool: Tool) -> bool:
        return tool.name in pinned or "function" not in tool.schema

    ranked = sorted(
        tools, key=lambda t: (not is_pinned(t), first.get(t.name, len(first)), t.name not in leaders, -worth[t.name])
    )
    for tool in ranked:
        if is_pinned(tool) or tool.short.tokens <= share:
            chosen[tool.name] = tool.short is not tool
            share -= tool.short.tokens
    for tool in ranked:  # what is left gives the best their full descriptions back
        if chosen.get(tool.name) and (more := tool.tokens - tool.short.tokens) <= share:
            chosen[tool.name] = False
            share -= more
    return chosen


def find_tools(services: Services, tools: Sequence[Tool], query: str) -> list[Tool]:
    scores = rank_tools(tools, query, services.similarity("tools"))
    ranked = sorted(zip(scores, tools, strict=True), key=lambda pair: (pair[1].name != query.strip(), -pair[0]))
    return [tool for score, tool in ranked[:FOUND] if score > 0]


def name_clash(names: set[str]) -> ContextError:
    return ContextError(
        f"The app has its own tool named {', '.join(sorted(names))}, and so has langgraph-ctx. "
        "Rename the app's tool, or switch ours off with ContextEngineer(tools=False)."
    )
