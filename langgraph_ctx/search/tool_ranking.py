"""Ranks tools against a request, by words and, where there is an embedder, by vectors."""

import re
from collections.abc import Sequence

from langgraph_ctx.messages.content import strings
from langgraph_ctx.messages.schemas import Tool, tools_hash
from langgraph_ctx.search.ranking import Blend, Similarity
from langgraph_ctx.search.word_index import WordIndex
from langgraph_ctx.search.words import keywords, words
from langgraph_ctx.support.cache import Recent
from langgraph_ctx.support.text import printable, single_spaced

VECTOR_WEIGHT = 1.5
CLAUSE_WEIGHT = 0.8  # a request of several parts needs a tool for each
FAMILY_WEIGHT = 0.5  # tools listed together come from one toolkit or server, and are used together
FAMILY_REACH = 6
MAX_CLAUSES = 8
_CLAUSES = re.compile(r"[.?!;,\n]\s|[。？！；，]|\b(?:and|then)\b")
_INDEXES: Recent[str, WordIndex] = Recent(16)


def rank_tools(tools: Sequence[Tool], query: str, similarity: Similarity | None) -> list[float]:
    """A score for each tool; the best has about 1."""
    index = _INDEXES.get(tools_hash(tools), lambda: _index(tools))
    gists = [_gist(tool) for tool in tools]

    def scored(text: str) -> list[float]:
        matches = index.search(text)
        best = max((match.score for match in matches.values()), default=1.0)
        scores = [matches[at].score / best if at in matches else 0.0 for at in range(len(tools))]
        if similarity and (cosines := similarity(text, gists)) is not None:
            typical, top = sorted(cosines)[len(cosines) // 2], max(*cosines, 0.4)
            blend = Blend(VECTOR_WEIGHT, floor=typical, span=max(top - typical, 0.01))
            scores = [blend.score(score, cosine) for score, cosine in zip(scores, cosines, strict=True)]
        return scores

    scores = scored(query) if keywords(query) else [0.0] * len(tools)
    clauses = [clause for clause in _CLAUSES.split(query) if keywords(clause)]
    if len(clauses) > 1:
        parts = [scored(clause) for clause in clauses[:MAX_CLAUSES]]
        scores = [whole + CLAUSE_WEIGHT * max(each) for whole, *each in zip(scores, *parts, strict=True)]
    top = max(scores, default=0.0) or 1.0
    scores = [score / top for score in scores]
    return [score + FAMILY_WEIGHT * _family(scores, at) for at, score in enumerate(scores)]


def _family(scores: list[float], at: int) -> float:
    around = scores[max(at - FAMILY_REACH, 0) : at + FAMILY_REACH + 1]
    return sum(sorted(around)[-3:]) / 3


def _gist(tool: Tool) -> str:
    description = tool.schema.get("function", {}).get("description", "")
    return printable(f"{' '.join(words(tool.name))}: {single_spaced(description)[:200]}")


def _index(tools: Sequence[Tool]) -> WordIndex:
    def text(tool: Tool) -> str:
        function = tool.schema.get("function", {})
        properties = function.get("parameters", {}).get("properties") or {}
        details = " ".join([*properties, *strings(properties)])
        return printable(f"{tool.name} {tool.name} {function.get('description', '')[:600]} {details[:600]}")

    index = WordIndex()
    index.add((at, text(tool)) for at, tool in enumerate(tools))
    return index
