"""The graph state that the pipeline needs, and its reducers."""

import functools
import uuid
from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from langchain_core.messages import AnyMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import add_messages

from langgraph_ctx.support.stored import check_format
from langgraph_ctx.support.text import printable
from langgraph_ctx.window.ledger import STATE_FORMAT, merge_ledgers
from langgraph_ctx.window.notes import merge_notes


def merge_context(left: dict[str, Any] | None, right: dict[str, Any] | None) -> dict[str, Any]:
    """Joins the updates of LLM nodes, which may run in parallel: one ledger a channel, one window a node."""
    left, right = left or {}, right or {}
    check_format(left.get("format"), STATE_FORMAT, "This thread's state")
    ledgers = dict(left.get("ledgers", {}))
    for scope, ledger in right.get("ledgers", {}).items():
        ledgers[scope] = merge_ledgers(ledgers[scope], ledger) if scope in ledgers else ledger
    windows = dict(left.get("windows", {}))
    for node, window in right.get("windows", {}).items():
        # A node that returns its whole input hands back windows that are out of date.
        windows[node] = max(window, windows.get(node, {}), key=lambda w: w.get("calls", 0))
    removed = (
        {"removed": sorted({*left["removed"], *right["removed"]})} if "removed" in left and "removed" in right else {}
    )
    return {"format": STATE_FORMAT, **left, **right, **removed, "ledgers": ledgers, "windows": windows}


def boundary_request(focus: str, by: str) -> dict[str, Any]:
    """An update for the `ctx` key, which the next call answers with a boundary."""
    return {"boundary": {"id": uuid.uuid4().hex[:12], "focus": printable(focus[:1_000]), "by": by}}


class ContextState(TypedDict):
    """Inherit from this when wiring nodes by hand. `attach` and the middleware add these keys themselves."""

    messages: Annotated[list[AnyMessage], add_messages]
    ctx: NotRequired[Annotated[dict[str, Any], merge_context]]
    ctx_notes: NotRequired[Annotated[dict[str, Any], merge_notes]]


def _fold_messages(messages: Any, writes: Sequence[Any]) -> Any:
    return functools.reduce(add_messages, writes, messages or [])


class DeltaMessagesState(TypedDict):
    """`MessagesState` on LangGraph's delta channel, which is in beta: a checkpoint stores only what changed."""

    messages: Annotated[list[AnyMessage], DeltaChannel(_fold_messages, snapshot_frequency=50)]
