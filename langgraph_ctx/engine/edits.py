"""Works out what the app's edits and removals mean for the rest of a branch. Nothing here writes."""

import re
from dataclasses import replace

from langgraph_ctx.engine.branch import Branch, Site
from langgraph_ctx.storage.history import History
from langgraph_ctx.storage.store import redacted
from langgraph_ctx.window.ledger import Item, Saved, View, Views
from langgraph_ctx.window.messages import calls, role, text_of, with_calls
from langgraph_ctx.window.reconcile import identify
from langgraph_ctx.window.schemas import RECALL_TOOL

_WORD = re.compile(r"\w[\w@.+-]{2,}\w")
_WITHDRAWN = View("[Withdrawn, since earlier messages changed. Ask again.]")


def follow_scrub(branch: Branch, history: History) -> Branch:
    """Words that the app took out of the digest go from the messages behind it too, or they would come back."""
    archive, key = history.archive, branch.ledger.digest_key
    before = archive.messages([key]).get(key) if archive else None
    if archive is None or before is None or branch.digest is None:
        return branch
    edited = text_of(branch.digest.message)
    # The stored digest has the redactor's marks, which the app never saw.
    gone = set(_WORD.findall(text_of(before))) - set(_WORD.findall(f"{edited}\n{archive.redacted(edited)}"))
    if not gone:
        return branch

    def scrub(text: str) -> str:
        return _WORD.sub(lambda word: "[removed]" if word[0] in gone else word[0], text)

    amended, dropped = list(branch.changes.amended), list(branch.changes.dropped)
    for entry, message in history.load(list(branch.chain.entries.values())):
        content, made = redacted(message.content, scrub), redacted(calls(message), scrub)
        if (content, made) == (message.content, calls(message)):
            continue
        clean = message.model_copy(update={"content": content})
        if made:
            clean = with_calls(clean, made)
        identity = identify(clean)
        amended.append(Item(entry._replace(key=identity.key), clean, identity.wire))
        dropped.append(entry)
    return replace(branch, changes=replace(branch.changes, amended=amended, dropped=dropped))


def follow_edits(branch: Branch, saved: Saved, site: Site) -> Branch:
    """Carries the edits into the chain, and marks what may still quote the old text."""
    changes, ledger, chain = branch.changes, branch.ledger, branch.chain
    if not (changes.dropped or changes.cleared):
        return branch
    if changes.amended or changes.struck:
        entries = {**chain.entries, **{item.entry.ident: item.entry for item in changes.amended}}
        for entry in changes.struck:
            del entries[entry.ident]
        chain = replace(chain, entries=entries)
    if changes.dropped and not site.altered:
        ledger = replace(ledger, views={**ledger.views, **_withdrawn_recalls(branch)})
    recalled = {key for window in saved.windows.values() for block in window.blocks for key in block.sources}
    quoted = ledger.summarized or any(entry.out or entry.key in recalled for entry in changes.dropped)
    if changes.cleared or quoted:
        return replace(branch, ledger=replace(ledger, summarized=False), chain=chain, past_edited=True)
    return replace(branch, ledger=ledger, chain=chain)


def _withdrawn_recalls(branch: Branch) -> Views:
    """What `ctx_recall` returned may quote the text that has just been edited away."""
    earliest = min(entry.seq for entry in branch.changes.dropped)
    return {
        item.entry.key: _WITHDRAWN
        for item in branch.items
        if role(item.message) == "tool" and item.message.name == RECALL_TOOL and item.entry.seq > earliest
    }
