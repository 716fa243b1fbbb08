"""Times `engineer.memory.search` over 100,000 memories of 1,000 users, and over a tenth of that.

    python evals/memory_search.py

The texts and vectors are made up, so the embedder's own time is not included. Each timed search is a user's first in
a new engineer: their memories come from SQLite and their vectors from Chroma, and their word index is built.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings

from langgraph_ctx import ContextEngineer, Retrieval
from langgraph_ctx.memory.memories import id_of
from langgraph_ctx.memory.memory import Memory
from langgraph_ctx.memory.rows import Rows, owner_of
from langgraph_ctx.storage.folder import FolderStore

PER_USER, WORDS, DIMENSIONS = 100, 12, 384
VOCABULARY = [f"word{n}" for n in range(5_000)]


class MadeUp(Embeddings):
    """The sum of a random vector for each word, so that texts that share words are close."""

    def __init__(self) -> None:
        self.table = np.random.default_rng(0).standard_normal((8_192, DIMENSIONS), dtype=np.float32)
        self.embedded = 0

    def embed_documents(self, texts):
        self.embedded += len(texts)
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return self.table[[zlib.crc32(word.encode()) % len(self.table) for word in text.split()]].sum(axis=0)


def texts_of(user: int) -> list[str]:
    chance = random.Random(user)
    return [" ".join(chance.sample(VOCABULARY, WORDS)) for _ in range(PER_USER)]


def engineer_on(folder: Path, embeddings: Embeddings) -> ContextEngineer:
    return ContextEngineer(max_tokens=4_000, storage=folder, retrieval=Retrieval(embeddings=embeddings))


def fill(folder: Path, users: int) -> ContextEngineer:
    """Writes the rows a user at a time, which is quicker than `add`, and has `reindex` make their vectors."""
    store, rows, now = FolderStore(folder), Rows(), time.time()
    for user in range(users):
        made = [Memory(id=id_of(t), text=t, source="app", time=now, user=f"u{user}") for t in texts_of(user)]
        rows.write(store, owner_of(f"u{user}", None), made, [], now)
    engineer = engineer_on(folder, MadeUp())
    assert engineer.memory.reindex() == users * PER_USER
    return engineer


def measure(folder: Path, users: int, searches: int) -> dict[str, float]:
    chance, embeddings = random.Random(1), MadeUp()
    first, again, found = [], [], 0
    for _ in range(searches // 50):
        memory = engineer_on(folder, embeddings).memory
        opener, *others = chance.sample(range(users), 51)
        memory.search("word1", user=f"u{opener}")  # connects, which a process does once
        embedded = embeddings.embedded
        for user in others:
            for times in (first, again):
                wanted = chance.choice(texts_of(user))
                query = " ".join(chance.sample(wanted.split(), 5))
                start = time.perf_counter()
                hits = memory.search(query, user=f"u{user}")
                times.append((time.perf_counter() - start) * 1_000)
                assert all(hit.user == f"u{user}" for hit in hits)
                found += bool(hits) and hits[0].text == wanted
        assert embeddings.embedded == embedded, "the vectors should come from Chroma"
    return {
        "memories": users * PER_USER,
        "users": users,
        "p50_ms": round(statistics.median(first), 1),
        "p95_ms": round(statistics.quantiles(first, n=20)[-1], 1),
        "cached_p95_ms": round(statistics.quantiles(again, n=20)[-1], 1),
        "right_first_hit": round(found / (len(first) + len(again)), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--users", type=int, default=1_000, help="of the larger store; at least 510")
    parser.add_argument("--searches", type=int, default=500, help="at least 50")
    options = parser.parse_args()
    if options.users < 510 or options.searches < 50:
        parser.error("give at least 510 users and 50 searches")
    results = []
    for users in (options.users // 10, options.users):
        print(f"Storing {users * PER_USER:,} memories", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            owner = fill(Path(folder), users)  # it keeps Chroma open while the others come and go
            results.append(measure(Path(folder), users, options.searches))
            del owner
        print(json.dumps(results[-1]))
    print(json.dumps({"p95_ratio": round(results[1]["p95_ms"] / results[0]["p95_ms"], 2)}))


if __name__ == "__main__":
    main()
