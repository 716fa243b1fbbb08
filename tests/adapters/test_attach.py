import asyncio
import operator
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from langgraph_ctx import ContextEngineer, ContextError
from langgraph_ctx.testing import ScriptedModel
from tests.support import assert_valid, breaks, filler, look, names, shape, size, steps, text

CONFIG = {"configurable": {"thread_id": "t"}}
pytestmark = pytest.mark.filterwarnings("ignore::langgraph_ctx.ContextWarning")


@dataclass(frozen=True)
class AsDataclass:
    messages: Annotated[list[AnyMessage], add_messages] = field(default_factory=list)


class AsPydantic(BaseModel):
    messages: Annotated[list[AnyMessage], add_messages]


class Appending(TypedDict):
    messages: Annotated[list, operator.add]


class Replacing(TypedDict):
    messages: list


@pytest.fixture
def engineer(tmp_path):
    return ContextEngineer(1200, storage=tmp_path)


@pytest.fixture
def model():
    return ScriptedModel([], default="Noted.")


def chat(graph, turns=12):
    for turn in range(turns):
        graph.invoke({"messages": [HumanMessage(filler(turn))]}, CONFIG)


def single(engineer, node, schema=MessagesState, **options):
    builder = StateGraph(schema).add_node("agent", node, **options).add_edge(START, "agent")
    return engineer.attach(builder, "agent").compile(checkpointer=InMemorySaver())


def said(engineer, graph):
    return [m.content for m in engineer.transcript(graph, CONFIG)]


def dialogue(turns=12, replies=("Noted.",)):
    return [line for turn in range(turns) for line in (filler(turn), *replies)]


@pytest.mark.parametrize("schema", [MessagesState, AsDataclass, AsPydantic, Appending])
@pytest.mark.parametrize("wrap", [dict, lambda **update: Command(update=update, goto=END)])
def test_any_kind_of_state_and_result(engineer, model, schema, wrap):
    def agent(state):
        assert isinstance(state, dict if schema in (MessagesState, Appending) else schema)
        return wrap(messages=[model.invoke(state["messages"] if isinstance(state, dict) else state.messages)])

    graph = single(engineer, agent, schema)
    chat(graph)
    assert said(engineer, graph) == dialogue() and max(map(size, model.requests)) <= 1200


def test_a_node_that_returns_its_input_writes_nothing_of_ours(engineer, model):
    graph = single(engineer, lambda state: {"messages": [*state["messages"], model.invoke(state["messages"])]})
    chat(graph)
    graph.invoke({"messages": [HumanMessage("What holds item_1_3?")]}, CONFIG)
    assert "<ctx_retrieved>" in text(model.requests[-1])
    assert said(engineer, graph) == [*dialogue(), "What holds item_1_3?", "Noted."]


def test_a_channel_with_no_reducer_keeps_every_message(engineer, model):
    graph = single(
        engineer, lambda state: {"messages": [*state["messages"], model.invoke(state["messages"])]}, Replacing
    )
    messages = []
    for turn in range(12):
        messages = graph.invoke({"messages": [*messages, HumanMessage(filler(turn))]}, CONFIG)["messages"]
    assert [m.content for m in messages] == dialogue() and max(map(size, model.requests)) <= 1200


@pytest.mark.parametrize("declared", [False, True])
def test_a_nodes_own_prompt_and_tools_count_from_the_first_call(engineer, declared):
    prompt = filler("policy", 45 if declared else 18)
    model = ScriptedModel([*steps(8), "Done."])
    bound = model.bind_tools([look])
    builder = StateGraph(MessagesState).add_node("tools", ToolNode([look]))
    builder.add_node("agent", lambda state: {"messages": [bound.invoke([SystemMessage(prompt), *state["messages"]])]})
    builder.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    options = {"system": prompt, "tools": [look]} if declared else {}
    graph = engineer.attach(builder, "agent", **options).compile(checkpointer=InMemorySaver())
    graph.invoke({"messages": [m for n in range(6) for m in (HumanMessage(filler(n)), AIMessage("Ok."))][:-1]}, CONFIG)
    for request, record in zip(model.requests, engineer.records("t"), strict=True):
        assert_valid(request)
        assert size(request) <= record.tokens <= 1200
        assert names(request) == ["look"] and "ctx_recall" not in text(request)
        assert shape(engineer.rebuild(record)) == shape(request)


def test_the_builder_is_left_as_it_was_and_the_stages_are_drawn(engineer, model):
    tools = ToolNode([look])
    builder = StateGraph(MessagesState).add_node("agent", lambda state: {}).add_node("tools", tools)
    attached = engineer.attach(builder.add_edge(START, "agent"), "agent")
    assert "ctx" not in builder.channels and list(tools.tools_by_name) == ["look"]
    drawn = set(attached.compile().get_graph(xray=True).nodes)
    assert {f"agent:{stage}" for stage in ("select", "order", "budget", "compact", "retrieve")} <= drawn


