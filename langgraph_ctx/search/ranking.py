"""The one formula that ranks by words and vectors together, and the measure of whether a match is relevant at all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from langgraph_ctx.search.word_index import Match

# Cosine similarity of a query to each text, or None where there are no vectors.
Similarity = Callable[[str, Sequence[str]], Sequence[float] | None]

CHANCE_COSINE = 0.15  # unrelated texts have about this much in common
PLAIN_COSINE_SPAN = 0.6  # and this much more makes a text plainly relevant


@dataclass(frozen=True)
class Blend:
    """Adds up to `weight` to a score by words, as a cosine rises from `floor` to `floor + span`."""

    weight: float
    floor: float
    span: float = 1.0

    def score(self, by_words: float, cosine: float) -> float:
        by_meaning = max(cosine - self.floor, 0.0) / self.span
        return by_words + self.weight * min(by_meaning, 1.0)


def relevance(match: Match | None, cosine: float = 0.0) -> float:
    """From 0 to 1, comparable between searches: much of the query's rare wording, or a close meaning."""
    by_words = match.coverage if match else 0.0
    return max(by_words, min((cosine - CHANCE_COSINE) / PLAIN_COSINE_SPAN, 1.0))
