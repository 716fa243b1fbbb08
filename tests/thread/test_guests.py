"""Agents in subgraphs, and `engineer.bind` on its own, whose state hangs from its replies."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from langgraph_ctx import ContextEngineer, ContextWarning
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import WORDS_ALONE, filler, look, steps, text

pytestmark = pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")

CONFIG = {"configurable": {"thread_id": "t"}, "recursion_limit": 1_000}


def test_two_chats_through_bind_that_open_alike_share_nothing(tmp_path):
    def reply(request):
        is_anns_first = "Ann" in request.messages[0].text and len(request.messages) == 2
        return tool_call("ctx_note", key="debt", text="4,200 euros") if is_anns_first else steps(1)[0]

    engineer, model = ContextEngineer(2000, storage=tmp_path, retrieval=WORDS_ALONE), ScriptedModel(reply)
    tools = {one.name: one for one in (look, *engineer.tools)}
    bound = engineer.bind(model, list(tools.values()))
    chats = [[("system", f"You serve {name}."), ("user", "Review the file.")] for name in ("Bob", "Ann")]
    for _ in range(12):
        for messages in chats:
            messages.append(bound.invoke(messages, CONFIG))
            messages += [tools[call["name"]].invoke(call, CONFIG) for call in messages[-1].tool_calls]
    assert "<ctx_notes>\ndebt: 4,200" in text(model.requests[-1])
    assert not any("4,200" in text(request) for request in model.requests[::2])


def test_a_history_that_is_rebuilt_each_turn_keeps_its_cache_and_is_stored_once(tmp_path):
    def run(folder, rebuilds):
        said, records = [], []
        for turn in range(20):
            engineer = ContextEngineer(2500, storage=folder, retrieval=WORDS_ALONE, on_record=records.append)
            said.append(HumanMessage(f"turn {turn}; {filler(turn)}"))
            given = [type(one)(one.text) for one in said] if rebuilds else said
            said.append(engineer.bind(ScriptedModel(["Noted."])).invoke(given, CONFIG))
        originals = {part.original or part.key for record in records for part in record.parts if part.handle}
        return [record.cache_break for record in records], len(originals)

    assert run(tmp_path / "rebuilt", True) == run(tmp_path / "kept", False)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_stream_that_fails_midway_is_recorded_as_a_failure(tmp_path, mode):
    class Breaking(ScriptedModel):
        def _stream(self, *args, **kwargs):
            yield next(super()._stream(*args, **kwargs))
            raise ConnectionError("the line dropped")

    engineer = ContextEngineer(1500, storage=tmp_path, retrieval=WORDS_ALONE)
    bound = engineer.bind(Breaking(["Half an answer."]))

    async def read():
        return [chunk async for chunk in bound.astream("Hello.", CONFIG)]

    with pytest.raises(ConnectionError):
        list(bound.stream("Hello.", CONFIG)) if mode == "sync" else asyncio.run(read())
    assert [record.error for record in engineer.records("t")] == ["ConnectionError: the line dropped"]


def test_a_chat_that_sends_only_its_last_messages_shares_nothing_with_one_in_the_same_words(tmp_path):
    engineer = ContextEngineer(1500, storage=tmp_path, retrieval=WORDS_ALONE)
    model = ScriptedModel([tool_call("ctx_note", key="pin", text="marmalade")], default="Noted.")
    bound, note = engineer.bind(model, engineer.tools), next(one for one in engineer.tools if one.name == "ctx_note")
    said = [HumanMessage("Remember my PIN.")]
    said.append(bound.invoke(said))
    said.append(note.invoke(said[-1].tool_calls[0]))
    for words in ("Thanks.", "Yes.", "Bye."):
        said += [bound.invoke(said[-3:]), HumanMessage(words)]

    other = [HumanMessage("Thanks."), AIMessage("Noted."), HumanMessage("Yes."), AIMessage("Noted.")]
    for turn in range(8):
        other.append(HumanMessage(filler(turn)))
        other.append(bound.invoke(other))
    assert "<ctx_digest>" in text(model.requests[-1]) and "marmalade" not in text(model.requests[-1])


def parent_and_subgraph(tmp_path, **options):
    """The parent's own node answers ten turns. Then `ask` reaches the subgraph, and gives what its model was sent."""
    engineer, model = ContextEngineer(1500, storage=tmp_path, retrieval=WORDS_ALONE), ScriptedModel(default="Noted.")
    builder = StateGraph(MessagesState).add_node("own", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("inner", create_agent(model, middleware=[engineer.middleware()], **options))
    builder.add_conditional_edges(START, lambda state: "inner" if "?" in state["messages"][-1].text else "own")
    graph = engineer.attach(builder, "own").compile(InMemorySaver())

    def ask(words="What is my dog called?"):
        graph.invoke({"messages": [words]}, CONFIG)
        return text(model.requests[-1])

    for words in ("Hi.", HumanMessage("My dog is Zorblax.", id="dog"), "My cat is Quimby.", *map(filler, range(7))):
        ask(words)
    return engineer, graph, ask


def test_a_subgraph_with_its_own_checkpoints_does_not_undo_an_edit(tmp_path):
    with pytest.warns(ContextWarning, match="checkpointer=True"):
        engineer, graph, ask = parent_and_subgraph(tmp_path, checkpointer=True)
    ask()
    graph.update_state(CONFIG, {"messages": [HumanMessage("My dog is Rex.", id="dog")]})
    ask("Go on.")
    assert "Zorblax" not in ask() + str(engineer.transcript(graph, CONFIG))


@pytest.mark.parametrize("asked_before", [False, True])
@pytest.mark.parametrize("how", ["remove", "remove with one in the state", "replace the list"])
def test_a_subgraph_is_not_sent_what_the_app_removed_from_its_compacted_parent(tmp_path, how, asked_before):
    engineer, graph, ask = parent_and_subgraph(tmp_path)
    assert not asked_before or "Zorblax" in ask()
    rest = [one for one in engineer.transcript(graph, CONFIG) if one.id != "dog"]
    updates = {
        "remove": engineer.remove("dog"),
        "remove with one in the state": engineer.remove("dog", rest[17].id),
        "replace the list": {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *rest]},
    }
    graph.update_state(CONFIG, updates[how])
    assert "Zorblax" not in ask() + ask() and "Quimby" in ask("What is my cat called?")