def test_parallel_nodes_that_cut_at_different_points_lose_no_reply(engineer):
    models = {name: ScriptedModel([], default=f"From {name}.") for name in "ab"}
    prompts = {"a": "Be brief.", "b": filler("policy", 25)}
    builder = StateGraph(MessagesState)
    for name, bound in ((name, engineer.bind(model)) for name, model in models.items()):
        lead = SystemMessage(prompts[name])
        builder.add_node(name, lambda s, bound=bound, lead=lead: {"messages": [bound.invoke([lead, *s["messages"]])]})
        builder.add_edge(START, name)
    graph = engineer.attach(builder, "a", "b").compile(checkpointer=InMemorySaver())
    turns = [filler(turn, 200 if turn % 7 == 3 else 2 + turn % 9) for turn in range(30)]
    for turn in turns:
        graph.invoke({"messages": [HumanMessage(turn)]}, CONFIG)
    assert said(engineer, graph) == [line for turn in turns for line in (turn, "From a.", "From b.")]
    assert max(size(request) for model in models.values() for request in model.requests) <= 1200
    assert len(graph.get_state(CONFIG).values["messages"]) < 30


def test_send_branches_get_their_payload_and_write_no_compaction(engineer, model):
    def worker(state):
        return {"messages": [AIMessage(f"{state['topic']}: {model.invoke(state['messages']).content}")]}

    def fan_out(state):
        history = [HumanMessage(filler(n), id=f"p{n}") for n in range(12)]
        return [Send("worker", {"topic": topic, "messages": history}) for topic in "xy"]

    builder = StateGraph(MessagesState).add_node("worker", worker).add_conditional_edges(START, fan_out)
    graph = engineer.attach(builder, "worker").compile(checkpointer=InMemorySaver())
    result = graph.invoke({"messages": [HumanMessage("Go.")]}, CONFIG)
    assert [m.content for m in result["messages"]] == ["Go.", "x: Noted.", "y: Noted."]
    assert max(map(size, model.requests)) <= 1200


def test_inside_a_subgraph_the_parents_channel_is_not_touched(engineer, model):
    inner = StateGraph(MessagesState).add_node("agent", lambda s: {"messages": [model.invoke(s["messages"])]})
    child = engineer.attach(inner.add_edge(START, "agent"), "agent").compile()
    graph = StateGraph(MessagesState).add_node("child", child).add_edge(START, "child").compile(InMemorySaver())
    chat(graph)
    assert [m.content for m in graph.get_state(CONFIG).values["messages"]] == dialogue()
    assert max(map(size, model.requests)) <= 1200


def test_a_wrapped_subgraph_still_shows_its_state_and_resumes(engineer, model):
    def agent(state):
        if "Approve" in state["messages"][-1].content:
            interrupt("sure?")
        return {"messages": [model.invoke(state["messages"])]}

    graph = single(engineer, StateGraph(MessagesState).add_node(agent).add_edge(START, "agent").compile())
    chat(graph)
    graph.invoke({"messages": [HumanMessage("Approve this.")]}, CONFIG)
    assert graph.get_state(CONFIG, subgraphs=True).tasks[0].state.next == ("agent",)
    graph.invoke(Command(resume=True), CONFIG)
    assert said(engineer, graph) == [*dialogue(), "Approve this.", "Noted."]


def test_a_retried_node_is_sent_the_same_request_and_recorded_once(engineer):
    model = ScriptedModel([reply for _ in range(12) for reply in (ConnectionError("reset"), "Noted.")])
    policy = RetryPolicy(initial_interval=0, jitter=False)
    graph = single(engineer, lambda s: {"messages": [model.invoke(s["messages"])]}, retry_policy=policy)
    chat(graph)
    assert said(engineer, graph) == dialogue()
    assert all(at % 2 == 0 for at in breaks(list(model.requests)))
    assert [(record.call, record.error) for record in engineer.records("t")] == [(n + 1, None) for n in range(12)]


def test_a_bound_model_streams_in_an_async_node(engineer, model):
    async def agent(state):
        chunks = [chunk async for chunk in engineer.bind(model).astream(state["messages"])]
        return {"messages": [AIMessage("".join(chunk.content for chunk in chunks))]}

    async def main():
        for turn in range(12):
            await graph.ainvoke({"messages": [HumanMessage(filler(turn))]}, CONFIG)

    graph = single(engineer, agent)
    asyncio.run(main())
    assert said(engineer, graph) == dialogue() and max(map(size, model.requests)) <= 1200


def test_mistakes_name_their_fix(engineer):
    builder = StateGraph(MessagesState).add_node("agent", lambda state: {}).add_edge(START, "agent")
    for target, nodes, message in [
        (builder, ["agnet"], "no node 'agnet'. It has 'agent'"),
        (builder, [], "Name the nodes"),
        (builder.compile(), ["agent"], "before it is compiled"),
        (engineer.attach(builder, "agent"), ["agent"], "attached already"),
    ]:
        with pytest.raises(ContextError, match=message):
            engineer.attach(target, *nodes)
