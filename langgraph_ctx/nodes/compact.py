"""Compact: when history is over its share, rebuild the window as the task, a digest and the newest steps."""

import functools
from collections import Counter
from collections.abc import Callable

from langgraph_ctx.compress.digest import Material, rules_size, write_digest
from langgraph_ctx.compress.outline import Outline
from langgraph_ctx.compress.views import SHORTENED
from langgraph_ctx.nodes import custom
from langgraph_ctx.nodes.budget import digest_limit, history_room, least_digest, too_large
from langgraph_ctx.nodes.call import Call
from langgraph_ctx.nodes.order import announce_notes, announce_rules, current_digest, lay_out, notes_text
from langgraph_ctx.nodes.query import request_text
from langgraph_ctx.nodes.release import release
from langgraph_ctx.nodes.select import fit, start_window
from langgraph_ctx.search.words import is_substantive
from langgraph_ctx.support.text import printable
from langgraph_ctx.window.messages import readable, text_of
from langgraph_ctx.window.notes import TASK, note_hashes
from langgraph_ctx.window.steps import Step
from langgraph_ctx.window.tokens import PER_MESSAGE

MINED = 600  # how far back a cold start looks for the working set, in messages
LEAST_OPENING = 14  # tokens: a user message must open the request, if only the one below
EMPTY_DIGEST = "(Earlier messages are not shown.)"


def compact(call: Call) -> None:
    if call.boundary:
        _boundary(call)
    release(call)


