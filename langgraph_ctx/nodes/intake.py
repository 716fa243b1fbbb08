"""Brings the archive in line with the channel: new messages go in, and the app's edits and removals follow."""

import re
import time

from langchain_core.messages import BaseMessage, RemoveMessage

from langgraph_ctx.nodes.call import RECALL_TOOL, Call
from langgraph_ctx.storage.archive import MissingSegment
from langgraph_ctx.storage.history import Chain
from langgraph_ctx.storage.store import redacted
from langgraph_ctx.window.ledger import Item
from langgraph_ctx.window.messages import calls, role, text_of, with_calls
from langgraph_ctx.window.reconcile import identify, reconcile

_TOKEN = re.compile(r"\w[\w@.+-]{2,}\w")


def read(call: Call) -> None:
    """Works out what has changed since the last call."""
    ledger = call.ledger
    with call.guard():
        if call.site.store:
            call.services.expire(call.site.store)
        _load_chain(call)
    call.changes = changes = reconcile(
        call.inputs.messages, ledger, call.chain.entries, call.inputs.saved.get("removed", ())
    )
    if changes.cleared:
        call.chain = Chain()
    elif changes.digest_edited:
        with call.guard():
            _follow_scrub(call)
    if changes.amended or changes.struck:
        entries = {**call.chain.entries, **{item.entry.ident: item.entry for item in changes.amended}}
        for entry in changes.struck:
            del entries[entry.ident]
        call.chain = Chain(call.chain.head, entries, call.chain.segments)

    if changes.dropped and not call.site.altered:
        _withdraw_recalls(call)
    windows = call.inputs.saved.get("windows", {}).values()
    recalled = {key for window in windows for block in window.get("blocks", ()) for key in block["sources"]}
    if changes.cleared or any(e.out or e.key in recalled or ledger.summarized for e in changes.dropped):
        call.boundary, ledger.summarized = "the app edited or removed earlier messages", False
    elif changes.digest and changes.digest.entry.key != ledger.digest_key and not ledger.digest:
        call.boundary = "the digest was changed by the app or a parallel node"


def _withdraw_recalls(call: Call) -> None:
    """What `ctx_recall` returned may quote the text that has just been edited away."""
    earliest = min(entry.seq for entry in call.changes.dropped)
    for item in call.items:
        if role(item.message) == "tool" and item.message.name == RECALL_TOOL and item.entry.seq > earliest:
            call.ledger.views[item.entry.key] = {"content": "[Withdrawn, since earlier messages changed. Ask again.]"}


def _load_chain(call: Call) -> None:
    ledger, cache = call.ledger, call.cache
    try:
        # Another process may have deleted what this one has cached. A fast tool loop need not ask on every step.
        looping = any(role(message) == "tool" for message in call.inputs.messages[-1:]) and not ledger.unsaved
        if ledger.head and call.archive and not (looping and time.monotonic() < cache.checked + 1):
            call.archive.segment(ledger.head)
            cache.checked = time.monotonic()
        call.chain = cache.chain_to(ledger.head, call.archive)
    except MissingSegment:
        if not (call.archive and call.archive.was_forgotten(ledger.head)):
            raise
        call.services.caches.drop(call.archive.thread)
        del call.cache
        ledger.head, ledger.sealed, ledger.summarized, ledger.unsaved = "", 0, False, True
        call.boundary = "the thread's archive was deleted"


def _follow_scrub(call: Call) -> None:
    """Words that the app took out of the digest go from the messages behind it too, or they would come back."""
    edited, key = call.changes.digest, call.ledger.digest_key
    before = call.archive.messages([key]).get(key) if call.archive else None
    if edited is None or before is None:
        return
    gone = set(_TOKEN.findall(text_of(before))) - set(_TOKEN.findall(text_of(edited.message)))
    if call.archive and call.archive.redact:  # the stored digest has the redactor's marks, which the app never saw
        gone -= set(_TOKEN.findall(call.archive.redact(text_of(edited.message))))

    def scrub(text: str) -> str:
        return _TOKEN.sub(lambda token: "[removed]" if token[0] in gone else token[0], text)

    for entry, message in call.history.load(list(call.chain.entries.values())) if gone else ():
        content, made = redacted(message.content, scrub), redacted(calls(message), scrub)
        if (content, made) != (message.content, calls(message)):
            clean = message.model_copy(update={"content": content})
            clean = with_calls(clean, made) if made else clean
            _, new_key, wire = identify(clean, set())
            call.changes.amended.append(Item(entry._replace(key=new_key), clean, wire))
            call.changes.dropped.append(entry)


def archive(call: Call) -> None:
    """Stores new and edited messages, then deletes the versions that they replace."""
    changes, ledger = call.changes, call.ledger
    for entry in changes.dropped:
        call.note("removed", "the app edited or removed it", entry)
    if call.archive is None or call.unreachable:
        return
    with call.guard():
        fresh = [item for item in call.items if not item.shrunk] if ledger.unsaved else changes.new
        ops = [call.archive.message_op(item.entry.key, item.message) for item in (*fresh, *changes.amended)]
        rewritten = bool(changes.amended or changes.struck)
        if rewritten:
            ops.append(call.archive.segment_op("", list(call.chain.entries.values())))
        if not changes.dropped:
            call.unwritten = ops  # they go with this call's next write, which comes before anything leaves the channel
        elif not call.save(ops):
            return
        own = set(call.chain.segments)
        if rewritten:
            ledger.head = ops[-1].key
            call.chain = Chain(ledger.head, call.chain.entries, call.chain.segments | {ledger.head})
        if call.site.rewrite:
            call.rewrites += [update for message in changes.repeats for update in removal(message)]
        if changes.dropped and not (call.site.detached or call.site.nested or call.site.altered):
            call.archive.erase(changes.dropped, own, call.site.node, call.window.calls + 1)
            call.services.knowledge.forget_edits(call.archive.thread)


def removal(message: BaseMessage) -> list[BaseMessage]:
    """Removing an id that a parallel node has just removed raises, so a blank is written over it first."""
    blank = message.model_copy(update={"content": "", "additional_kwargs": {}, "response_metadata": {}})
    return [with_calls(blank, []) if calls(message) else blank, RemoveMessage(id=str(message.id))]
