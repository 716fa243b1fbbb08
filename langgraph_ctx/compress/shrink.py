"""Shrink an oversized text in the way that suits what it is."""

from dataclasses import dataclass
from typing import Literal

from langgraph_ctx.compress.fitting import Count
from langgraph_ctx.compress.text import excerpt


@dataclass(frozen=True)
class Shrunk:
    text: str
    kind: Literal["log", "json", "text"]


def shrink(text: str, limit: int, count: Count, query: str = "") -> Shrunk:
    """At most `limit` tokens that stand for `text`, favouring what bears on `query`."""
    return Shrunk(excerpt(text, limit, count, query), "text")
