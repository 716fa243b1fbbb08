"""What an app's own nodes, tools and strategies can ask of an engineer, and count on."""

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

from langgraph_ctx import Compaction, ContextEngineer, ContextError, ContextWarning, Retrieval, Rule
from langgraph_ctx.strategies import Structured
from langgraph_ctx.testing import tool_call
from tests.support import WAYS, WORDS_ALONE, App, filler, shape, steps, tokens


def in_a_node(action, store=None, context=None):
    """What `action` returns when a running node calls it with its config."""
    results = []

    def node(state: MessagesState, config: RunnableConfig):
        results.append(action(config))

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(store=store)
    graph.invoke({"messages": ["Good morning."]}, {"configurable": {"thread_id": "t"}}, context=context)
    return results[0]


def test_messages_key_is_the_one_that_was_set():
    assert ContextEngineer(1500).messages_key == "messages"
    assert ContextEngineer(1500, messages_key="chat").messages_key == "chat"


@pytest.mark.parametrize("words", ["", filler(0), "服务器在凌晨三点重启。"], ids=["empty", "rows", "chinese"])
def test_count_gives_the_tokens_of_a_text(words):
    assert ContextEngineer(1500).count(words) == tokens(words)


@pytest.fixture
def with_runbooks(tmp_path):
    (tmp_path / "cache.md").write_text("To flush the cache, drain the pool and restart the cache service.")
    (tmp_path / "payroll.md").write_text("Salaries are paid on the last working day of the month.")
    return ContextEngineer(1500, retrieval=Retrieval(embeddings=False, documents=tmp_path))


def test_documents_gives_the_passages_that_bear_on_a_query_with_their_source(with_runbooks):
    [found] = with_runbooks.documents("How do I flush the cache?")
    assert "drain the pool" in found.page_content
    assert found.metadata == {"source": "cache.md"}


def test_documents_gives_nothing_for_an_unrelated_query(with_runbooks):
    assert with_runbooks.documents("Which penguins nest in Patagonia?") == []


def test_documents_gives_nothing_where_there_are_none():
    assert ContextEngineer(1500, retrieval=WORDS_ALONE).documents("How do I flush the cache?") == []


def test_thread_outside_a_run_says_where_to_call_it():
    with pytest.raises(ContextError, match="Call it from a node or a tool"):
        ContextEngineer(1500).thread()


def test_a_threads_store_is_the_graphs_own():
    engineer, store = ContextEngineer(1500), InMemoryStore()
    assert in_a_node(lambda config: engineer.thread(config).store, store) is store


def test_a_threads_store_is_the_named_one_before_the_graphs_own():
    named = InMemoryStore()
    engineer = ContextEngineer(1500, storage=named)
    assert in_a_node(lambda config: engineer.thread(config).store, InMemoryStore()) is named


def test_thread_finds_the_running_nodes_config_by_itself():
    engineer, store = ContextEngineer(1500), InMemoryStore()
    assert in_a_node(lambda _: engineer.thread().store, store) is store


@pytest.mark.parametrize(
    ("role", "name", "withheld"), [("guest", "refund", True), ("guest", "look", False), ("admin", "refund", False)]
)
def test_a_thread_withholds_what_the_rules_in_force_do(role, name, withheld):
    rule = Rule(name="guests", text="No refunds.", when={"role": "guest"}, withhold=["refund"])
    engineer = ContextEngineer(1500, rules=[rule])
    assert in_a_node(lambda config: engineer.thread(config).withholds(name), context={"role": role}) is withheld


@pytest.mark.parametrize("way", WAYS)
def test_the_model_can_recall_what_a_tool_kept(way):
    @tool
    def delegate(config: RunnableConfig) -> str:
        """Hand the work to a colleague."""
        [handle] = app.engineer.thread(config).keep([HumanMessage("The colleague counted 4,812 rows.")])
        return handle

    def open_the_handle(request):
        return tool_call("ctx_recall", handle=request.messages[-1].text)

    app = App(InMemoryStore(), [tool_call("delegate"), open_the_handle], way, tools=[delegate])
    app.say("Audit the ledger.")
    assert "counted 4,812 rows" in app.requests[-1].messages[-1].text


def test_keep_gives_no_handles_without_a_store():
    engineer = ContextEngineer(1500)
    assert in_a_node(lambda config: engineer.thread(config).keep([HumanMessage("A draft.")])) is None


def test_keep_gives_no_handles_for_what_could_not_be_stored():
    engineer = ContextEngineer(1500, storage=InMemoryStore(), redact=lambda text: text.decode())
    with pytest.warns(ContextWarning, match="Nothing is stored"):
        handles = in_a_node(lambda config: engineer.thread(config).keep([HumanMessage("A draft.")]))
    assert handles is None


@pytest.mark.parametrize("way", WAYS)
def test_evicted_results_of_an_apps_tool_are_found_though_its_name_starts_like_ours(way):
    @tool
    def ctx_lookup(what: str) -> str:
        """Look something up."""
        return filler(what)

    lookups = [tool_call("ctx_lookup", what=str(what)) for what in ("marzipan", *range(12))]
    app = App(InMemoryStore(), [*lookups, tool_call("ctx_recall", query="marzipan")], way, tools=[ctx_lookup])
    app.say("Audit the ledger.")
    assert filler("marzipan") not in [message.text for message in app.channel()]
    assert "holds item_marzipan_0" in app.requests[-1].messages[-1].text


def test_an_empty_subclass_of_the_default_strategy_gives_the_same_requests():
    class Unchanged(Structured):
        pass

    replies = steps(16)
    default = App(InMemoryStore(), replies)
    subclassed = App(InMemoryStore(), replies, compaction=Compaction(strategies={"history": Unchanged()}))
    for app in (default, subclassed):
        app.say("Audit the ledger.")
    assert any(record.boundary for record in default.records())
    assert list(map(shape, subclassed.requests)) == list(map(shape, default.requests))
