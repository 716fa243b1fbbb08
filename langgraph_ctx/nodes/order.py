"""Order: lay the sections out, stable before changing, the task first and the newest step last.

tools | system prompt | rules || task | digest | recent steps ... | recalled | newest message
"""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from langgraph_ctx.nodes.call import Call
from langgraph_ctx.window.messages import printable, readable
from langgraph_ctx.window.notes import note_hashes, show_notes
from langgraph_ctx.window.render import Layout, injected, render
from langgraph_ctx.window.schemas import tools_hash
from langgraph_ctx.window.steps import group
from langgraph_ctx.window.tags import tagged

NOTES_SHARE = 0.2  # of the room


def order(call: Call) -> None:
    lay_out(call)
    announce_notes(call)


def lay_out(call: Call) -> None:
    """Renders the window as the ledger has it now."""
    ledger = call.ledger
    steps = group(item for item in call.items if not item.entry.out)
    call.task = next((step for step in steps[:1] if step.lead.entry.ident == ledger.task), None)
    call.steps = [step for step in steps if step is not call.task]
    layout = Layout(
        tools_hash=tools_hash(call.tools),
        system=call.system,
        task=call.task,
        digest=current_digest(call),
        steps=call.steps,
        views=ledger.views,
        blocks=call.window.blocks,
        thinking=call.window.thinking,
    )
    call.parts = render(layout, call.counter)


def current_digest(call: Call) -> BaseMessage | None:
    if call.ledger.digest:
        return injected(call.ledger.digest)
    return call.changes.digest.message if call.changes.digest else None


def inject(call: Call, kind: str, text: str, sources: Sequence[str] = (), leading: bool = False) -> None:
    """Adds a block where it leaves the prefix alone: before a new user message, or else after the newest step."""
    newest = call.steps[-1] if call.steps else call.task
    step, before = "", leading
    if newest and not leading:
        step = newest.lead.entry.ident
        before = newest.role == "user" and newest.lead.entry.seq > call.window.seen
    block = {"kind": kind, "text": printable(text), "step": step, "before": before, "sources": list(sources)}
    call.window.blocks.append(block)
    lay_out(call)


def notes_limit(call: Call) -> int:
    return call.cap("notes", max(int(call.room * NOTES_SHARE), call.services.budget.minimums.get("notes", 0)))


def announce_notes(call: Call) -> None:
    """Appends the notes that have changed since the model last saw them."""
    notes, seen = call.inputs.notes, call.window.notes
    hashes = note_hashes(notes)
    changed = {key: notes.get(key) for key in (*seen, *notes) if hashes.get(key) != seen.get(key)}
    call.window.notes = hashes
    if changed and call.steps:  # what the model has just written itself, it can read in its own call
        written = readable(call.steps[-1].lead.message) if call.steps[-1].role == "assistant" else ""
        changed = {
            k: v for k, v in changed.items() if not (isinstance(v, str) and f"={k}," in written and v in written)
        }
    if changed and (text := show_notes(changed, notes_limit(call) - 20, call.count)):
        inject(call, "notes", tagged("notes", text))
        call.note("appended", "the notes changed", name=", ".join(changed) if not call.services.redact else "notes")
