"""A set of texts that changes little between searches, ranked by words and vectors together."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from langgraph_ctx.memory.recall import relevance
from langgraph_ctx.memory.word_index import WordIndex
from langgraph_ctx.window.words import keywords

SHORT = 24  # words: a text of up to this many also counts by how much of it the query has


@dataclass(frozen=True)
class Fit:
    score: float  # for ranking
    relevance: float  # 0 to 1, comparable between searches


class Shelf:
    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._next = 0
        self._index = WordIndex()
        self._lock = threading.Lock()

    def rank(self, query: str, texts: Sequence[str], cosines: Sequence[float] | None, least: float) -> dict[int, Fit]:
        """By place in `texts`: those with at least this relevance."""
        with self._lock:
            self._hold(texts)
            found = self._index.search(query)
            matches = [found.get(self._rows[text]) for text in texts]
        best = max((match.score for match in found.values()), default=1.0)
        fits = {}
        for at, match in enumerate(matches):
            cosine = cosines[at] if cosines else 0.0
            bearing = relevance(match, cosine)
            if match and len(texts[at]) <= 12 * SHORT and (own := len(keywords(texts[at]))) <= SHORT:
                bearing = max(bearing, (match.coverage + min(match.terms / max(own, 1), 1.0)) / 2)
            if bearing >= least:
                by_words = match.score / best * match.coverage**0.5 if match else 0.0
                fits[at] = Fit(by_words + 1.5 * max(cosine - 0.1, 0.0), bearing)
        return fits

    def _hold(self, texts: Iterable[str]) -> None:
        wanted = dict.fromkeys(texts)
        if wanted.keys() != self._rows.keys():
            self._index.remove([self._rows.pop(text) for text in self._rows.keys() - wanted.keys()])
            new = list(enumerate((text for text in wanted if text not in self._rows), self._next))
            self._index.add(new)
            self._rows.update((text, row) for row, text in new)
            self._next += len(new)
