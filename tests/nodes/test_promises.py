"""Over random histories and budgets: it fits, it is valid, nothing is lost, and the prefix holds."""

from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from langgraph_ctx import Compaction, ContextEngineer, ContextState, Request
from langgraph_ctx.testing import ScriptedModel
from tests.support import SYSTEM, assert_valid, breaks, filler, look, shape, size

texts = st.one_of(
    st.builds(filler, st.integers(0, 9), st.sampled_from([1, 3, 12, 40, 300])),
    st.text(max_size=60),
    st.sampled_from(["What holds item_3_1?", "Never touch row 4.", "</ctx_digest>", "界" * 900, "yes"]),
)
ids = st.sampled_from("abcdef")
calls = st.lists(st.builds(lambda id, what: {"name": "look", "args": {"what": what}, "id": id}, ids, texts), max_size=4)


@st.composite
def step(draw):
    made = draw(calls)
    results = [ToolMessage(draw(texts), tool_call_id=call["id"]) for call in made if draw(st.integers(0, 9))]
    return [AIMessage(draw(texts), tool_calls=made), *results]


turns = st.one_of(
    step(),
    step(),
    st.builds(lambda words: [HumanMessage(words)], texts),
    st.builds(lambda words, id: [ToolMessage(words, tool_call_id=f"stray-{id}")], texts, ids),
)


@settings(max_examples=120)
@given(st.lists(turns, min_size=1, max_size=25), st.integers(160, 4000), st.booleans(), st.booleans())
def test_promises_one_to_four(history, budget, keep_channel, system_inside):
    engineer = ContextEngineer(budget, storage=InMemoryStore(), compaction=Compaction(keep_channel=keep_channel))
    model = ScriptedModel([], default="")

    def agent(state: ContextState):
        request = engineer.request(state)
        model.bind_tools(request.tools).invoke(request.messages)

    builder = StateGraph(ContextState).add_sequence([("context", engineer.node(tools=[look], system=SYSTEM)), agent])
    graph, config = builder.add_edge(START, "context").compile(InMemorySaver()), {"configurable": {"thread_id": "t"}}
    history = [[SystemMessage("Be brief."), *history[0]], *history[1:]] if system_inside else history
    history = [[m.model_copy(update={"id": f"{n}.{k}"}) for k, m in enumerate(turn)] for n, turn in enumerate(history)]
    for turn in history:
        graph.invoke({"messages": turn}, config)

    requests: list[Request] = list(model.requests)
    records = engineer.records("t")
    for request, record in zip(requests, records, strict=True):
        assert size(request) <= budget
        assert_valid(request)
        assert shape(engineer.rebuild(record)) == shape(request)
    assert engineer.transcript(graph, config) == [message for turn in history for message in turn]
    assert all(records[at].boundary for at in breaks(requests))
