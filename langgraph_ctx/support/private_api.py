"""Every use of LangGraph's private API. tests/adapters/test_internals.py names each one."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import HumanMessage, RemoveMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_READ,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_SEND,
    PUSH,
)
from langgraph._internal._runnable import RunnableCallable
from langgraph._internal._typing import MISSING
from langgraph.channels import BaseChannel
from langgraph.graph import StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode
from langgraph.pregel._utils import find_subgraph_pregel


def _conf(config: RunnableConfig) -> dict[str, Any]:
    return config.get("configurable", {})


def checkpointer(config: RunnableConfig) -> Any:
    return _conf(config).get(CONFIG_KEY_CHECKPOINTER)


def runtime(config: RunnableConfig) -> Any:
    return _conf(config).get(CONFIG_KEY_RUNTIME)


def is_sent(config: RunnableConfig) -> bool:
    """Whether the node was reached by `Send`, with a payload in place of the graph's state."""
    return bool(tuple(config.get("metadata", {}).get("langgraph_path", ()))[:1] == (PUSH,))


def channels(config: RunnableConfig) -> dict[str, BaseChannel[Any, Any, Any]]:
    reader = _conf(config).get(CONFIG_KEY_READ)
    return reader.args[1] if reader else {}


def read(config: RunnableConfig, keys: Sequence[str]) -> dict[str, Any]:
    """State keys, whether or not the node's input schema has them."""
    present = [key for key in keys if key in channels(config)]
    return dict(_conf(config)[CONFIG_KEY_READ](present, False)) if present else {}


def write(config: RunnableConfig, key: str, value: Any) -> None:
    """Adds to the running node's updates, from a tool whose own result must stay plain text."""
    _conf(config)[CONFIG_KEY_SEND]([(key, value)])


def join_writes(config: RunnableConfig, key: str, ours: list[Any]) -> None:
    """Folds `ours` into the node's own write to `key`, ahead of it.

    A node that writes a key twice shows in the `updates` stream as a list, which breaks the usual
    `update["messages"][-1]`. The state comes out the same with or without this.
    """
    send = _conf(config)[CONFIG_KEY_SEND]

    def joined(writes: Sequence[tuple[str, Any]]) -> None:
        theirs = [value for name, value in writes if name == key and value is not ours]
        if len(theirs) == 1 and isinstance(theirs[0], list) and any(value is ours for _, value in writes):
            resets = any(isinstance(m, RemoveMessage) and m.id == REMOVE_ALL_MESSAGES for m in theirs[0])
            if not resets:
                writes = [(n, ours + v if n == key else v) for n, v in writes if v is not ours]
        send(writes)

    _conf(config)[CONFIG_KEY_SEND] = joined


def edits_by_id(channel: BaseChannel[Any, Any, Any]) -> bool:
    """Whether the channel's reducer replaces and removes messages by id, as `add_messages` does."""
    try:
        probe = channel.from_checkpoint(MISSING)
        probe.update([[HumanMessage("a", id="1"), HumanMessage("b", id="2"), HumanMessage("c", id="3")]])
        probe.update([[HumanMessage("d", id="1"), HumanMessage("", id="2"), RemoveMessage(id="2")]])
        return [(m.id, m.content) for m in probe.get()] == [("1", "d"), ("3", "c")]
    except Exception:
        return False


def node(func: Callable[..., Any], afunc: Callable[..., Any], name: str) -> Runnable[Any, Any]:
    """A node that adds no span of its own to traces."""
    return RunnableCallable(func, afunc, name=name, trace=False, recurse=False)


def subgraph_of(runnable: Any) -> Any:
    return find_subgraph_pregel(runnable)


def add_channels(builder: StateGraph[Any, Any, Any, Any], schema: type) -> None:
    builder._add_schema(schema)


def with_tools(tool_node: ToolNode, tools: Sequence[Any]) -> ToolNode:
    """A copy with more tools, and with the same error handling, wrappers and subclass."""
    extra = ToolNode(tools)
    wider = copy.copy(tool_node)
    wider._tools_by_name = {**tool_node._tools_by_name, **extra._tools_by_name}
    wider._injected_args = {**tool_node._injected_args, **extra._injected_args}
    wider.func, wider.afunc = wider._func, wider._afunc
    return wider


def wrap_tools(tool_node: ToolNode, wrap: Callable[..., Any], awrap: Callable[..., Any]) -> None:
    """Adds a wrapper inside the node's own, so that it sees each call as it is finally made."""

    def inside(outer: Any, inner: Callable[..., Any]) -> Any:
        return inner if outer is None else lambda request, run: outer(request, lambda final: inner(final, run))

    own, aown = tool_node._wrap_tool_call, tool_node._awrap_tool_call
    tool_node._wrap_tool_call = inside(own, wrap)
    if aown or not own:  # with only a sync wrapper, the node uses that in async runs too
        tool_node._awrap_tool_call = inside(aown, awrap)
