"""The arithmetic of a boundary: what stays whole, and how large the digest may be. It only sees numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

from langgraph_ctx.engine import limits
from langgraph_ctx.engine.services import Settings


@dataclass(frozen=True)
class HistoryShares:
    """What the settings give to the parts of history, in tokens."""

    room: int
    digest: int
    least_digest: int
    recent: int  # for whole steps, the newest among them


def history_shares(settings: Settings, room: int) -> HistoryShares:
    room = settings.cap("history", room)
    share = int(room * settings.compaction.digest)
    frame = min(limits.DIGEST_FRAME.of(room), int(share * limits.DIGEST_FRAME_OF_SHARE))
    digest = min(share + frame, limits.LARGEST_DIGEST)
    least = min(int(room * limits.LEAST_DIGEST), digest)
    return HistoryShares(room, digest, least, recent=int(room * settings.compaction.recent))


@dataclass(frozen=True, kw_only=True)
class Terms:
    """All in tokens."""

    room: int  # for everything but the rules
    share: int  # what the budget gives history, the newest step and the notes together
    floor: int  # the least that the digest gets, with the notes in it
    notes: int
    history: HistoryShares
    task: int
    newest: int  # 0 if even the newest step cannot stay
    earlier: Sequence[int]  # the steps between the task and the newest, oldest first
    request: int | None  # which of those is the request that is being worked on


@dataclass(frozen=True)
class BoundaryPlan:
    kept: frozenset[int]  # which of the earlier steps stay whole
    digest: int  # its limit
    digest_at_most: int  # all that there is room for


def plan_boundary(terms: Terms) -> BoundaryPlan:
    essentials = terms.task + terms.newest
    spare = max(terms.share - essentials, min(terms.floor, terms.room - essentials))
    kept: set[int] = set()

    if terms.request is not None and _stays_whole(terms, terms.earlier[terms.request]):
        request = terms.earlier[terms.request]
        kept.add(terms.request)
        essentials += request
        spare = max(spare - request // 2, terms.floor)  # the digest pays for half of it
        spare = min(spare, int(terms.room * limits.DIGEST_WITH_WHOLE_REQUEST) - essentials)

    if terms.newest:
        for_steps = min(terms.history.recent - terms.newest, (spare - terms.floor) // 2)
        for at in reversed(range(len(terms.earlier))):
            if at in kept or terms.earlier[at] > for_steps:
                break
            kept.add(at)
            for_steps -= terms.earlier[at]
            spare -= terms.earlier[at]

    digest = min(spare, max(terms.history.digest + terms.notes, terms.floor))
    return BoundaryPlan(frozenset(kept), digest, digest_at_most=terms.room - essentials)


def _stays_whole(terms: Terms, request: int) -> bool:
    """The digest quotes a short request. A long one stays whole if it can."""
    too_long_to_quote = request > int(terms.history.digest * limits.QUOTED_REQUEST)
    available = int(terms.room * limits.WITH_WHOLE_REQUEST) - terms.task - terms.newest - terms.floor
    return too_long_to_quote and request <= available
