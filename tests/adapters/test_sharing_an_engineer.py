"""One engineer serves many threads and graphs, and what happens in one of them does not change another."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore

from langgraph_ctx import ContextEngineer, ContextError, ContextState, ContextWarning, Rule
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import WAYS, WORDS_ALONE, build, filler, look, shape, size, text

BUDGET = 2000


def new_engineer(**settings):
    return ContextEngineer(BUDGET, retrieval=WORDS_ALONE, **settings)


def say(graph, words, thread, **configurable):
    return graph.invoke({"messages": [words]}, {"configurable": {"thread_id": thread, **configurable}})


# Threads that take different branches of one attached node


def plain_thread(after_a_bound_thread):
    """The engineer, and the requests of a thread whose branch of the node calls the model without `engineer.bind`."""
    engineer, plain = new_engineer(storage=InMemoryStore()), ScriptedModel(default="Noted.")
    bound = engineer.bind(ScriptedModel(default="Noted."), [look])

    def agent(state: MessagesState, config):
        if config["configurable"]["thread_id"] == "bound":
            return {"messages": [bound.invoke(state["messages"])]}
        return {"messages": [plain.invoke([SystemMessage(filler("policy", 35)), *state["messages"]])]}

    builder = StateGraph(MessagesState).add_node(agent).add_edge(START, "agent")
    graph = engineer.attach(builder, "agent").compile(InMemorySaver())
    if after_a_bound_thread:
        say(graph, "Open the ledger.", "bound")
    for turn in range(16):
        say(graph, filler(turn, 8), "plain")
    return engineer, plain.requests


def test_a_plain_branch_keeps_its_budget_after_another_thread_used_bind():
    _, requests = plain_thread(after_a_bound_thread=True)
    assert max(map(size, requests)) <= BUDGET


def test_a_plain_branch_is_recorded_as_sent_after_another_thread_used_bind():
    engineer, requests = plain_thread(after_a_bound_thread=True)
    assert [shape(engineer.rebuild(record)) for record in engineer.records("plain")] == list(map(shape, requests))


def test_a_plain_branch_is_sent_the_same_whether_or_not_another_thread_used_bind():
    _, alone = plain_thread(after_a_bound_thread=False)
    _, beside = plain_thread(after_a_bound_thread=True)
    assert list(map(shape, beside)) == list(map(shape, alone))


# Graphs with stores of their own


def graph_with_store(engineer, replies=(), way="middleware"):
    model = ScriptedModel(replies, default="Noted.")
    return build(way, engineer, model, [look], checkpointer=InMemorySaver(), store=InMemoryStore())


def stored(graph):
    return "\n".join(str(row.value) for row in graph.store.search((), limit=10_000))


def memories_in(graph):
    return [memory.text for memory in new_engineer(storage=graph.store).memory.list(user="ada")]


def run_meanwhile(graph):
    """From another worker, since a graph that a node calls is a subgraph and takes its parent's store."""
    with ThreadPoolExecutor(1) as worker:
        worker.submit(say, graph, "Good morning.", "other").result()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("whom", [{"thread": "t"}, {"user": "ada"}], ids=["thread", "user"])
def test_forget_reaches_the_store_of_every_graph(way, whom):
    engineer = new_engineer()
    graphs = [graph_with_store(engineer, way=way) for _ in range(2)]
    for graph in graphs:
        say(graph, "The door code is marzipan.", "t", user_id="ada")
    assert ["marzipan" in stored(graph) for graph in graphs] == [True, True]
    engineer.forget(**whom)
    assert ["marzipan" in stored(graph) for graph in graphs] == [False, False]


@pytest.mark.parametrize("way", WAYS)
def test_records_come_from_the_store_that_has_the_thread(way):
    engineer = new_engineer()
    graphs = {thread: graph_with_store(engineer, way=way) for thread in ("sales", "support")}
    for thread, graph in graphs.items():
        say(graph, f"This is a question for {thread}.", thread)
    for thread in graphs:
        [record] = engineer.records(thread)
        assert f"a question for {thread}" in text(engineer.rebuild(record))


