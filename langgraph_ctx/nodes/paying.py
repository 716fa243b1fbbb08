"""Says when a boundary pays though the window is not full."""

from langgraph_ctx.compress.digest.requests import requests_in, said_once
from langgraph_ctx.compress.digest.work import SETTLED_AFTER
from langgraph_ctx.nodes import limits
from langgraph_ctx.nodes.draft import Draft
from langgraph_ctx.providers.billing import CACHE_READ, CACHE_WRITE

COLD, CARRIED_TOO_LONG = "the provider's cache has gone cold", "old steps cost more to carry than a rebuild"


def paying_boundary(draft: Draft, now: float) -> str | None:
    """Tool traffic is carried until that has cost as much as a rebuild would, with what might be fetched again.

    So work that ends soon never pays for a rebuild. Talk does not count, and a chat stays whole until it is full.
    """
    steps, last = draft.after_task[:-1], draft.window.last
    traffic = [step for step in steps if step.results]
    if sum(map(draft.size, traffic)) < limits.SMALL_WINDOW or last is None:
        return None
    if draft.new_request and last.sent and now - last.sent > limits.CACHE_LASTS:
        return COLD
    live_from = max((step.lead.entry.position for step in said_once(requests_in(draft.steps))), default=0)
    is_settled = sum(step.lead.entry.position > live_from for step in traffic) >= SETTLED_AFTER
    if not is_settled or draft.free < limits.SOON_FULL * draft.head.room:
        return None

    carried, rebuilt = 0, limits.deserved(draft.sections["history"]) * limits.LEANER_IF_PAYING
    for calls_since, step in enumerate(reversed(traffic)):
        is_finished = step.lead.entry.position < live_from
        carried += draft.size(step) * calls_since
        rebuilt += draft.size(step) * (limits.READ_AGAIN_IF_FINISHED if is_finished else limits.READ_AGAIN)
    return CARRIED_TOO_LONG if carried * CACHE_READ > rebuilt * CACHE_WRITE else None
