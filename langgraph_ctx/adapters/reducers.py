"""Finds out whether a channel's reducer can remove messages, by trying it on an empty copy."""

from typing import Any

from langchain_core.messages import HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel

from langgraph_ctx.errors import log
from langgraph_ctx.support import private_api
from langgraph_ctx.support.cache import Recent

_EDITABLE: Recent[Any, bool] = Recent(64)  # by the kind of channel and its reducer


def can_edit(config: RunnableConfig, key: str) -> bool:
    channel = private_api.channels(config).get(key)
    if channel is None:
        return False
    return _EDITABLE.get((type(channel), private_api.reducer_of(channel)), lambda: _edits_by_id(channel))


def _edits_by_id(channel: BaseChannel[Any, Any, Any]) -> bool:
    """Whether the channel's reducer replaces and removes messages by id, as `add_messages` does."""
    try:
        probe = private_api.empty_copy(channel)
        probe.update([[HumanMessage("a", id="1"), HumanMessage("b", id="2"), HumanMessage("c", id="3")]])
        probe.update([[HumanMessage("d", id="1"), RemoveMessage(id="2")]])
        return [(message.id, message.content) for message in probe.get()] == [("1", "d"), ("3", "c")]
    except private_api.MovedError:
        raise
    except Exception:  # the reducer is the app's own
        log.warning("The message channel's reducer failed on an edit, so the channel stays whole.", exc_info=True)
        return False
