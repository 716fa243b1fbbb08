"""Order: lay the sections out, stable before changing, the task first and the newest step last.

tools | system prompt | rules | profile || task | digest | recent steps ... | recalled | newest message

Rules, pinned memories and notes that have changed are appended, so that the request still extends the last one.
"""

from langgraph_ctx.nodes.draft import Draft, Ordered, Selected
from langgraph_ctx.nodes.instructions import announce_notes, announce_profile, announce_rules


def order(selected: Selected) -> Ordered:
    call, last = selected.call, selected.window.last
    opens_window = last is None or last.boundaries != selected.branch.ledger.boundaries

    draft = Draft(selected.head, selected.branch, selected.window, call.thread.counter)
    draft, rules = announce_rules(call, draft, leading=opens_window)
    draft, profile = announce_profile(call, draft, leading=opens_window)
    draft, notes = announce_notes(call, draft)
    return Ordered(call, draft, [*rules, *profile, *notes])
