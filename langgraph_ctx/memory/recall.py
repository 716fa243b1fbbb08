"""Ranks a branch's past against a query, by words and, where there is an embedder, by vectors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from langgraph_ctx.memory.history import History, ThreadCache
from langgraph_ctx.memory.passages import Passage, is_ours, speaker, split
from langgraph_ctx.memory.word_index import Match, WordIndex
from langgraph_ctx.window.ledger import Entry
from langgraph_ctx.window.messages import printable, readable
from langgraph_ctx.window.words import keywords

# Cosine similarity of a query to each text, or None where there are no vectors.
Similarity = Callable[[str, Sequence[str]], Sequence[float] | None]

NEIGHBOURS = {1: 0.4, 2: 0.2}  # an answer often stands beside the turn that has the question's words
VECTOR_WEIGHT = 0.9
MAX_HITS = 200


@dataclass(frozen=True)
class Hit:
    """Something that could be shown to the model: a passage of the thread, a memory or a document."""

    id: str
    source: str  # "user", "memory, 2026-03-01", "runbook.md > Restart"
    text: str
    score: float  # for ranking; the best hit of a search has about 1
    relevance: float  # 0 to 1, comparable between searches: whether it bears on the query at all
    entry: Entry | None = None
    place: int = 0
    prose: bool = True
    correction: bool = False  # of a memory that the window shows


def relevance(match: Match | None, cosine: float = 0.0) -> float:
    """Much of the query's rare wording, or a close meaning. Unrelated texts have cosines of up to about 0.25."""
    return max(match.coverage if match else 0.0, min((cosine - 0.15) / 0.6, 1.0))


def search_thread(
    history: History, cache: ThreadCache, query: str, similarity: Similarity | None = None, bulk: bool = True
) -> list[Hit]:
    """Best first. Only this branch's messages can be hits, whatever else the index holds. `bulk` is tool traffic."""
    entries = {entry.key: entry for entry in history.entries()}
    with cache.lock:
        passages = cache.passages
        passages.add(history.load([entry for key, entry in entries.items() if key not in passages.known]))
        rows = {
            row: passage for row, passage in passages.rows.items() if passage.key in entries and (bulk or passage.prose)
        }
        matches = {row: match for row, match in passages.search(query, bulk).items() if row in rows}
    turns = sorted((row for row, passage in rows.items() if passage.prose), key=lambda row: entries[rows[row].key].seq)
    # The request itself is the best match of all, and says nothing new.
    asked = {row for row in turns if rows[row].speaker == "user" and rows[row].text in query}
    turns = [row for row in turns if row not in asked]
    best = max((match.score for row, match in matches.items() if row not in asked), default=1.0)
    scores = {row: match.score / best for row, match in matches.items() if row not in asked}

    found = similarity(query, [rows[row].text for row in turns]) if similarity and turns else None
    cosines = dict(zip(turns, found, strict=True)) if found is not None else {}
    if cosines:
        ranked = sorted(cosines.values())
        typical, top = ranked[len(ranked) * 3 // 4 - 1] if len(ranked) > 3 else 0.0, max(ranked[-1], 0.4)
        for row, cosine in cosines.items():
            if cosine > typical and top > typical:
                scores[row] = scores.get(row, 0.0) + VECTOR_WEIGHT * (cosine - typical) / (top - typical)

    lent = dict(scores)
    for at, row in enumerate(turns):
        around = (
            w * scores.get(turns[n], 0.0)
            for d, w in NEIGHBOURS.items()
            for n in (at - d, at + d)
            if 0 <= n < len(turns)
        )
        if (bonus := max(around, default=0.0)) > 0:
            lent[row] = lent.get(row, 0.0) + bonus
    top = max(lent.values(), default=1.0)
    return [
        _hit(
            rows[row], entries[rows[row].key], row, lent[row] / top, relevance(matches.get(row), cosines.get(row, 0.0))
        )
        for row in sorted(lent, key=lambda row: (-lent[row], -row))[:MAX_HITS]
    ]


def _hit(passage: Passage, entry: Entry, place: int, score: float, bearing: float) -> Hit:
    return Hit(passage.text, passage.speaker, passage.text, score, bearing, entry, place, passage.prose)


def search_whole(history: History, entries: Sequence[Entry], query: str) -> list[Hit]:
    """Reads these messages from end to end: for one handle, and for what the index holds only in part."""
    terms = keywords(query)
    phrase = query.strip().lower()
    found = sorted(_containing(history, entries, terms or [phrase]), key=lambda row: -row[0])[: 10 * MAX_HITS]
    index = WordIndex()
    index.add(enumerate(passage.text for _, _, passage, _ in found))
    matches = index.search(query)
    best = max((match.score for match in matches.values()), default=1.0)
    hits = []
    for row, (share, entry, passage, place) in enumerate(found):
        score = matches[row].score / best if row in matches else 0.0
        hits.append(_hit(passage, entry, place, (score + share + (phrase in passage.text.lower())) / 2, share))
    return sorted(hits, key=lambda hit: -hit.score)[:MAX_HITS]


def _containing(
    history: History, entries: Sequence[Entry], terms: list[str]
) -> Iterator[tuple[float, Entry, Passage, int]]:
    for entry, message in history.load(entries):
        if not is_ours(message):
            for place, piece in enumerate(split(printable(readable(message)))):
                lowered = piece.lower()
                if present := sum(term in lowered for term in terms):
                    yield present / len(terms), entry, Passage(entry.key, speaker(message), piece, False), place
