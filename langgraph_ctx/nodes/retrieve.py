"""Retrieve: fill the retrieval share with what bears on the request and is not in the window."""

from langgraph_ctx.memory.block import recall_block, tokens_of
from langgraph_ctx.memory.recall import Hit, search_thread
from langgraph_ctx.nodes.call import Call
from langgraph_ctx.nodes.order import inject
from langgraph_ctx.nodes.query import request_text
from langgraph_ctx.window.messages import text_of
from langgraph_ctx.window.sections import Demand
from langgraph_ctx.window.tokens import PER_MESSAGE
from langgraph_ctx.window.words import is_question

# How well the best hit must bear on the request for anything to be recalled.
RELEVANT_TO_QUESTION, RELEVANT_TO_STATEMENT = 0.25, 0.55
WEAKEST = 0.2  # of the best hit's score
LARGEST_SHARE, LARGEST_BLOCK = 0.85, 4_000
FRAME = 45  # tokens around the hits


def retrieve(call: Call) -> None:
    sizes = call.sections()
    limit = min(call.free, call.cap("retrieved", call.shares["retrieved"]) - sizes["retrieved"])
    if not call.hits or limit <= FRAME:
        return
    hits = _unseen(call, call.hits)
    if max((hit.relevance for hit in hits), default=0) < RELEVANT_TO_QUESTION:
        return  # the boundary kept what mattered
    text, chosen = recall_block(hits, limit - PER_MESSAGE, call.count, call.handle, call.window.can_recall)
    if chosen:
        inject(call, "retrieved", text, [hit.entry.key if hit.entry else hit.id for hit in chosen])
    for hit in chosen:
        why = f"it bears on the request (score {hit.score:.2f})"
        call.note("recalled", why, hit.entry, call.count(hit.text), name=hit.id)


def recall_demand(call: Call) -> Demand:
    """Searches, and says what a recall would take. The minimum is what would be worth a boundary."""
    newest = call.steps[-1] if call.steps else call.task
    asked = newest is not None and newest.role == "user" and newest.lead.entry.seq > call.window.seen
    had_recall = any(block["kind"] == "retrieved" for block in call.window.blocks)
    # Mid-task, a boundary drops the recall that the request was given, so it is made again.
    if not (asked or (call.boundary and had_recall)) or not call.cap("retrieved", 1):
        return Demand(0, 0)
    query = request_text(call)
    question = asked and newest is not None and is_question(text_of(newest.lead.message))
    hits, share = _from_thread(call, query, question)
    call.hits = hits
    unseen = hits if call.boundary else _unseen(call, hits)
    if not unseen:
        return Demand(0, 0)
    wanted = call.cap("retrieved", FRAME + tokens_of(hits, share, call.count))
    missing = FRAME + tokens_of([hit for hit in _leading(call, hits, share) if hit in unseen], share, call.count)
    return Demand(min(missing, wanted) if question else 0, wanted)


def _from_thread(call: Call, query: str, question: bool) -> tuple[list[Hit], int]:
    """The hits, and the tokens that they deserve: the more talk lies outside the window, the more."""
    hidden = call.has_outside or call.ledger.views or any(item.shrunk for item in call.items)
    hits: list[Hit] = []
    if query and (hidden or call.boundary):
        with call.guard():
            hits = search_thread(call.history, call.cache, query)
    hits = [hit for hit in hits if hit.score >= WEAKEST and (question or hit.prose)]
    candidates = hits if call.boundary else _unseen(call, hits)
    if max((hit.relevance for hit in candidates), default=0) < (
        RELEVANT_TO_QUESTION if question else RELEVANT_TO_STATEMENT
    ):
        return [], 0
    talk = call.cache.passages.prose / 4 / call.room
    share = min(0.12 + 0.12 * max(talk - 1, 0), LARGEST_SHARE) if question else 0.1
    return hits, min(int(call.room * share), LARGEST_BLOCK)


def _leading(call: Call, hits: list[Hit], limit: int) -> list[Hit]:
    leading = []
    for hit in hits:
        if (limit := limit - tokens_of([hit], limit + 1, call.count)) < 0:
            break
        leading.append(hit)
    return leading


def _unseen(call: Call, hits: list[Hit]) -> list[Hit]:
    shown = " ".join(call.shown().split()) if hits else ""
    whole = {part.item.entry.key for part in call.parts if part.item and not part.item.shrunk} - set(call.ledger.views)
    return [h for h in hits if not (h.entry and h.entry.key in whole) and " ".join(h.text.split()) not in shown]
