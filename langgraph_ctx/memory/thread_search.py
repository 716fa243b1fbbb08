"""Ranks a branch's past against a query, by words and, where there is an embedder, by vectors."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from langgraph_ctx.memory.talk_pages import Place
from langgraph_ctx.memory.thread_index import update_index
from langgraph_ctx.messages.content import readable
from langgraph_ctx.messages.entries import Entry
from langgraph_ctx.search.languages import terms
from langgraph_ctx.search.passages import Passage, Passages, speaker, split
from langgraph_ctx.search.questions import ends_with_question_mark
from langgraph_ctx.search.ranking import Blend, Similarity, relevance
from langgraph_ctx.search.word_index import Match, WordIndex
from langgraph_ctx.storage.history import History
from langgraph_ctx.storage.volumes import VolumeRows
from langgraph_ctx.support.text import printable

# What a turn's score gives to itself and to those around it: an answer often follows the turn that has the words.
LENT = {-4: 0.1, -3: 0.1, -2: 0.25, -1: 0.25, 0: 1.0, 1: 0.45, 2: 0.25, 3: 0.1, 4: 0.1}
VECTOR_WEIGHT = 0.8
QUESTION = 0.3  # of its score, for a turn that only asks
BEST_BY_WORDS = 0.9  # its least score: a lone exact match must not be lost among runs of vague ones
CLOSE_IN_MEANING = 0.35  # a cosine
MAX_HITS = 200
LISTED_REPLY, LISTED_STEP = 0.5, 0.001  # the score of a reply in a list, and what each place further down costs
_SENTENCE_END = re.compile(r"[.!]\s|[。！\n].")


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
    correction: bool = False  # of a memory that the window shows
    time: float | None = None  # when it was said
    elsewhere: Place | None = None  # in another of the user's threads
    by_meaning: bool = False  # it is close to the query, whatever its words


def best_first(hits: Iterable[Hit]) -> list[Hit]:
    return sorted(hits, key=lambda hit: -hit.score)


def search_thread(
    history: History,
    volumes: VolumeRows,
    passages: Passages,
    query: str,
    similarity: Similarity | None = None,
    bulk: bool = True,
) -> list[Hit]:
    """Best first. Only this branch's messages can be hits, whatever else the index holds. `bulk` is tool traffic."""
    entries = history.by_key()
    with passages.lock:
        update_index(passages, history, volumes, entries)
        rows = {
            row: passage for row, passage in passages.rows.items() if passage.key in entries and (bulk or passage.prose)
        }
        matches = {row: match for row, match in passages.search(query, bulk).items() if row in rows}
    turns = sorted(
        (row for row, passage in rows.items() if passage.prose), key=lambda row: entries[rows[row].key].position
    )
    # The request itself is the best match of all, and says nothing new.
    asked = {row for row in turns if rows[row].speaker == "user" and rows[row].text in query}
    turns = [row for row in turns if row not in asked]
    matches = {row: match for row, match in matches.items() if row not in asked}
    found = similarity(query, [rows[row].text for row in turns]) if similarity and turns else None
    cosines = dict(zip(turns, found, strict=True)) if found is not None else {}
    questions = {row for row in turns if only_asks(rows[row].text)}
    scores = _scores(turns, {row: match.score for row, match in matches.items()}, cosines, questions)
    hits = []
    for row in sorted(scores, key=lambda row: (-scores[row], -row))[:MAX_HITS]:
        cosine = cosines.get(row, 0.0)
        hit = _hit(rows[row], entries[rows[row].key], row, scores[row], relevance(matches.get(row), cosine))
        hits.append(replace(hit, by_meaning=True) if cosine >= CLOSE_IN_MEANING else hit)
    return hits


def list_thread(
    history: History, volumes: VolumeRows, passages: Passages, chosen: Callable[[Entry], bool]
) -> list[Hit]:
    """The talk in the chosen messages: first the user's, and the newest first."""
    entries = history.by_key()
    with passages.lock:
        update_index(passages, history, volumes, entries)
        rows = [(row, passage) for row, passage in passages.rows.items() if passage.prose and passage.key in entries]
    hits = [_hit(passage, entries[passage.key], row, 1.0, 1.0) for row, passage in rows if chosen(entries[passage.key])]
    return as_listed(sorted(hits, key=lambda hit: -hit.entry.position if hit.entry else 0))