def _boundary(call: Call) -> None:
    ledger = call.ledger
    task = _task(call)
    steps = [step for step in (call.task, *call.steps) if step and step is not task]
    # Only what came after the task can stay behind it.
    later = [step for step in steps if not task or step.lead.entry.seq > task.lead.entry.seq]
    before, earlier = call.parts, current_digest(call)
    ledger.boundaries += 1
    start_window(call)
    lay_out(call)
    announce_rules(call, leading=True)

    room = call.room - call.sections()["rules"]
    floor = call.shares["notes"] + max(
        least_digest(call) * (len(steps) > len(later[-1:]) or call.has_outside), LEAST_OPENING
    )
    pinned = task
    task, newest = _make_essentials_fit(call, task, later[-1] if later else None, room - floor)
    essentials = _size(call, task) + _size(call, newest)
    share = sum(call.shares[name] for name in ("history", "newest", "notes"))
    spare = max(share - essentials, min(floor, room - essentials))

    kept = [newest] if newest else []
    sizes = _sizes(call)
    asked = next((step for step in later[:-1] if step.lead.entry.ident == ledger.request.partition(":")[0]), None)
    # The digest quotes a short request. A long one that is still being worked on stays whole if it can.
    if (
        asked
        and digest_limit(call) // 4 < (tokens := sizes[asked.lead.entry.ident]) <= room * 2 // 3 - essentials - floor
    ):
        kept.append(asked)
        essentials, spare = essentials + tokens, max(spare - tokens // 2, floor)
        spare = min(spare, room * 3 // 4 - essentials)
    recent = min(int(history_room(call) * call.services.compaction.recent) - _size(call, newest), (spare - floor) // 2)
    for step in reversed(later[:-1]) if newest else ():
        if step in kept[1:2] or (recent := recent - (tokens := sizes[step.lead.entry.ident])) < 0:
            break
        kept.append(step)
        spare -= tokens
    staying = {id(item) for step in (task, *kept) if step for item in step.items}
    tokens_of = {id(part.item): part.tokens for part in call.parts}
    for item in (item for step in (pinned, *steps) if step for item in step.items if id(item) not in staying):
        item.entry = item.entry._replace(out=True)
        ledger.views.pop(item.entry.key, None)
        call.note("evicted", f"older than the newest steps when {call.boundary}", item.entry, tokens_of[id(item)])

    ledger.task = task.lead.entry.ident if task and call.has_outside else ""
    ledger.digest, ledger.digest_notes = "", {}
    if call.has_outside or call.changes.digest:
        most = digest_limit(call) + call.shares["notes"]
        shown = "\n".join(readable(part.message) for part in call.parts if id(part.item) in staying)
        focus = call.focus or request_text(call)
        summary = functools.partial(custom.summary, call, before, text_of(earlier) if earlier else "", focus)
        ledger.digest = _digest(call, min(spare, max(most, floor)), room - essentials, shown, summary) or EMPTY_DIGEST
        ledger.digest_notes = note_hashes(call.inputs.notes)
    call.window.notes = dict(ledger.digest_notes)
    lay_out(call)
    announce_notes(call)
    if call.free < 0:
        raise too_large(call)


def _task(call: Call) -> Step | None:
    """The first request that says something. A greeting holds the place until there is one."""
    if TASK in call.inputs.notes or (call.has_outside and not call.task):
        return None
    asked = [step for step in (call.task, *call.steps) if step and step.role == "user"]
    return next((step for step in asked if is_substantive(text_of(step.lead.message))), asked[0] if asked else None)


def _make_essentials_fit(
    call: Call, task: Step | None, newest: Step | None, room: int
) -> tuple[Step | None, Step | None]:
    """Shrinks the newest step, then the task. One that cannot be made to fit at all is left to the digest."""
    why = "it does not fit beside the rest"
    if newest:
        _squeeze(call, newest, max(room - _size(call, task), min(room, call.room // 3)), why)
        newest = newest if _size(call, newest) <= room else None
    if task:
        _squeeze(call, task, room - _size(call, newest), why)
        task = task if _size(call, task) + _size(call, newest) <= room else None
    return task, newest


def _squeeze(call: Call, step: Step, limit: int, why: str) -> None:
    framing = 0  # placeholders and wrappers that the repair of pairing adds
    for _ in range(3):
        if (over := _size(call, step) - limit) <= 0:
            return
        fit(call, step, step.items, limit - framing, why)
        lay_out(call)
        framing += max(_size(call, step) - limit, 0) + (over > 0)


def _sizes(call: Call) -> Counter[str]:
    """Tokens by the ident of each step."""
    sizes: Counter[str] = Counter()
    for part in call.parts:
        sizes[part.step] += part.tokens
    return sizes


def _size(call: Call, step: Step | None) -> int:
    return _sizes(call)[step.lead.entry.ident] if step else 0


def _digest(call: Call, limit: int, most: int, shown: str, summary: Callable[[int], str]) -> str:
    """`most` is all that there is room for: the user's standing rules may take from the recall's share."""
    with call.cache.lock:
        outline = _outline(call)
        limit = min(max(limit, min(rules_size(outline, call.count) + 50, history_room(call) // 6)), most)
        stored = call.changes.digest
        material = Material(
            outline=outline,
            count=call.count,
            handle=call.handle,
            shown=shown,
            notes=functools.partial(notes_text, call, call.inputs.notes),
            notes_limit=call.shares["notes"],
            can_recall=call.window.can_recall,
            summary=summary if "history" in call.services.strategies else None,
            unreachable=text_of(stored.message) if stored and call.unreachable and call.ledger.sealed else "",
        )
        return printable(write_digest(material, limit - PER_MESSAGE - 2))


def _outline(call: Call) -> Outline:
    """The cached outline, folded forward over what has left the window since; rebuilt after a fork or an edit."""
    cache = call.cache
    outside = [*call.chain.entries.values(), *(item.entry for item in call.items if item.entry.out)]
    keys = {entry.key for entry in outside}
    if cache.outline is None or not cache.folded <= keys:
        cache.outline, cache.folded = Outline(), set()
    outline: Outline = cache.outline
    new = sorted((entry for entry in outside if entry.key not in cache.folded), key=lambda entry: entry.seq)
    # A shrunk result is read as the model saw it: that is where its rare lines stand out.
    seen = {p.item.entry.key: p.message for p in call.parts if p.item and p.message.type == "tool" and not p.repair}
    seen = {key: message for key, message in seen.items() if text_of(message).startswith(SHORTENED)}
    recent = {entry.key for entry in new[-MINED:]}
    for _ in range(2):  # if the archive fails halfway, once more with what the channel has
        with call.guard():
            for entry, message in call.history.load([entry for entry in new if entry.key not in cache.folded]):
                outline.fold(entry, seen.get(entry.key, message), mine=entry.key in recent)
                cache.folded.add(entry.key)
            break
    if call.unreachable:
        cache.outline = None
    return outline
