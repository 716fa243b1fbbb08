"""Lets go of what the archive holds: the channel is reinitialized around the digest, so checkpoints stay small."""

from langchain_core.messages import HumanMessage

from langgraph_ctx.nodes.call import Call
from langgraph_ctx.nodes.intake import removal
from langgraph_ctx.nodes.order import lay_out
from langgraph_ctx.storage.archive import MANY
from langgraph_ctx.storage.history import Chain
from langgraph_ctx.window.ledger import Item
from langgraph_ctx.window.messages import role, wire_hash
from langgraph_ctx.window.reconcile import identify
from langgraph_ctx.window.render import viewed


def release(call: Call) -> None:
    """Archive first: if that fails, the channel keeps everything and only the window is smaller."""
    ledger, archive = call.ledger, call.archive
    leaving = [item for item in call.items if item.entry.out]
    shrunk = [item for item in call.items if item.entry.key in ledger.views and role(item.message) != "assistant"]
    has_digest = bool(ledger.digest and (leaving or call.changes.digest))
    if not (call.site.rewrite and archive and (leaving or shrunk or has_digest)) or call.unreachable:
        return

    # Written again, since another branch's edit, or the time to live, may have deleted them since they arrived.
    with call.guard():
        ops = [archive.message_op(i.entry.key, i.message) for i in (*leaving, *shrunk) if not i.shrunk]
        if has_digest:
            # The digest takes over an id, which keeps its place and spares a parallel node's reply.
            # An id that was not a user's tells an edit of the digest from an edit of that message.
            host = call.changes.digest or next((i for i in leaving if role(i.message) != "user"), leaving[0])
            digest = HumanMessage(ledger.digest, id=host.message.id)
            _, key, wire = identify(digest, set())
            ops.append(archive.message_op(key, digest, quotes=MANY))
        if leaving:
            ops.append(archive.segment_op(ledger.head, [item.entry for item in leaving]))
    if not call.save(ops if not call.unreachable else []):
        return

    if has_digest:
        call.changes.digest = Item(host.entry._replace(key=key), digest, wire)
        ledger.digest, ledger.digest_ident, ledger.digest_key = "", host.entry.ident, key
        ledger.ours.append(key)
    if leaving:
        call.rewrites += [u for i in leaving if i.entry.ident != ledger.digest_ident for u in removal(i.message)]
        ledger.head, ledger.sealed = ops[-1].key, ledger.sealed + len(leaving)
        entries = {**call.chain.entries, **{item.entry.ident: item.entry for item in leaving}}
        call.cache.chain = call.chain = Chain(ledger.head, entries, call.chain.segments | {ledger.head})
        call.changes.items = [item for item in call.items if not item.entry.out]
    call.rewrites += [digest] if has_digest else []  # after the removals: readers of a stream look at the last one
    for item in shrunk:
        item.message, item.shrunk = viewed(item, ledger.views), True
        item.wire = wire_hash(item.message)
        del ledger.views[item.entry.key]
        ledger.ours.append(identify(item.message, set())[1])
        call.rewrites.append(item.message)
    lay_out(call)
