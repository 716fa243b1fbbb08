"""The graph state that the pipeline needs, and its reducers."""

import functools
import uuid
from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from langchain_core.messages import AnyMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import add_messages

from langgraph_ctx.support.text import printable
from langgraph_ctx.window.formats import boundary_update, merge_context
from langgraph_ctx.window.ledger import BoundaryRequest
from langgraph_ctx.window.notes import merge_notes

MAX_FOCUS = 1_000  # characters
REDUCERS = {"ctx": merge_context, "ctx_notes": merge_notes}


def boundary_request(focus: str, by: str) -> dict[str, Any]:
    """An update for the `ctx` key, which the next call answers with a boundary."""
    return boundary_update(BoundaryRequest(uuid.uuid4().hex[:12], printable(focus[:MAX_FOCUS]), by))


class OurChannels(TypedDict):
    ctx: NotRequired[Annotated[dict[str, Any], merge_context]]
    ctx_notes: NotRequired[Annotated[dict[str, Any], merge_notes]]


class ContextState(OurChannels):
    """Inherit from this when wiring nodes by hand. `attach` and the middleware add these keys themselves."""

    messages: Annotated[list[AnyMessage], add_messages]


def _fold_messages(messages: Any, writes: Sequence[Any]) -> Any:
    return functools.reduce(add_messages, writes, messages or [])


class DeltaMessagesState(TypedDict):
    """`MessagesState` on LangGraph's delta channel, which is in beta: a checkpoint stores only what changed."""

    messages: Annotated[list[AnyMessage], DeltaChannel(_fold_messages, snapshot_frequency=50)]
