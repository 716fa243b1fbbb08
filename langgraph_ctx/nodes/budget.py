"""Budget: give each section its minimum, share the rest by demand, and decide whether history needs a boundary."""

from langgraph_ctx.compress.summarize import Summarize, same_model
from langgraph_ctx.errors import BudgetError
from langgraph_ctx.nodes.call import Call
from langgraph_ctx.nodes.order import notes_limit
from langgraph_ctx.nodes.retrieve import recall_demand
from langgraph_ctx.window.notes import show_notes
from langgraph_ctx.window.sections import Demand, allocate

LEAST_ROOM = 24  # tokens: a user message that says anything at all
LEAST_DIGEST = 0.1  # of the room, even beside a large recall
LARGEST_DIGEST = 12_000  # tokens: beyond this a digest is no longer read with care
DIGEST_FRAME = 250  # tokens on top of its share, for what every digest has: in a small window that is most of it
INSTRUCTION = 600  # tokens, for the summarizer's prompt and its focus
HEADROOM = 0.05  # of the room: left free by a boundary, whatever is recalled


def budget(call: Call) -> None:
    sizes, room = call.sections(), call.room
    if room < LEAST_ROOM or sizes["system"] > call.cap("system", sizes["system"]):
        raise too_large(call)
    call.window.room = room
    asked = call.inputs.saved.get("boundary") or {}
    if asked and asked["id"] != call.ledger.answered and not call.site.detached:
        call.ledger.answered, call.focus = asked["id"], asked["focus"]
        call.boundary = f"the {asked['by']} asked for one"
    call.boundary = call.boundary or _pressure(call, sizes)
    recall = recall_demand(call)
    if recall.minimum > call.free and not call.boundary:
        call.boundary = "a recall needs the room"
    if not call.boundary:
        call.shares = {**sizes, "retrieved": sizes["retrieved"] + min(recall.wanted, call.free)}
        return
    call.shares = {"system": sizes["system"], "tools": sizes["tools"], **_shares_after(call, sizes, recall.wanted)}


def _pressure(call: Call, sizes: dict[str, int]) -> str | None:
    # The agent's own model summarizes from its cache only if the instruction fits behind the window.
    strategy = call.services.strategies.get("history")
    rides = isinstance(strategy, Summarize) and same_model(strategy.model, call.inputs.model) and len(call.steps) > 3
    if call.free < (min(INSTRUCTION, call.room // 6) if rides else 0):
        return "the window is full"
    over = [name for name in ("history", "notes", "rules") if sizes[name] > call.cap(name, sizes[name])]
    return f"{over[0]} is over its cap" if over else None


def _shares_after(call: Call, sizes: dict[str, int], recall: int) -> dict[str, int]:
    """What each section may take of the window that the boundary builds."""
    room, settings = call.room, call.services.compaction
    first = next((part for part in call.parts if part.item and part.message.type == "human"), None)
    task = first.tokens if first and first.section == "history" and (call.task or not call.has_outside) else 0
    notes = call.count(show_notes(call.inputs.notes, notes_limit(call), call.count)) + 12 if call.inputs.notes else 0
    digest = digest_limit(call)
    recent = max(int(history_room(call) * settings.recent) - sizes["newest"], 0)
    least = least_digest(call)
    demands = {
        "rules": Demand(sizes["rules"], sizes["rules"]),
        "newest": Demand(min(sizes["newest"], room // 3), sizes["newest"]),
        "notes": Demand(notes, notes),
        "history": Demand(task + least, task + digest + recent),
        "retrieved": Demand(min(recall, room - sizes["newest"] - task - least - notes), recall),
    }
    floors = call.services.budget.minimums
    demands = {
        name: Demand(max(demand.minimum, floors.get(name, 0)), call.cap(name, demand.wanted))
        for name, demand in demands.items()
    }
    return allocate(room - int(room * HEADROOM), demands)


def history_room(call: Call) -> int:
    return call.cap("history", call.room)


def digest_limit(call: Call) -> int:
    room = history_room(call)
    share = int(room * call.services.compaction.digest)
    return min(share + min(DIGEST_FRAME, share * 2 // 5, room // 7), LARGEST_DIGEST)


def least_digest(call: Call) -> int:
    return min(int(history_room(call) * LEAST_DIGEST), digest_limit(call))


def too_large(call: Call) -> BudgetError:
    sizes = call.sections()
    fixed = {"system": sizes["system"], "tools": sizes["tools"], "rules": sizes["rules"]}
    listed = ", ".join(f"{name} {tokens:,}" for name, tokens in fixed.items() if tokens)
    cap = call.cap("system", sizes["system"])
    if cap < sizes["system"]:
        problem, fix = f"The system prompt is over its cap of {cap:,} tokens", "Raise Budget.caps['system']"
    else:
        needed = int((sum(fixed.values()) + 500) * call.window.scale)
        problem = f"The system prompt and required tools leave no room for messages in {call.max_tokens:,} tokens"
        fix = f"Raise max_tokens to {needed:,} or more, bind fewer tools"
    return BudgetError(f"{problem} ({listed}). {fix}, or shorten the system prompt, which is never compressed.", sizes)