def as_listed(hits: Sequence[Hit]) -> list[Hit]:
    """Scores that keep turns in this order, but put the user's before the replies."""
    ordered = sorted(hits, key=lambda hit: not hit.source.startswith("user"))[:MAX_HITS]
    return [
        replace(hit, score=(1.0 if hit.source.startswith("user") else LISTED_REPLY) - at * LISTED_STEP, relevance=1.0)
        for at, hit in enumerate(ordered)
    ]


def only_asks(text: str) -> bool:
    """One short question and nothing else. It reads most like a new question, but the answer is in the next turn."""
    return len(text) < 200 and ends_with_question_mark(text) and not _SENTENCE_END.search(text)


def _scores(
    turns: Sequence[int], by_words: dict[int, float], cosines: dict[int, float], questions: set[int]
) -> dict[int, float]:
    """From 0 to 1. Talk gains by meaning and by its neighbours, which reorders it but does not bury tool output."""
    telling = {row: score for row, score in by_words.items() if row not in questions} or by_words
    best = max(telling.values(), default=1.0)
    scores = {row: min(score / best, 1.0) for row, score in by_words.items()}
    if cosines:
        typical = statistics.median_low(cosines.values()) if len(cosines) > 3 else 0.0
        top = max([0.4, *(cosine for row, cosine in cosines.items() if row not in questions)])
        if top > typical:
            blend = Blend(VECTOR_WEIGHT, floor=typical, span=top - typical)
            closer = {row: cosine for row, cosine in cosines.items() if cosine > typical}
            scores |= {row: blend.score(scores.get(row, 0.0), cosine) for row, cosine in closer.items()}

    if talk := _with_neighbours(turns, scores):
        for row in questions & talk.keys():
            talk[row] *= QUESTION
        strongest = max(scores.get(row, 0.0) for row in turns)
        scale = min(strongest, 1.0) / max(*talk.values(), strongest)
        scores |= {row: score * scale for row, score in talk.items()}
    if telling.keys() - questions:
        exact = max(telling, key=lambda row: (telling[row], row))
        scores[exact] = max(scores[exact], BEST_BY_WORDS)
    return scores


def _with_neighbours(turns: Sequence[int], scores: dict[int, float]) -> dict[int, float]:
    """Scores add up as squares, so that one strong match counts for more than several faint ones around a turn."""
    squares: defaultdict[int, float] = defaultdict(float)
    for at, row in enumerate(turns):
        if row not in scores:
            continue
        for distance, weight in LENT.items():
            if 0 <= at + distance < len(turns):
                squares[turns[at + distance]] += weight * scores[row] ** 2
    return {row: math.sqrt(total) for row, total in squares.items()}


def _hit(passage: Passage, entry: Entry, place: int, score: float, bearing: float) -> Hit:
    return Hit(passage.text, passage.speaker, passage.text, score, bearing, entry, place)


def search_whole(history: History, entries: Sequence[Entry], query: str) -> list[Hit]:
    """Reads these messages from end to end: for one handle, and for what the index holds only in part."""
    phrase = query.strip().lower()
    sought = [term.letters for term in terms(query)] or [phrase]
    found = sorted(_containing(history, entries, sought), key=lambda row: -row[0])[: 10 * MAX_HITS]
    index = WordIndex()
    index.add(enumerate(passage.text for _, _, passage, _ in found))
    matches = index.search(query)
    best = max((match.score for match in matches.values()), default=1.0)
    hits = []
    for row, (share, entry, passage, place) in enumerate(found):
        match = matches.get(row, Match())
        score = (match.score / best + share + (phrase in passage.text.lower())) / 2
        hits.append(_hit(passage, entry, place, score, max(share, match.coverage)))
    return best_first(hits)[:MAX_HITS]


def _containing(
    history: History, entries: Sequence[Entry], sought: list[str]
) -> Iterator[tuple[float, Entry, Passage, int]]:
    """Each passage that has any of the terms, with its share of them. A rare term counts for more."""
    found, read = [], 0
    for entry, message in history.load(entries):
        for place, piece in enumerate(() if history.is_ours(message) else split(printable(readable(message)))):
            lowered, read = piece.lower(), read + 1
            if present := [term for term in sought if term in lowered]:
                found.append((present, entry, Passage(entry.key, speaker(message), piece, False), place))
    holders = Counter(term for present, *_ in found for term in present)
    weights = {term: math.log(1 + read / max(holders[term], 1)) for term in sought}
    for present, entry, passage, place in found:
        yield sum(weights[term] for term in present) / sum(weights.values()), entry, passage, place
