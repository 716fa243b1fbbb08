"""Order: lay the sections out, stable before changing, the task first and the newest step last.

tools | system prompt | rules || task | digest | recent steps ... | recalled | newest message
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from langgraph_ctx.nodes import custom
from langgraph_ctx.nodes.call import Call
from langgraph_ctx.support.text import checksum, printable
from langgraph_ctx.window.messages import calls
from langgraph_ctx.window.notes import note_hashes, note_text, show_notes
from langgraph_ctx.window.render import Layout, injected, render
from langgraph_ctx.window.schemas import tools_hash
from langgraph_ctx.window.steps import group
from langgraph_ctx.window.tags import defuse, quoted, tagged

NOTES_SHARE = RULES_SHARE = 0.2  # of the room
RULES_FRAME = 24  # tokens around the rules


def order(call: Call) -> None:
    lay_out(call)
    announce_rules(call, leading=call.window.sent.get("boundaries") != call.ledger.boundaries)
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


def _limit(call: Call, section: str, share: float) -> int:
    return call.cap(section, max(int(call.room * share), call.services.budget.minimums.get(section, 0)))


def notes_limit(call: Call) -> int:
    return _limit(call, "notes", NOTES_SHARE)


def announce_rules(call: Call, leading: bool) -> None:
    """States the rules in force: all at the head of a new window, and after that only what changes."""
    left, texts = _limit(call, "rules", RULES_SHARE) - RULES_FRAME, {}
    for rule in (rule for rule in call.rules if rule.text.strip()):
        text = quoted(rule.name, rule.text)
        if (tokens := call.count(text) + 1) <= left:
            texts[rule.name], left = text, left - tokens
        else:
            call.note("dropped", "rules of higher priority fill the rules' share", tokens=tokens, name=rule.name)
    told, call.window.rules = call.window.rules, {name: checksum(text, 4) for name, text in texts.items()}
    new = [name for name in texts if told.get(name) != call.window.rules[name]]
    ended = [name for name in told if name not in texts and all(rule.name != name for rule in call.rules)]
    call.window.rules.update({name: told[name] for name in told if name not in texts and name not in ended})
    lines = ["The application's rules in force:", *(texts[name] for name in new)] if new else []
    lines += [defuse(f"No longer in force: {', '.join(ended)}.")] if ended else []
    if lines:
        inject(call, "rules", tagged("rules", "\n".join(lines)), leading=leading)
        call.note("appended", "the rules in force changed", name=", ".join([*new, *ended]))


def notes_text(call: Call, notes: Mapping[str, Any], limit: int) -> str:
    """The notes in at most `limit` tokens, by the app's strategy if they do not fit and it has one."""
    if "notes" in call.services.strategies:
        messages = [HumanMessage(f"{key}: {note_text(note)}") for key, note in notes.items() if note is not None]
        fits = sum(map(call.counter.message, messages)) <= limit
        if not fits and (text := custom.compress(call, "notes", messages, ["note"] * len(messages), limit, "")):
            return text
    return show_notes(notes, limit, call.count)


def announce_notes(call: Call) -> None:
    """Appends the notes that have changed since the model last saw them."""
    notes, seen = call.inputs.notes, call.window.notes
    hashes = note_hashes(notes)
    changed = {key: notes.get(key) for key in (*seen, *notes) if hashes.get(key) != seen.get(key)}
    call.window.notes = hashes
    if changed and call.steps:  # what the model has just written itself, it can read in its own call
        made = (c["args"] for c in calls(call.steps[-1].lead.message) if c["name"] == "ctx_note")
        written = [(arguments.get("key"), arguments.get("text")) for arguments in made]
        changed = {key: note for key, note in changed.items() if (key, note) not in written}
    if changed and (text := notes_text(call, changed, notes_limit(call) - 20)):
        inject(call, "notes", tagged("notes", text))
        call.note("appended", "the notes changed", name=", ".join(changed) if not call.services.redact else "notes")
