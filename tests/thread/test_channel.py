"""The message channel holds only the app's own messages."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langgraph_ctx import ContextEngineer
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import WAYS, WORDS_ALONE, App, filler, look, steps

pytestmark = pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")

CONFIG = {"configurable": {"thread_id": "t"}, "recursion_limit": 1_000}


def streamed_messages(graph, given):
    for event in graph.stream(given, CONFIG, stream_mode="updates"):
        for update in event.values():
            assert not isinstance(update, list)
            yield from (update or {}).get("messages", [])


@pytest.mark.parametrize("way", WAYS)
def test_a_boundary_only_removes(tmp_path, way):
    app = App(tmp_path, [*steps(14), tool_call("look", what="large " * 400), *steps(4)], way)
    streamed = list(streamed_messages(app.graph, {"messages": ["Audit the ledger."]}))
    transcript = app.transcript()
    assert [one for one in streamed if one.type != "remove"] == transcript[1:]
    assert all(one in transcript for one in app.channel()) and len(app.channel()) < len(transcript) / 2


def test_a_filter_on_replies_before_ours_changes_neither_boundaries_nor_the_stream(tmp_path):
    def boundaries(*before):
        engineer = ContextEngineer(1500, storage=tmp_path / str(len(before)), retrieval=WORDS_ALONE)
        middleware = [*before, engineer.middleware()]
        agent = create_agent(
            ScriptedModel([*steps(20), "Done."]), [look], middleware=middleware, checkpointer=InMemorySaver()
        )
        assert any(one.type == "remove" for one in list(streamed_messages(agent, {"messages": ["Audit the ledger."]})))
        return [bool(record.boundary) for record in engineer.records("t")]

    assert boundaries(PIIMiddleware("email", apply_to_output=True)) == boundaries()


@pytest.mark.parametrize("nested", [False, True])
def test_a_node_that_we_do_not_manage_asks_for_the_digest_and_the_transcript(tmp_path, nested):
    engineer, model, seen = (
        ContextEngineer(1500, storage=tmp_path, retrieval=WORDS_ALONE),
        ScriptedModel(default="Noted."),
        [],
    )

    async def report(state):
        thread = engineer.thread()
        seen.append((len(state["messages"]), await thread.adigest(), await thread.atranscript()))

    node = StateGraph(MessagesState).add_node(report).add_edge(START, "report").compile() if nested else report
    nodes = [("agent", lambda state: {"messages": [model.invoke(state["messages"])]}), ("after", node)]
    builder = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "agent")
    graph = engineer.attach(builder, "agent").compile(InMemorySaver())
    for turn in range(10):
        asyncio.run(graph.ainvoke({"messages": [filler(turn)]}, CONFIG))
    in_state, digest, transcript = seen[-1]
    assert seen[0][1] == "" and digest in [one.text for one in model.requests[-1].messages]
    assert in_state < 10 and transcript == engineer.transcript(graph, CONFIG) and len(transcript) == 20


def test_a_node_that_removes_a_message_streams_only_the_removal(tmp_path):
    engineer, model = ContextEngineer(1500, storage=tmp_path, retrieval=WORDS_ALONE), ScriptedModel(default="Noted.")
    nodes = [
        ("agent", lambda state: {"messages": [model.invoke(state["messages"])]}),
        ("moderator", lambda state: engineer.remove("1", "8") if state["messages"][-2].id == "8" else {}),
    ]
    builder = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "agent")
    graph = engineer.attach(builder, "agent").compile(InMemorySaver())
    for turn in range(9):
        streamed = list(streamed_messages(graph, {"messages": [HumanMessage(filler(turn), id=str(turn))]}))
    assert [one.type for one in streamed[-3:]] == ["ai", "remove", "remove"]
    assert len(engineer.transcript(graph, CONFIG)) == 16
