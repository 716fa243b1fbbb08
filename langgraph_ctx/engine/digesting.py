"""Gathers what a boundary's digest is written from: the outline of the past, the notes, and a strategy's summary."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage

from langgraph_ctx.compress.digest import Material, rules_size, write_digest
from langgraph_ctx.compress.outline import Outline
from langgraph_ctx.compress.views import SHORTENED
from langgraph_ctx.engine import limits
from langgraph_ctx.engine.boundary_plan import BoundaryPlan, history_shares
from langgraph_ctx.engine.branch import Branch
from langgraph_ctx.engine.draft import Draft
from langgraph_ctx.engine.events import Event
from langgraph_ctx.engine.instructions import notes_text
from langgraph_ctx.engine.results import Ordered, Plan
from langgraph_ctx.engine.strategy_runs import StrategyRuns
from langgraph_ctx.engine.thread import Thread
from langgraph_ctx.providers.markers import mark
from langgraph_ctx.support.text import printable
from langgraph_ctx.window.ledger import Entry
from langgraph_ctx.window.messages import readable, text_of
from langgraph_ctx.window.record import Request
from langgraph_ctx.window.render import Part
from langgraph_ctx.window.tokens import PER_MESSAGE

MINED = 600  # how far back a cold start looks for the working set, in messages
MAX_RETOLD = 300  # messages that a summary is rebuilt from, after an edit
EMPTY_DIGEST = "(Earlier messages are not shown.)"
_SUMMARY = re.compile(r"^<ctx_summary>\n(.*)\n</ctx_summary>$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Digest:
    text: str
    summarized: bool
    events: Sequence[Event]


def make_digest(ordered: Ordered, plan: Plan, fitted: Draft, branch: Branch, cut: BoundaryPlan) -> Digest:
    """`fitted` still shows what leaves, as the model would have seen it. In `branch` that has left."""
    call, thread = ordered.call, ordered.call.thread
    strategies = StrategyRuns(call, fitted.head)
    summary = _Summary(ordered, branch, strategies, plan.asked.focus if plan.asked else "")
    staying = {item.entry.key for item in branch.shown}
    shown = "\n".join(readable(part.message) for part in fitted.parts if part.item and part.item.entry.key in staying)
    with thread.cache.lock:
        outline = _outline(thread, branch, fitted.parts)
        for_rules = min(
            rules_size(outline, thread.count) + limits.STANDING_RULES_FRAME,
            int(history_shares(thread.settings, fitted.head.room).room * limits.STANDING_RULES),
        )
        limit = min(max(cut.digest, for_rules), cut.digest_at_most)
        past_unreadable = thread.unreachable and branch.ledger.sealed
        material = Material(
            outline=outline,
            count=thread.count,
            handle=thread.site.handle,
            shown=shown,
            notes=functools.partial(notes_text, strategies, thread.notes),
            notes_limit=plan.shares["notes"],
            can_recall=fitted.window.can_recall,
            summary=summary.write if "history" in thread.settings.strategies else None,
            unreachable=text_of(branch.digest.message) if branch.digest and past_unreadable else "",
        )
        text = printable(write_digest(material, limit - PER_MESSAGE - 2))
    return Digest(text or EMPTY_DIGEST, summary.written, strategies.events)


def _outline(thread: Thread, branch: Branch, parts: Sequence[Part]) -> Outline:
    """The cached outline, folded forward over what has left the window since; rebuilt after a fork or an edit."""
    cache = thread.cache
    outside = [*branch.chain.entries.values(), *(item.entry for item in branch.items if item.entry.out)]
    if cache.outline is None or not cache.folded <= {entry.key for entry in outside}:
        cache.outline, cache.folded = Outline(thread.settings.our_tools), set()
    outline = cache.outline
    new = sorted((entry for entry in outside if entry.key not in cache.folded), key=lambda entry: entry.seq)
    recent = {entry.key for entry in new[-MINED:]}
    # A shrunk result is read as the model saw it: that is where its rare lines stand out.
    as_seen = {part.item.entry.key: part.message for part in parts if part.item and _is_shrunk_result(part)}

    def fold_in() -> None:
        for entry, message in thread.history(branch).load([one for one in new if one.key not in cache.folded]):
            with thread.services.warnings.surviving("A message could not be digested", "Its handle still opens it."):
                outline.fold(entry, as_seen.get(entry.key, message), mine=entry.key in recent)
            cache.folded.add(entry.key)

    with thread.guard():
        fold_in()
    if thread.unreachable:
        fold_in()  # with what the channel has
        cache.outline = None
    return outline


def _is_shrunk_result(part: Part) -> bool:
    return part.message.type == "tool" and not part.repair and text_of(part.message).startswith(SHORTENED)


class _Summary:
    """The history strategy's running text."""

    def __init__(self, ordered: Ordered, branch: Branch, strategies: StrategyRuns, focus: str) -> None:
        self._call, self._before, self._branch = ordered.call, ordered.draft, branch
        self._strategies, self._focus = strategies, focus
        self._out = {item.entry.key for item in branch.items if item.entry.out}
        self.written = branch.ledger.summarized

    def write(self, limit: int) -> str:
        thread, old_digest = self._call.thread, self._before.digest
        found = _SUMMARY.search(text_of(old_digest)) if old_digest and self._branch.ledger.summarized else None
        previous = found[1] if found else ""
        leaving, cached = self._leaving(), self._cached()
        history = thread.history(self._branch)
        if old_digest and not previous:  # an edit has voided the last one, or there was none
            with thread.guard():
                outside = [entry for entry in history.entries() if entry.out]
                leaving, cached = list(history.load(outside[-MAX_RETOLD:])), None
        leaving = [(entry, message) for entry, message in leaving if not history.is_ours(message)]
        messages, handles = [message for _, message in leaving], [thread.site.handle(entry) for entry, _ in leaving]
        focus = self._focus or self._call.query()
        text = self._strategies.compress("history", messages, handles, limit, focus, previous, cached) or previous
        self.written = bool(text)
        return text

    def _leaves(self, part: Part) -> bool:
        return part.item is not None and part.item.entry.key in self._out

    def _leaving(self) -> list[tuple[Entry, BaseMessage]]:
        return [(part.item.entry, part.message) for part in self._before.parts if part.item and self._leaves(part)]

    def _cached(self) -> Request | None:
        """The window up to the last step that leaves, if the last request began the same way."""
        model, parts = self._call.inputs.model, self._before.parts
        if model is None or not self._before.extends_last_request:
            return None
        last_step = next((part.step for part in reversed(parts) if self._leaves(part)), None)
        if last_step is None:
            return None
        end = max(at for at, part in enumerate(parts) if part.step == last_step) + 1
        return Request(mark(model, parts[:end]), [tool.schema for tool in self._before.head.tools])
