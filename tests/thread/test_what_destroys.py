"""`scrub` and `forget` take all that they are asked to, and nothing else."""

import asyncio
import operator
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from langgraph_ctx import Compaction, ContextEngineer, ContextError, ContextWarning, DeltaMessagesState
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import WAYS, WORDS_ALONE, App, chat, filler, slow_after_first, stored_bytes, text

pytestmark = pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")

SECRET = "marmalade-4471"
CONFIG = {"configurable": {"thread_id": "t"}}


class Shown(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


@pytest.fixture
def sqlite_saver(tmp_path):
    with closing(sqlite3.connect(tmp_path / "checkpoints.sqlite", check_same_thread=False)) as connection:
        yield SqliteSaver(connection)


def everything_in(saver):
    return repr(list(saver.list(None)))


def scrubbed_everywhere(app):
    app.say("Help me with my accounts.")
    app.say(f"Always use the passphrase {SECRET}.")
    app.graph.update_state(app.config(), {"ctx_notes": {"keys": SECRET}})
    chat(app, 8)
    history = [state.config for state in app.graph.get_state_history(app.config())]
    before = [[one.text for one in app.engineer.transcript(app.graph, config)] for config in history[::5]]

    app.engineer.scrub(app.graph, app.config(), SECRET)
    assert SECRET not in everything_in(app.saver)
    assert [state.config for state in app.graph.get_state_history(app.config())] == history
    after = [[one.text for one in app.engineer.transcript(app.graph, config)] for config in history[::5]]
    assert after == [[words.replace(SECRET, "[removed]") for words in messages] for messages in before]
    for config in (history[0], history[len(history) // 2]):
        app.graph.invoke({"messages": ["Which passphrase?"]}, config)
        assert "passphrase [removed]" in app.seen and SECRET not in app.seen


@pytest.mark.parametrize("way", slow_after_first(WAYS))
def test_after_a_scrub_no_checkpoint_and_no_file_has_the_secret(tmp_path, sqlite_saver, way):
    scrubbed_everywhere(App(tmp_path / "context", way=way, saver=sqlite_saver))
    assert SECRET.encode() not in stored_bytes(tmp_path)


def test_a_scrub_rewrites_checkpoints_that_postgres_would_not_write_over(tmp_path, postgres):
    from langgraph.checkpoint.postgres import PostgresSaver  # an extra, which .ci/check-install does without

    with PostgresSaver.from_conn_string(postgres) as saver:
        saver.setup()
        scrubbed_everywhere(App(tmp_path, saver=saver, compaction=Compaction(keep_channel=True)))


@pytest.mark.parametrize("schema", [DeltaMessagesState, Shown])
def test_a_scrub_reaches_channels_that_store_only_changes(tmp_path, schema):
    app = App(tmp_path)
    app.graph = create_agent(app.model, middleware=[app.engineer.middleware()], state_schema=schema)
    app.graph.checkpointer = app.saver
    scrubbed_everywhere(app)


@dataclass
class Login:
    password: str


class Account(MessagesState):
    logins: Annotated[list, operator.add]


@tool
def unlock(phrase: str) -> str:
    """Unlock the vault."""
    return f"{interrupt(f'Use {phrase}?')} {phrase}"


def test_a_scrub_reaches_subgraphs_interrupts_and_the_apps_own_state_and_the_run_resumes(tmp_path):
    engineer, saver = ContextEngineer(1500, storage=tmp_path, retrieval=WORDS_ALONE), InMemorySaver()
    model = ScriptedModel([tool_call("unlock", phrase=SECRET), "Open."])
    agent = create_agent(model, [unlock], middleware=[engineer.middleware()])
    graph = StateGraph(Account).add_node("inner", agent).add_edge(START, "inner").compile(saver)
    graph.invoke({"messages": [f"Unlock it with {SECRET}."], "logins": [Login(SECRET)]}, CONFIG)

    engineer.scrub(graph, CONFIG, SECRET)
    assert SECRET not in everything_in(saver) and SECRET.encode() not in stored_bytes(tmp_path)
    assert graph.get_state(CONFIG).interrupts[0].value == "Use [removed]?"
    state = graph.invoke(Command(resume="Yes."), CONFIG)
    assert [one.text for one in state["messages"][-2:]] == ["Yes. [removed]", "Open."]
    assert state["logins"] == [Login("[removed]")]


def test_a_scrub_that_is_cut_off_while_it_writes_loses_nothing_and_can_be_run_again(tmp_path):
    class Failing(InMemorySaver):
        puts_left = None

        def put(self, config, *rest):
            if self.puts_left is not None and config["configurable"]["thread_id"] == "t":
                self.puts_left -= 1
                if self.puts_left < 0:
                    raise ConnectionError
            return super().put(config, *rest)

    app = App(tmp_path, saver=Failing())
    app.say(f"Use {SECRET}.")
    chat(app, 8)
    before, app.saver.puts_left = app.transcript(), 5
    with pytest.raises(ConnectionError):
        app.engineer.scrub(app.graph, app.config(), SECRET)
    app.saver.puts_left = None
    app.engineer.scrub(app.graph, app.config(), SECRET)
    assert app.transcript()[1:] == before[1:] and SECRET not in everything_in(app.saver)
    assert {saved.config["configurable"]["thread_id"] for saved in app.saver.list(None)} == {"t"}


def test_a_scrub_with_an_async_checkpointer(tmp_path):
    async def run():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "checkpoints.sqlite")) as saver:
            app = App(tmp_path / "context", saver=saver)
            for words in (f"Use {SECRET}.", *map(filler, range(8))):
                await app.graph.ainvoke({"messages": [words]}, CONFIG)
            await app.engineer.ascrub(app.graph, CONFIG, SECRET)
            assert SECRET.encode() not in stored_bytes(tmp_path)
            return await app.engineer.atranscript(app.graph, CONFIG)

    transcript = asyncio.run(run())
    assert len(transcript) == 18 and transcript[0].text == "Use [removed]."


@pytest.mark.parametrize("way", WAYS[:3])
def test_of_a_shared_thread_only_the_users_own_turns_are_forgotten(tmp_path, way):
    def reply(request):
        last = request.messages[-1].text
        return tool_call("look", what="quince") if "quince jam" in last else f"About {last[:14]}"

    app = App(tmp_path, reply, way)
    app.say("Bob plans the offsite.", user="bob")
    app.say(["Always bring quince jam."], user="ann")
    chat(app, 8, user="bob")
    before = [one.text for one in app.transcript()]
    assert "quince" in app.seen

    app.engineer.forget(user="ann", graph=app.graph, checkpoints=True)
    assert b"quince" not in stored_bytes(tmp_path) and "quince" not in everything_in(app.saver)
    assert [one.text for one in app.transcript()] == [*before[:2], *["[removed]"] * 4, *before[6:]]
    app.say("Go on.", user="bob")
    app.check()
    assert "quince" not in app.seen


def test_forgetting_a_user_spares_whoever_has_their_old_threads_id(tmp_path):
    app = App(tmp_path)
    app.say("Ann likes quince.", user="ann")
    app.saver.delete_thread("t")
    app.say("Carol likes plums.", user="carol")
    chat(app, 8, user="carol")
    before = app.transcript()
    app.engineer.forget(user="ann", graph=app.graph, checkpoints=True)
    assert app.transcript() == before and b"quince" not in stored_bytes(tmp_path)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_new_chat_under_a_deleted_threads_id_inherits_nothing(tmp_path, nested, durability):
    engineer, saver = ContextEngineer(2000, storage=tmp_path, retrieval=WORDS_ALONE), InMemorySaver()
    script = [tool_call("ctx_note", key="health", text="Clinic on Friday"), tool_call("ctx_remember", text="PIN 7391")]
    model = ScriptedModel(script, default="Noted.")
    graph = create_agent(model, middleware=[engineer.middleware()], checkpointer=None if nested else saver)
    if nested:
        graph = StateGraph(MessagesState).add_node("inner", graph).add_edge(START, "inner").compile(saver)

    def say(words, name):
        graph.invoke({"messages": [HumanMessage(words, id=name)]}, CONFIG, durability=durability)

    say("Hello", "1")
    say("What is the PIN?", "2")
    assert len(engineer.records("t")) == 4 and len(engineer.memory.list(thread="t")) == 1
    saver.delete_thread("t")
    engineer.memory.add("The new chat is about parking.", thread="t")
    say("Hello", "1")
    say("What is the PIN?", "2")
    assert "7391" not in text(model.requests[-1]) and "Clinic" not in text(model.requests[-1])
    assert len(engineer.records("t")) == 2 and [one.source for one in engineer.memory.list(thread="t")] == ["app"]
    engineer.forget(thread="t")
    assert b"7391" not in stored_bytes(tmp_path)


def copy(app, target="copy", user=None):
    app.graph.update_state(app.config(target, user), app.graph.get_state(app.config()).values)


def test_a_copy_that_is_scrubbed_before_its_first_call_does_not_get_the_secret_back(tmp_path):
    app = App(tmp_path)
    for words in ("Help me with my accounts.", f"Always use the passphrase {SECRET}.", *map(filler, range(8))):
        app.say(words, user="ann")
    copy(app, user="ann")
    with pytest.raises(ContextError, match="pass the user_id"):
        app.engineer.scrub(app.graph, app.config("copy"), SECRET)
    app.engineer.scrub(app.graph, app.config("copy", "ann"), SECRET)
    app.say("Which passphrase?", "copy", "ann")
    assert "passphrase [removed]" in app.seen and SECRET not in app.seen + str(app.transcript("copy"))
    assert SECRET in str(app.transcript())


@pytest.mark.parametrize("way", WAYS[:3])
def test_forgetting_a_user_spares_the_message_before_theirs_whose_call_failed(tmp_path, way):
    app = App(tmp_path, [ConnectionError()], way)
    with pytest.raises(ConnectionError):
        app.say("Ann asks.", user="ann")
    app.say(["Bob asks.", "Bob adds."], user="bob")
    app.engineer.forget(user="bob", graph=app.graph, checkpoints=True)
    assert [one.text for one in app.transcript()] == ["Ann asks.", *["[removed]"] * 3]


def test_a_pattern_leaves_the_ids_of_a_pending_call_and_of_the_input(tmp_path):
    call = AIMessage("", tool_calls=[{"name": "unlock", "args": {"phrase": "pin 4111"}, "id": "call_1234"}])
    app = App(tmp_path, [call], tools=[unlock])
    app.say([{"role": "user", "content": "Use pin 4111.", "id": "m-2024"}])
    app.engineer.scrub(app.graph, app.config(), re.compile(r"\d{4}"))
    assert "pin 4111" not in everything_in(app.saver) and "m-[removed]" not in everything_in(app.saver)
    result = app.graph.invoke(Command(resume="Yes."), app.config())["messages"][2]
    assert (result.tool_call_id, result.text) == ("call_1234", "Yes. pin [removed]")


def test_a_thread_with_no_checkpoints_is_scrubbed_in_the_store(tmp_path):
    app = App(tmp_path)
    app.engineer.bind(app.model).invoke(f"Use {SECRET}.", CONFIG)
    app.engineer.scrub(None, CONFIG, SECRET)
    assert SECRET.encode() not in stored_bytes(tmp_path)
    with pytest.warns(ContextWarning, match="only in the store"):
        app.engineer.scrub(app.graph, CONFIG, SECRET)


@pytest.mark.parametrize("has_run", [False, True])
def test_a_forgotten_copy_stays_forgotten_and_its_id_can_take_another(tmp_path, has_run):
    app = App(tmp_path)
    chat(app, 8)
    copy(app)
    chat(app, has_run, thread="copy")
    app.engineer.forget(thread="copy")
    assert len(app.transcript("copy")) == len(app.channel("copy"))
    app.saver.delete_thread("copy")
    copy(app)
    app.say("Go on.", "copy")
    assert app.transcript("copy")[:-2] == app.transcript()


@pytest.mark.parametrize("keep_channel", [False, True])
@pytest.mark.parametrize("later_turns", [0, 1, 8])
def test_a_forgotten_users_turn_is_not_stored_again_from_the_checkpoints(tmp_path, keep_channel, later_turns):
    app = App(tmp_path, ["Yes.", "Quince it is."], compaction=Compaction(keep_channel=keep_channel))
    app.say("Ann plans the offsite.", user="ann")
    app.say("Always bring quince jam.", user="bob")
    chat(app, later_turns, user="ann")
    app.engineer.forget(user="bob")
    copy(app, user="ann")
    for thread in ("t", "copy"):
        chat(app, 8, thread=thread, user="ann")
        assert "quince" not in app.seen.lower()
    assert b"quince" not in stored_bytes(tmp_path).lower()


@pytest.mark.parametrize("later_turns", [0, 8])
def test_forgetting_a_user_reaches_their_turn_in_another_users_copy(tmp_path, later_turns):
    app = App(tmp_path)
    app.say("Ann plans the offsite.", user="ann")
    app.say("Always bring quince jam.", user="bob")
    chat(app, later_turns, user="ann")
    copy(app, user="ann")
    chat(app, 8, thread="copy", user="ann")
    before = [one.text for one in app.transcript("copy")]
    app.graph.update_state(app.config("forged"), app.graph.get_state(app.config("copy")).values)
    with pytest.raises(ContextError, match="the same user_id"):
        app.engineer.transcript(app.graph, app.config("forged", "bob"))
    app.saver.delete_thread("forged")

    app.engineer.forget(user="bob", graph=app.graph, checkpoints=True)
    assert [one.text for one in app.transcript("copy")] == [*before[:2], "[removed]", "[removed]", *before[4:]]
    assert b"quince" not in stored_bytes(tmp_path) and "quince" not in everything_in(app.saver)
