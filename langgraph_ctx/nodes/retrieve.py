"""Retrieve: fill the retrieval share with what bears on the request and is not in the window."""

from collections.abc import Sequence

from langgraph_ctx.memory.knowledge import DOCUMENT, MEMORY
from langgraph_ctx.memory.recall_block import recall_block, tokens_of
from langgraph_ctx.memory.thread_search import Hit, search_thread
from langgraph_ctx.nodes.call import Call
from langgraph_ctx.nodes.order import inject
from langgraph_ctx.nodes.query import request_text
from langgraph_ctx.search.ranking import Similarity
from langgraph_ctx.search.words import is_question
from langgraph_ctx.window.messages import text_of
from langgraph_ctx.window.sections import Demand
from langgraph_ctx.window.tags import defuse
from langgraph_ctx.window.tokens import PER_MESSAGE

# How well the thread's best hit must bear on the request for any of the thread to be recalled.
RELEVANT_TO_QUESTION, RELEVANT_TO_STATEMENT = 0.25, 0.55
WEAKEST, WEAKEST_DOCUMENT = 0.2, 0.5  # of the best hit's score
LARGEST_SHARE, LARGEST_BLOCK = 0.85, 4_000
# The most that each takes: a share of the room, and tokens.
MEMORIES, DOCUMENTS = (0.15, 600), (0.25, 1_500)
FRAME = 45  # tokens around the hits


def retrieve(call: Call) -> None:
    sizes = call.sections()
    limit = min(call.free, call.cap("retrieved", call.shares["retrieved"]) - sizes["retrieved"])
    if not call.hits or limit <= FRAME:
        return
    hits = _unseen(call, call.hits)
    if not _bears([hit for hit in hits if hit.entry], RELEVANT_TO_QUESTION):
        hits = [hit for hit in hits if not hit.entry]  # the boundary kept what mattered of the thread
    picked = _within_shares(call, hits)
    more = len({hit.text for hit in hits}) - len({hit.text for hit in picked})
    text, chosen = recall_block(picked, limit - PER_MESSAGE, call.count, call.handle, call.window.can_recall, more)
    if chosen:
        inject(call, "retrieved", text, [hit.entry.key if hit.entry else hit.id for hit in chosen])
    for hit in chosen:
        why = "it corrects a memory" if hit.correction else f"it bears on the request (score {hit.score:.2f})"
        call.note("recalled", why, hit.entry, call.count(hit.text), name=hit.id)


def recall_demand(call: Call) -> Demand:
    """Searches, and says what a recall would take. The minimum is what would be worth a boundary."""
    newest = call.steps[-1] if call.steps else call.task
    asked = newest is not None and newest.role == "user" and newest.lead.entry.seq > call.window.seen
    corrections = _follow_memories(call)
    if asked:
        _follow_documents(call)
    had_recall = any(block["kind"] == "retrieved" for block in call.window.blocks)
    if not call.cap("retrieved", 1):
        return Demand(0, 0)
    call.hits = corrections
    own, share, question = list[Hit](), 0, False
    # Mid-task, a boundary drops the recall that the request was given, so it is made again.
    if asked or (call.boundary and had_recall):
        query = request_text(call)
        question = asked and newest is not None and is_question(text_of(newest.lead.message))
        own, share = _from_thread(call, query, question)
        known = [hit for hit in _from_knowledge(call, query) if all(hit.id != other.id for other in corrections)]
        call.hits = sorted([*corrections, *known, *own], key=lambda hit: -hit.score)
    unseen = call.hits if call.boundary else _unseen(call, call.hits)
    if not unseen:
        return Demand(0, 0)
    most = max(int(call.room * LARGEST_SHARE), 0)
    beyond = tokens_of(_within_shares(call, [hit for hit in unseen if not hit.entry]), most, call.count)
    wanted = FRAME + min(beyond + tokens_of(own, share, call.count), most)
    missing = [hit for hit in _leading(call, own, share) if hit in unseen] if question else []
    # Nothing in the window stands in for a memory or a document, so the best of them is worth a boundary.
    needed = tokens_of(missing, share, call.count) + min(beyond, tokens_of(_best_beyond(unseen), most, call.count))
    wanted = call.cap("retrieved", wanted)
    return Demand(min(FRAME + needed, wanted) if needed else 0, wanted)


def _best_beyond(hits: Sequence[Hit]) -> list[Hit]:
    beyond = [hit for hit in hits if not hit.entry]
    return [hit for at, hit in enumerate(beyond) if at == 0 or hit.correction]


