"""Work that fills a window of any size several times, and the checks that every app must pass."""

import re
from itertools import count, pairwise

import pytest
from langchain_core.tools import StructuredTool

from langgraph_ctx import ContextEngineer
from tests.support import WORDS_ALONE, assert_valid, extends, filler, size, slow_after_first, text

CONFIG = {"configurable": {"thread_id": "t"}, "recursion_limit": 10_000}
RESULTS_IN_A_WINDOW = 10
TOKENS_IN_A_LINE = 19

at_both_budgets = pytest.mark.parametrize("budget", slow_after_first([12_000, 128_000]))


def engineer_for(tmp_path, budget=12_000, **settings):
    return ContextEngineer(budget, storage=tmp_path / "context", retrieval=WORDS_ALONE, **settings)


def search_tool(budget=12_000):
    """Each result opens with a number that no other has."""
    serial = count()

    def search(topic: str = "") -> str:
        number = next(serial)
        return f"RESULT {number} {topic}\n{filler(number, budget // RESULTS_IN_A_WINDOW // TOKENS_IN_A_LINE)}"

    return StructuredTool.from_function(search, description="Search.")


def check(engineer, *models, boundaries=3):
    """Every request is valid, within budget and recorded as it was sent."""
    requests, records = [request for model in models for request in model.requests], engineer.records("t")
    for request in requests:
        assert size(request) <= engineer.max_tokens
        assert_valid(request)
    assert sorted(text(engineer.rebuild(record)) for record in records) == sorted(map(text, requests))
    assert sum(bool(record.boundary) for record in records) >= boundaries


def cached_share(*models):
    """Of all tokens sent, those in a request that the same model's next one extends."""
    pairs = [pair for model in models for pair in pairwise(model.requests)]
    sent = sum(size(request) for model in models for request in model.requests)
    return sum(size(before) for before, after in pairs if extends(before, after)) / sent


def shown_results(request):
    """The handles of the results that a digest quotes or lists, each with its topic."""
    listed = [(handle, topic) for topic, handle in re.findall(r"search\((\w+)\) (m\d+)", text(request))]
    return [*re.findall(r"^(m\d+) search\((\w+)\)", text(request), re.MULTILINE), *listed]
