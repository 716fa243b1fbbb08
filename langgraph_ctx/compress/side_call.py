"""A model call of our own, for a summary or for scores. It is never streamed to the user, and cannot hang a run."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.constants import TAG_NOSTREAM

from langgraph_ctx.support.timeouts import within
from langgraph_ctx.window.messages import text_of

SIDE_CALL = "langgraph_ctx:side_call"


def ask(model: Any, messages: Sequence[BaseMessage], timeout: float) -> str:
    """The reply's text. Raises if there is none in time."""
    reply = within(timeout, lambda: model.invoke(list(messages), {"tags": [TAG_NOSTREAM, SIDE_CALL]}))
    stopped = reply.response_metadata.get("stop_reason") or reply.response_metadata.get("finish_reason")
    if stopped in ("refusal", "content_filter") or getattr(reply, "tool_calls", None) or not text_of(reply).strip():
        raise ValueError("the model refused, called a tool or returned nothing")
    return text_of(reply).strip()


def input_room(model: Any, max_tokens: int) -> int:
    window = (getattr(model, "profile", None) or {}).get("max_input_tokens")
    return min(max_tokens, window * 3 // 4) if window else max_tokens
