"""What the agent is working on: the text that tools, recall and shrinking go by."""

from langgraph_ctx.nodes.call import Call
from langgraph_ctx.search.words import is_substantive
from langgraph_ctx.window.ledger import Entry
from langgraph_ctx.window.messages import role, text_of
from langgraph_ctx.window.notes import TASK, note_text

MAX_QUERY = 4_000  # characters


def request_text(call: Call) -> str:
    """What the agent is working on: the latest substantive request, and for "yes, do it" what was offered."""
    spoken = [item for item in call.items[-6:] if role(item.message) in ("user", "assistant")]
    texts = []
    if call.ledger.request:
        ident = Entry.load(call.ledger.request).ident
        entry = next((i.entry for i in call.items if i.entry.ident == ident), None) or call.chain.entries.get(ident)
        with call.guard():
            texts = [text_of(message) for _, message in call.history.load([entry] if entry else [])]
    latest = next((at for at in reversed(range(len(spoken))) if role(spoken[at].message) == "user"), None)
    if latest is not None and not is_substantive(text_of(spoken[latest].message)):
        texts += [text_of(item.message) for item in spoken[max(latest - 1, 0) : latest + 1]]
        texts += [note_text(call.inputs.notes[TASK])] if TASK in call.inputs.notes else []
    half = MAX_QUERY // 2
    return "\n".join(t if len(t) <= MAX_QUERY else f"{t[:half]}\n{t[-half:]}" for t in texts)
