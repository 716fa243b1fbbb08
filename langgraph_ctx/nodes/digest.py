"""Gathers what a boundary's digest is written from: the past, the notes, and a strategy's summary."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from langgraph_ctx.compress.digest.past import Past
from langgraph_ctx.compress.digest.writing import Material, Steps, Unreadable, rules_size, write_digest
from langgraph_ctx.messages.content import is_users_own, readable
from langgraph_ctx.messages.entries import Entry
from langgraph_ctx.messages.steps import Step, group
from langgraph_ctx.messages.tokens import PER_MESSAGE
from langgraph_ctx.nodes import limits
from langgraph_ctx.nodes.boundary import BoundaryPlan, history_shares
from langgraph_ctx.nodes.draft import Draft, Event, Ordered, Plan
from langgraph_ctx.nodes.evicted_history import past_of, sources_of
from langgraph_ctx.nodes.instructions import notes_text
from langgraph_ctx.nodes.strategy_runs import StrategyRuns
from langgraph_ctx.nodes.summary import SummaryWriter
from langgraph_ctx.support.text import printable
from langgraph_ctx.thread.models import Summary
from langgraph_ctx.thread.reconcile import Branch
from langgraph_ctx.thread.thread import Thread

EMPTY_DIGEST = "(Earlier messages are not shown.)"


@dataclass(frozen=True)
class Digest:
    text: str
    summary: Summary
    events: Sequence[Event]


def make_digest(ordered: Ordered, plan: Plan, fitted: Draft, branch: Branch, cut: BoundaryPlan) -> Digest:
    """`fitted` still shows what leaves, as the model would have seen it. In `branch` that has left."""
    call, thread = ordered.call, ordered.call.thread
    strategies = StrategyRuns(call, fitted.head)
    summary = SummaryWriter(strategies, ordered.draft, branch, plan.asked.focus if plan.asked else "")
    staying = group(branch.shown)
    keys = {item.entry.key for item in branch.shown}
    shown = "\n".join(readable(part.message) for part in fitted.parts if part.item and part.item.entry.key in keys)
    with thread.cache.lock:
        past = past_of(call, branch)
        for_rules = min(
            rules_size(past, thread.count) + limits.STANDING_RULES_FRAME,
            int(history_shares(thread.settings, fitted.head.room).room * limits.STANDING_RULES),
        )
        limit = min(max(cut.digest, for_rules), cut.digest_at_most)
        material = Material(
            steps=Steps(
                past=past,
                count=thread.count,
                handle=thread.site.handle,
                query=call.query(),
                staying=sources_of(call, staying),
                shown=shown,
                places=_places(branch, staying, past),
            ),
            notes=functools.partial(notes_text, strategies, thread.shown_notes),
            notes_limit=plan.shares["notes"],
            can_recall=fitted.window.can_recall,
            summary=summary.write if "history" in thread.settings.strategies else None,
            unreadable=_unreadable(thread, branch),
        )
        text = printable(write_digest(material, limit - PER_MESSAGE - 2))
    return Digest(text or EMPTY_DIGEST, summary.written, strategies.events)


def _unreadable(thread: Thread, branch: Branch) -> Unreadable | None:
    """An earlier digest stands in for messages that are out of reach, or lost. Its share fades with their age."""
    ledger, loss = thread.branch.ledger, branch.ledger.loss
    if thread.unreachable and ledger.head:
        return Unreadable(ledger.outage_digest or ledger.digest, limits.UNREADABLE)
    if loss is None:
        return None
    share = max(limits.UNREADABLE * loss.upto / ledger.next_position, limits.LEAST_UNREADABLE)
    return Unreadable(loss.digest, share, f"Messages up to m{loss.upto} are lost and cannot be opened.")


def _places(branch: Branch, staying: Sequence[Step], past: Past) -> dict[Entry, str]:
    """Where the user's messages that stay belong in the digest's order, so that it is plain what was done for each."""
    end = past.sources[-1].entry.position if past.sources else 0
    requests = [step for step in staying if is_users_own(step.lead.message)]
    places = {step.lead.entry: "user: (see below)" for step in requests if step.lead.entry.position < end}
    for step in requests:
        if step.id_hash == branch.ledger.task:
            answered = any(source.ends_turn for source in past.sources) and len(requests) > 1
            places[step.lead.entry] = "user (answered): (see above)" if answered else "user: (see above)"
    return places