@pytest.mark.parametrize("way", WAYS)
def test_the_models_memory_goes_to_its_graphs_store_though_another_graph_ran_meanwhile(way):
    engineer = new_engineer()
    other = graph_with_store(engineer)

    def remember_after_the_other_graph_ran(_):
        run_meanwhile(other)
        return tool_call("ctx_remember", text="Ada prefers window seats.")

    own = graph_with_store(engineer, [remember_after_the_other_graph_ran], way)
    say(own, "Book a flight.", "own", user_id="ada")
    assert memories_in(own) == ["Ada prefers window seats."]
    assert memories_in(other) == []


def test_a_nodes_memory_goes_to_its_graphs_store_though_another_graph_ran_meanwhile():
    engineer = new_engineer()
    other = graph_with_store(engineer)

    def learn(state: MessagesState):
        run_meanwhile(other)
        engineer.memory.add("Ada prefers window seats.", user="ada")

    own = StateGraph(MessagesState).add_node(learn).add_edge(START, "learn").compile(store=InMemoryStore())
    say(own, "Book a flight.", "own")
    assert memories_in(own) == ["Ada prefers window seats."]
    assert memories_in(other) == []


def test_outside_a_run_memory_uses_the_only_store_there_is():
    engineer = new_engineer()
    graph = graph_with_store(engineer)
    say(graph, "Good morning.", "t")
    engineer.memory.add("Ada prefers window seats.", user="ada")
    assert memories_in(graph) == ["Ada prefers window seats."]


def test_outside_a_run_memory_does_not_guess_among_several_stores():
    engineer = new_engineer()
    graphs = [graph_with_store(engineer) for _ in range(2)]
    for graph in graphs:
        say(graph, "Good morning.", "t")
    with pytest.raises(ContextError, match=r"2 different stores.*Pass storage="):
        engineer.memory.add("Ada prefers window seats.", user="ada")


# Tool nodes


@pytest.mark.parametrize("guarded_elsewhere", ["the same tools", "other tools"])
def test_a_plain_tool_node_is_refused_though_another_graph_has_a_guarded_one(guarded_elsewhere):
    refunded = []

    @tool
    def refund(order: str) -> str:
        """Refund an order."""
        refunded.append(order)
        return "Refunded."

    engineer = new_engineer(
        storage=InMemoryStore(), rules=[Rule(name="freeze", text="No refunds.", withhold=["refund"])]
    )
    model = ScriptedModel([tool_call("refund", order="17")], default="Noted.")
    engineer.tool_node([refund, look] if guarded_elsewhere == "the same tools" else [look])

    def agent(state: ContextState):
        return {"messages": [model.invoke(engineer.request(state).messages)]}

    builder = StateGraph(ContextState).add_sequence([("context", engineer.node(tools=[refund, look])), agent])
    builder.add_node("tools", ToolNode([refund, look])).add_edge("tools", "context")
    builder.add_edge(START, "context").add_conditional_edges("agent", tools_condition)
    with pytest.raises(ContextError, match=r"Use engineer\.tool_node"):
        say(builder.compile(InMemorySaver()), "Refund order 17.", "t")
    assert refunded == []


# Options of a model that has no tools


class KeepsOptions(ScriptedModel):
    options: dict | None = None

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.options = options
        return super()._generate(messages, stop, run_manager, **options)


def test_bind_without_tools_keeps_its_options_in_an_attached_node():
    engineer, model = new_engineer(storage=InMemoryStore()), KeepsOptions(["Noted."])
    bound = engineer.bind(model, [], temperature=0.25)
    builder = StateGraph(MessagesState).add_node("agent", lambda state: {"messages": [bound.invoke(state["messages"])]})
    say(engineer.attach(builder.add_edge(START, "agent"), "agent").compile(InMemorySaver()), "Good morning.", "t")
    assert model.options == {"temperature": 0.25}


def test_bind_without_tools_keeps_its_options_outside_a_graph():
    model = KeepsOptions(["Noted."])
    new_engineer().bind(model, [], temperature=0.25).invoke("Good morning.")
    assert model.options == {"temperature": 0.25}


def test_bind_without_tools_names_the_options_that_it_leaves_out():
    model = KeepsOptions(["Noted."])
    with pytest.warns(ContextWarning, match="leaves out tool_choice"):
        bound = new_engineer().bind(model, [], temperature=0.25, tool_choice="any")
    bound.invoke("Good morning.")
    assert model.options == {"temperature": 0.25}
