"""Names the private LangGraph API that we rely on, so that an upgrade which moves it fails here first."""

import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Send

from langgraph_ctx.support import private_api
from tests.support import look


class State(TypedDict):
    messages: Annotated[list, add_messages]
    log: Annotated[list, operator.add]


def test_config_keys_read_send_checkpointer_runtime_and_push():
    seen, saver = [], InMemorySaver()

    def node(state, config):
        private_api.write(config, "log", ["written"])
        editable = {key: private_api.edits_by_id(private_api.channels(config)[key]) for key in ("messages", "log")}
        assert editable == {"messages": True, "log": False}
        assert private_api.checkpointer(config) is saver and private_api.runtime(config).store is None
        seen.append((private_api.is_sent(config), private_api.read(config, ["log", "absent"])))

    builder = StateGraph(State).add_node("a", private_api.node(node, node, "a")).add_node("b", node)
    builder.add_edge(START, "a").add_conditional_edges("a", lambda state: Send("b", {}))
    builder.compile(saver).invoke({"log": ["given"]}, {"configurable": {"thread_id": "t"}})
    assert seen == [(False, {"log": ["given"]}), (True, {"log": ["given", "written"]})]


def test_tool_node_tables_add_schema_and_find_subgraph_pregel():
    assert list(private_api.with_tools(ToolNode([]), [look]).tools_by_name) == ["look"]
    builder = StateGraph(State).add_node("a", lambda state: {}).add_edge(START, "a")
    private_api.add_channels(builder, TypedDict("More", {"more": int}))
    graph = builder.compile()
    assert "more" in graph.channels and private_api.subgraph_of(graph) is graph