def _follow_memories(call: Call) -> list[Hit]:
    """A memory in the window that was corrected gets its correction appended. One that was forgotten must leave."""
    if not (shown := _recalled(call, MEMORY)):
        return []
    corrections, forgotten = call.services.knowledge.changes(shown, call.site.user, call.site.thread)
    if forgotten:
        call.boundary = call.boundary or "a recalled memory was forgotten"
    return corrections


def _follow_documents(call: Call) -> None:
    """A passage that was edited or deleted must leave: beside its new wording, nothing would say which holds."""
    if (shown := _recalled(call, DOCUMENT)) and call.services.knowledge.outdated(shown):
        call.boundary = call.boundary or "a recalled document was changed"


def _recalled(call: Call, kind: str) -> list[str]:
    return [name for block in call.window.blocks for name in block["sources"] if name.startswith(kind)]


def _from_knowledge(call: Call, query: str) -> list[Hit]:
    hits = call.services.knowledge.hits(query, call.site.user, call.site.thread)
    return [hit for hit in hits if hit.score >= (WEAKEST if hit.id.startswith(MEMORY) else WEAKEST_DOCUMENT)]


def _within_shares(call: Call, hits: Sequence[Hit]) -> list[Hit]:
    """Neither memories nor documents may crowd out the rest, but the best of each is always offered."""
    full = {kind: min(int(call.room * kind[0]), kind[1]) for kind in (MEMORIES, DOCUMENTS)}
    left, kept = dict(full), []
    for hit in hits:
        if not hit.entry:
            kind, size = MEMORIES if hit.id.startswith(MEMORY) else DOCUMENTS, tokens_of([hit], call.room, call.count)
            if size > left[kind] and not (hit.correction or (left[kind] == full[kind] and size <= call.room // 2)):
                continue
            left[kind] -= size
        kept.append(hit)
    return kept


def _from_thread(call: Call, query: str, question: bool) -> tuple[list[Hit], int]:
    """The hits, and the tokens that they deserve: the more talk lies outside the window, the more."""
    hidden = call.has_outside or call.ledger.views or any(item.shrunk for item in call.items)
    hits: list[Hit] = []
    if query and (hidden or call.boundary):
        with call.guard():
            hits = search_thread(call.history, call.cache, query, _similarity(call) if question else None, question)
    hits = [hit for hit in hits if hit.score >= WEAKEST]
    if not _bears(
        hits if call.boundary else _unseen(call, hits), RELEVANT_TO_QUESTION if question else RELEVANT_TO_STATEMENT
    ):
        return [], 0
    talk = call.cache.passages.prose / 4 / call.room
    share = min(0.12 + 0.12 * max(talk - 1, 0), LARGEST_SHARE) if question else 0.1
    return hits, min(int(call.room * share), LARGEST_BLOCK)


def _similarity(call: Call) -> Similarity | None:
    """The embedder is not loaded for talk that the window shows anyway, or that a digest is about to quote."""
    cosines = call.services.knowledge.similarity(call.site.thread or "")
    if cosines is None:
        return None

    def similarity(query: str, texts: Sequence[str]) -> Sequence[float] | None:
        shown = _squeezed(call.shown())
        short = sum(map(len, texts)) < call.room  # in characters: about a quarter of the room
        return (
            None
            if (short or not call.boundary) and all(_squeezed(t) in shown for t in texts)
            else cosines(query, texts)
        )

    return similarity


def _bears(hits: Sequence[Hit], least: float) -> bool:
    return any(hit.relevance >= least for hit in hits)


def _leading(call: Call, hits: list[Hit], limit: int) -> list[Hit]:
    leading = []
    for hit in hits:
        if (limit := limit - tokens_of([hit], limit + 1, call.count)) < 0:
            break
        leading.append(hit)
    return leading


def _squeezed(text: str) -> str:
    return " ".join(text.split())


def _unseen(call: Call, hits: list[Hit]) -> list[Hit]:
    if not hits:
        return []
    shown = _squeezed(call.shown())
    whole = {part.item.entry.key for part in call.parts if part.item and not part.item.shrunk} - set(call.ledger.views)

    def seen(hit: Hit) -> bool:
        if hit.correction:  # "allergic to nuts" is not shown by "not allergic to nuts"
            return False
        return bool(hit.entry and hit.entry.key in whole) or defuse(_squeezed(hit.text)) in shown

    return [hit for hit in hits if not seen(hit)]
