"""Search by words: BM25 on SQLite's FTS5, in memory. It is derived from the store and rebuilt at will."""

import math
import sqlite3
import threading
from collections.abc import Container, Iterable
from dataclasses import dataclass

from langgraph_ctx.search.words import keywords, words

MAX_TERMS = 48


@dataclass
class Match:
    score: float = 0.0
    coverage: float = 0.0  # the share of the query's words that were found, weighted by their rarity
    terms: int = 0


class WordIndex:
    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self._db.execute("CREATE VIRTUAL TABLE words USING fts5(body, tokenize='porter unicode61')")
        self._lock = threading.Lock()
        self._size = 0

    def __del__(self) -> None:
        self._db.close()

    def add(self, rows: Iterable[tuple[int, str]]) -> None:
        prepared = [(row, " ".join(words(text))) for row, text in rows]
        self._change("INSERT INTO words (rowid, body) VALUES (?, ?)", prepared, 1)

    def remove(self, rows: Iterable[int]) -> None:
        self._change("DELETE FROM words WHERE rowid = ?", [(row,) for row in rows], -1)

    def _change(self, statement: str, values: Iterable[tuple[object, ...]], sign: int) -> None:
        with self._lock, self._db:
            self._db.execute("BEGIN")
            self._size += sign * self._db.executemany(statement, values).rowcount

    def search(self, query: str, among: Container[int] | None = None) -> dict[int, Match]:
        terms = keywords(query)
        if len(terms) > MAX_TERMS:  # a long request states its point at one end or the other
            terms = terms[: MAX_TERMS // 2] + terms[-MAX_TERMS // 2 :]
        matches: dict[int, Match] = {}
        total = 0.0
        for term in terms:
            with self._lock:
                size = self._size
                rows = self._db.execute("SELECT rowid, rank FROM words(?)", (f'"{term}"',)).fetchall()
            odds = (size - len(rows) + 0.5) / (len(rows) + 0.5)
            # FTS5 gives no weight to a word in half the rows, which in a small index is any word. Swap its weight out.
            theirs, rarity = (math.log(odds) if odds > 1 else 1e-6), math.log(1 + odds)
            total += rarity if rows else math.log(2 + size)
            for row, rank in rows:
                if among is None or row in among:
                    match = matches.get(row) or matches.setdefault(row, Match())
                    match.score += -rank / theirs * rarity
                    match.coverage += rarity
                    match.terms += 1
        for match in matches.values():
            match.coverage /= total
        return matches
