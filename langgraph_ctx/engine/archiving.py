"""Moves messages into the archive, and only then out of the channel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage, RemoveMessage

from langgraph_ctx.engine.branch import Branch
from langgraph_ctx.engine.forgetting import sweep
from langgraph_ctx.engine.thread import Thread
from langgraph_ctx.storage.archive import MANY, Archive
from langgraph_ctx.window.ledger import Item
from langgraph_ctx.window.messages import calls, role, wire_hash, with_calls
from langgraph_ctx.window.reconcile import identify
from langgraph_ctx.window.render import viewed


class Archived(NamedTuple):
    branch: Branch
    rewrites: Sequence[BaseMessage] = ()  # the updates that bring the message channel in line with it


def archive_arrivals(thread: Thread) -> Archived:
    """Stores new and edited messages, and deletes the versions that they replace and whatever has expired."""
    if thread.site.store is not None:
        sweep(thread.services, thread.site.store)  # first, since this very thread may have expired
    result = Archived(thread.branch)
    archive, site = thread.archive, thread.site
    if archive is None:
        return result
    with thread.guard():
        result = _store_arrivals(thread, archive)
        dropped = result.branch.changes.dropped
        owns_channel = not (site.detached or site.nested or site.altered)
        if dropped and owns_channel and not thread.unreachable:
            archive.erase(dropped, thread.branch.chain.segments, site.node, thread.window.calls + 1)
            thread.services.knowledge.forget_edits(archive.store, archive.thread)
    return result


def _store_arrivals(thread: Thread, archive: Archive) -> Archived:
    branch, changes = thread.branch, thread.branch.changes
    fresh = changes.new
    if branch.ledger.unsaved:
        fresh = [item for item in branch.items if not item.shrunk]
    ops = [archive.message_op(item.entry.key, item.message) for item in (*fresh, *changes.amended)]
    if changes.amended or changes.struck:
        ops.append(archive.segment_op("", list(branch.chain.entries.values())))
        head = ops[-1].key
        branch = replace(branch, ledger=replace(branch.ledger, head=head), chain=branch.chain.extended(head))
    if not changes.dropped:
        thread.defer(ops)
    elif not thread.save(ops):
        return Archived(thread.branch)
    if not thread.site.rewrite:
        return Archived(branch)
    return Archived(branch, [update for message in changes.repeats for update in _removal(message)])


def archive_evictions(thread: Thread, branch: Branch) -> Archived:
    """Reinitializes the channel around the digest, so that checkpoints stay small.

    If the archive cannot take what leaves, the channel keeps everything and only the window is smaller.
    """
    ledger, archive = branch.ledger, thread.archive
    if archive is None or not thread.site.rewrite:
        return Archived(branch)
    leaving = [item for item in branch.items if item.entry.out]
    shrunk = [item for item in branch.items if item.entry.key in ledger.views and role(item.message) != "assistant"]
    digest = _digest_for_channel(branch, leaving)
    if not (leaving or shrunk or digest):
        return Archived(branch)

    with thread.guard():
        # Written again, since another branch's edit, or the time to live, may have deleted them since they arrived.
        ops = [archive.message_op(item.entry.key, item.message) for item in (*leaving, *shrunk) if not item.shrunk]
        if digest:
            ops.append(archive.message_op(digest.entry.key, digest.message, quotes=MANY))
        if leaving:
            ops.append(archive.segment_op(ledger.head, [item.entry for item in leaving]))
        thread.save(ops)
    if thread.unreachable:
        return Archived(branch)

    rewrites: list[BaseMessage] = []
    if digest:
        branch = _with_digest(branch, digest)
    if leaving:
        branch = _without(branch, leaving, head=ops[-1].key)
        thread.cache.chain = branch.chain
        removed = (item for item in leaving if item.entry.ident != branch.ledger.digest_ident)
        rewrites += [update for item in removed for update in _removal(item.message)]
    if digest:
        rewrites.append(digest.message)  # after the removals: readers of a stream look at the last one
    copies = [_shrunk_copy(item, branch) for item in shrunk]
    return Archived(_with_copies(branch, copies), [*rewrites, *(copy.message for copy in copies)])


def _digest_for_channel(branch: Branch, leaving: Sequence[Item]) -> Item | None:
    """The digest takes over an id, which keeps its place and spares a parallel node's reply."""
    if not branch.ledger.digest or not (leaving or branch.digest):
        return None
    # An id that was not a user's tells an edit of the digest from an edit of that message.
    host = branch.digest or next((item for item in leaving if role(item.message) != "user"), leaving[0])
    message = HumanMessage(branch.ledger.digest, id=host.message.id)
    identity = identify(message)
    return Item(host.entry._replace(key=identity.key), message, identity.wire)


def _with_digest(branch: Branch, digest: Item) -> Branch:
    ident, key = digest.entry.ident, digest.entry.key
    ledger = replace(branch.ledger, digest="", digest_ident=ident, digest_key=key, ours=(*branch.ledger.ours, key))
    return replace(branch, ledger=ledger, digest=digest)


def _without(branch: Branch, leaving: Sequence[Item], head: str) -> Branch:
    ledger = replace(branch.ledger, head=head, sealed=branch.ledger.sealed + len(leaving))
    chain = branch.chain.extended(head, (item.entry for item in leaving))
    return replace(branch, ledger=ledger, chain=chain, items=branch.shown)


def _shrunk_copy(item: Item, branch: Branch) -> Item:
    message = viewed(item, branch.ledger.views)
    return Item(item.entry, message, wire_hash(message), shrunk=True)


def _with_copies(branch: Branch, copies: Sequence[Item]) -> Branch:
    """The channel gets these shrunk copies, so the ledger needs their views no longer."""
    if not copies:
        return branch
    by_key = {copy.entry.key: copy for copy in copies}
    ledger = replace(
        branch.ledger,
        views={key: view for key, view in branch.ledger.views.items() if key not in by_key},
        ours=(*branch.ledger.ours, *(identify(copy.message).key for copy in copies)),
    )
    return replace(branch, ledger=ledger, items=[by_key.get(item.entry.key, item) for item in branch.items])


def _removal(message: BaseMessage) -> list[BaseMessage]:
    """Removing an id that a parallel node has just removed raises, so a blank is written over it first."""
    blank = message.model_copy(update={"content": "", "additional_kwargs": {}, "response_metadata": {}})
    if calls(message):
        blank = with_calls(blank, [])
    return [blank, RemoveMessage(id=str(message.id))]
