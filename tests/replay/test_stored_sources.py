"""Our storage folder and checkpointers, written by a real agent and read back."""

import base64
import operator
import os
import shutil
import sqlite3
import sys
import warnings
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, TypedDict

import ormsgpack
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import EXT_CONSTRUCTOR_SINGLE_ARG, JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.postgres import PostgresStore

from langgraph_ctx import Compaction, ContextError, DeltaMessagesState
from langgraph_ctx.replay.reader import read_conversations, source_name
from langgraph_ctx.replay.runner import replay
from langgraph_ctx.storage import message_rows
from langgraph_ctx.storage.archive import MESSAGES, Archive
from langgraph_ctx.storage.folder import FolderStore
from langgraph_ctx.storage.store import put
from langgraph_ctx.support import sqlite_file
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import SYSTEM, WAYS, App, chat, filler, free_port, look, slow_after_first, steps

FIXTURES = Path(__file__).parents[1] / "fixtures"


def read(source, thread=None):
    """The conversations, and all that was said about them."""
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        return read_conversations(source, thread), " ".join(str(warning.message) for warning in given)


def said(messages):
    return [(one.type, one.text, getattr(one, "tool_calls", None)) for one in messages if one.type != "system"]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def saving(file, **options):
    with closing(sqlite3.connect(file, check_same_thread=False)) as connection:
        yield SqliteSaver(connection, **options)


def long_run(storage, **options):
    """Its request is shortened, and its steps pass several boundaries."""
    app = App(storage, steps(14), **options)
    app.say(filler("question", 300))
    app.say("And then?")
    assert sum(record.boundary is not None for record in app.records()) >= 2
    return app


def echo(state_type, saver, key="messages"):
    graph = StateGraph(state_type).add_node("echo", lambda state: {key: [AIMessage("Heard.")]})
    return graph.add_edge(START, "echo").compile(saver)


def greet(graph, thread="t", key="messages"):
    for text in ("One.", "Two."):
        graph.invoke({key: [HumanMessage(text)]}, {"configurable": {"thread_id": thread}})


GREETED = said([HumanMessage("One."), AIMessage("Heard."), HumanMessage("Two."), AIMessage("Heard.")])


@pytest.mark.parametrize("way", slow_after_first(WAYS))
def test_a_storage_folder_gives_the_originals_the_prompt_and_the_tools(tmp_path, way):
    app = long_run(tmp_path / "ctx", way=way)
    [found], told = read(tmp_path / "ctx")
    assert said(found.messages) == said(app.transcript()[:-1])
    assert len(found.turns()) == len(app.requests)
    assert found.system.text == SYSTEM
    assert [one["function"]["name"] for one in found.tools] == ["look"]
    assert "last call" in told and "Skipped" not in told


def test_a_stored_thread_replays_as_it_ran(tmp_path):
    app = long_run(tmp_path / "ctx")
    [result] = replay(read(tmp_path / "ctx")[0], 1500, tmp_path / "again")
    assert result.managed.calls == len(app.requests) and result.boundaries >= 2


def test_the_branch_that_ran_last_is_read(tmp_path):
    app = App(tmp_path)
    chat(app, 8)
    fork = app.graph.get_state(app.config()).config
    chat(app, 2)
    tip = app.graph.get_state(app.config()).config
    app.graph.invoke({"messages": [HumanMessage("A side road.")]}, fork)
    app.graph.invoke({"messages": [HumanMessage("The main road.")]}, tip)
    [found], told = read(tmp_path)
    assert said(found.messages) == said(app.transcript()[:-1])
    assert "calls on other branches (1)" in told


def test_what_the_app_edited_or_removed_stays_so(tmp_path):
    app = App(tmp_path)
    for number in range(3):
        app.say([HumanMessage(f"Secret {number}.", id=f"u{number}")])
    app.graph.update_state(app.config(), {"messages": [HumanMessage("Edited.", id="u0"), RemoveMessage(id="u1")]})
    app.say("Go on.")
    [found], _ = read(tmp_path)
    assert said(found.messages) == said(app.transcript()[:-1])


def test_a_subagent_is_a_conversation_of_its_own(tmp_path):
    @tool
    def delegate(task: str) -> str:
        """Hands a task over."""
        return helper.invoke({"messages": [HumanMessage(task)]})["messages"][-1].text

    app = App(tmp_path, [tool_call("delegate", task="Count the crates.")], tools=[delegate])
    helper = create_agent(ScriptedModel(steps(12), default="Nine."), [look], middleware=[app.engineer.middleware()])
    app.say("Take stock.")
    (main, sub), _ = read(tmp_path, "t")
    assert said(main.messages) == said(app.transcript()[:-1])
    assert [one.text for one in sub.messages if one.type != "ai"] == ["Count the crates.", *map(filler, range(12))]
    assert [one.name for one in read(tmp_path, sub.name)[0]] == ["t/1"]


def test_a_store_of_the_first_release_is_read(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as store:
        store.executescript((FIXTURES / "format-1" / "store.sql").read_text())
    [found], _ = read(tmp_path, "t")
    results = [message.text for message in found.messages if message.type == "tool"]
    assert results == ["Saved.", "Saved.", *map(filler, range(4)), filler("dump", 60)]


@pytest.mark.parametrize("way", slow_after_first(WAYS))
@pytest.mark.parametrize("storage", [".", "elsewhere"])
def test_a_checkpointed_thread_is_whole_with_or_without_its_archive(tmp_path, way, storage):
    with saving(tmp_path / "chat.db") as saver:
        whole = long_run(tmp_path / storage, way=way, saver=saver).transcript()
    [found], told = read(tmp_path / "chat.db", "t")
    assert said(found.messages) == said(whole)
    assert "not whole" not in told and "Skipped" not in told
    assert (found.system is None) == ("system prompt" in told) == (storage == "elsewhere")


def test_a_channel_that_is_kept_is_read_once(tmp_path):
    with saving(tmp_path / "chat.db") as saver:
        whole = long_run(tmp_path / "ctx", saver=saver, compaction=Compaction(keep_channel=True)).transcript()
    assert said(read(tmp_path / "chat.db")[0][0].messages) == said(whole)


def test_what_pruning_took_is_said_to_be_missing(tmp_path):
    with saving(tmp_path / "chat.db") as saver:
        whole = long_run(tmp_path / "ctx", saver=saver).transcript()
        saver.conn.execute("DELETE FROM checkpoints WHERE checkpoint_id < (SELECT MAX(checkpoint_id) FROM checkpoints)")
        saver.conn.commit()
    [found], told = read(tmp_path / "chat.db")
    assert f"up to {len(whole) - len(found.messages)} of the messages" in told
    assert found.messages[0].text == whole[0].text and all(one in said(whole) for one in said(found.messages))


def test_earlier_checkpoints_do_not_undo_a_scrub(tmp_path):
    with saving(tmp_path / "chat.db") as saver:
        app = App(tmp_path / "ctx", saver=saver)
        app.say("Hello.")
        app.say("My code is quince-77.")
        chat(app)
        app.engineer.scrub(app.graph, app.config(), "quince-77")
        whole = app.transcript()
    [found], told = read(tmp_path / "chat.db")
    assert "quince-77" not in str(found.messages)
    assert said(found.messages) == said(whole) and "not whole" not in told


@pytest.mark.parametrize("storage", [".", "elsewhere"])
@pytest.mark.parametrize("later_turns", slow_after_first([0, 1, 12]))
def test_a_checkpointed_thread_has_the_apps_changes_to_evicted_messages(tmp_path, storage, later_turns):
    with saving(tmp_path / "chat.db") as saver:
        app = App(tmp_path / storage, saver=saver)
        for number in range(3):
            app.say([HumanMessage(f"Draft {number}.", id=f"u{number}")])
        chat(app)
        app.graph.update_state(app.config(), {"messages": [HumanMessage("Edited.", id="u1")]})
        app.graph.update_state(app.config(), app.engineer.remove("u2"))
        chat(app, later_turns)
        whole = app.transcript()
    [found], told = read(tmp_path / "chat.db")
    assert "Edited." in str(whole) and "Draft 2." not in str(whole)
    assert said(found.messages) == said(whole) and "not whole" not in told


class Listed(TypedDict):
    chat: Annotated[list, operator.add]


@pytest.mark.parametrize(
    ("state", "key"), [(MessagesState, "messages"), (DeltaMessagesState, "messages"), (Listed, "chat")]
)
def test_threads_that_ran_without_us(tmp_path, state, key):
    with saving(tmp_path / "chat") as saver:
        for thread in ("ada", "bo"):
            greet(echo(state, saver, key), thread, key)
    assert [(one.name, said(one.messages)) for one in read(tmp_path / "chat")[0]] == [("bo", GREETED), ("ada", GREETED)]
    assert [one.name for one in read(tmp_path / "chat", "ada")[0]] == ["ada"]
    with pytest.raises(ContextError, match=r"no thread 'ad'\. .* such as 'ada'\."):
        read(tmp_path / "chat", "ad")


def test_a_channel_of_plain_dicts(tmp_path):
    with saving(tmp_path / "chat.db") as saver:
        asked = {"chat": [{"role": "user", "content": "One."}]}
        echo(Listed, saver, "chat").invoke(asked, {"configurable": {"thread_id": "t"}})
    assert said(read(tmp_path / "chat.db")[0][0].messages) == GREETED[:2]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_what_langchain_summarized_is_brought_back_or_said_to_be_missing(tmp_path, durability):
    summarizing = SummarizationMiddleware(
        ScriptedModel([], default="Gist."), trigger=("messages", 8), keep=("messages", 3)
    )
    with saving(tmp_path / "chat.db") as saver:
        model = ScriptedModel(["Hello.", *steps(12)], default="Done.")
        agent = create_agent(model, [look], middleware=[summarizing], checkpointer=saver)
        for text in ("Hi.", "Go."):
            state = agent.invoke({"messages": [text]}, {"configurable": {"thread_id": "t"}}, durability=durability)
    [found], told = read(tmp_path / "chat.db")
    if durability == "exit":
        assert said(found.messages) == said(state["messages"]) and "replayed from a summary" in told
    else:
        assert [one.text for one in found.messages if one.type != "ai"] == ["Hi.", "Go.", *map(filler, range(12))]
        assert len(found.turns()) == 14 and "from a summary" not in told


class Task(TypedDict):
    text: str


def run_workflow(agent, saver, thread="t"):
    """Its state has no messages: each of its two nodes calls an agent."""

    def ask(state):
        return {"text": agent.invoke({"messages": [HumanMessage(state["text"])]})["messages"][-1].text}

    graph = StateGraph(Task).add_sequence([("first", ask), ("second", ask)]).add_edge(START, "first")
    graph.compile(saver).invoke({"text": "One."}, {"configurable": {"thread_id": thread}})


@pytest.mark.parametrize("storage", [None, ".", "elsewhere"])
def test_a_graph_without_messages_gives_those_of_the_agents_that_it_called(tmp_path, storage):
    if storage:
        agent = App(tmp_path / storage, steps(14), saver=False).graph
    else:
        agent = create_agent(ScriptedModel(steps(14), default="Noted."), [look])
    with saving(tmp_path / "chat.db") as saver:
        run_workflow(agent, saver)
    found, told = read(tmp_path / "chat.db", "t")
    heard = [[message.text for message in one.messages if message.type in ("human", "tool")] for one in found]
    assert heard == [["One.", *map(filler, range(14))], ["Noted."]]
    assert "not whole" not in told and len(read(tmp_path / "chat.db", "t/1")[0]) == 1


def test_a_locked_database_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "_LOCK_WAIT", 0)
    with saving(tmp_path / "chat.db") as saver:
        greet(echo(MessagesState, saver))
        saver.conn.executescript("PRAGMA journal_mode=DELETE; BEGIN EXCLUSIVE")
        with pytest.raises(ContextError, match=r"database is locked.* Try a copy"):
            read(tmp_path / "chat.db")


@pytest.mark.parametrize(
    "change", ["SELECT 1", "PRAGMA journal_mode=DELETE", "ALTER TABLE writes DROP COLUMN task_path"]
)
def test_reading_changes_no_file_and_adds_none(tmp_path, change):
    with saving(tmp_path / "chat.db") as saver:
        greet(echo(MessagesState, saver))
        saver.conn.execute(change)
    App(tmp_path / "live").say("Hello.")
    (tmp_path / "ctx").mkdir()
    with closing(sqlite3.connect(tmp_path / "live/store.sqlite")) as live:
        live.execute("PRAGMA wal_checkpoint")
    shutil.copy(tmp_path / "live/store.sqlite", tmp_path / "ctx")
    before = sorted(tmp_path.iterdir()), (tmp_path / "chat.db").read_bytes(), files(tmp_path / "ctx")
    assert said(read(tmp_path / "chat.db")[0][0].messages) == GREETED
    assert said(read(tmp_path / "ctx")[0][0].messages) == said([HumanMessage("Hello.")])
    assert before == (sorted(tmp_path.iterdir()), (tmp_path / "chat.db").read_bytes(), files(tmp_path / "ctx"))


def test_a_database_that_the_app_has_open_is_read_to_its_end(tmp_path):
    with saving(tmp_path / "chat.db") as saver:
        greet(echo(MessagesState, saver))
        assert said(read(tmp_path / "chat.db")[0][0].messages) == GREETED


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def making(folder):
    return ormsgpack.Ext(EXT_CONSTRUCTOR_SINGLE_ARG, ormsgpack.packb(["os", "mkdir", str(folder)]))


def test_nothing_in_a_checkpoint_is_run(tmp_path, capfd):
    with saving(tmp_path / "chat.db", serde=JsonPlusSerializer(pickle_fallback=True)) as saver:
        for thread, value in (("pickled", MakesFolder(tmp_path / "ran")), ("named", making(tmp_path / "ran"))):
            greet(echo(MessagesState, saver), thread)
            last = saver.get_tuple({"configurable": {"thread_id": thread}})
            last.checkpoint["channel_values"]["extra"] = value
            saver.put(last.config, last.checkpoint, last.metadata, {})
    [found], told = read(tmp_path / "chat.db")
    assert (found.name, said(found.messages)) == ("named", GREETED)
    assert "'pickled' cannot be read: it is stored as 'pickle'" in told
    assert not (tmp_path / "ran").exists() and capfd.readouterr().err == ""


def test_nothing_in_an_archive_is_run(tmp_path):
    app = App(tmp_path / "ctx")
    app.say("Look.")
    packed = {message_rows.PACKED: ["msgpack", base64.b64encode(ormsgpack.packb(making(tmp_path / "ran"))).decode()]}
    archive = Archive(FolderStore(tmp_path / "ctx"), "t")
    message = {"type": "human", "content": "Changed.", "additional_kwargs": packed}
    archive.write([put(archive.space(MESSAGES), app.records()[0].parts[-1].key, message)])
    assert read(tmp_path / "ctx")[0][0].messages[-1].text == "Changed."
    assert not (tmp_path / "ran").exists()


def test_an_entrypoint_of_the_functional_api(tmp_path):
    with saving(tmp_path / "chat.db") as saver:

        @entrypoint(checkpointer=saver)
        def agent(given, previous=None):
            return [*(previous or []), *given["messages"], AIMessage("Heard.")]

        greet(agent)
    assert said(read(tmp_path / "chat.db")[0][0].messages) == GREETED


def test_a_database_of_something_else_or_a_damaged_one_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    with pytest.raises(ContextError, match="holds no LangGraph checkpoints"):
        read(tmp_path / "shop.db")
    (tmp_path / "store.sqlite").write_bytes((tmp_path / "shop.db").read_bytes()[:200])
    with pytest.raises(ContextError, match="SQLite file cannot be read"):
        read(tmp_path)


def test_postgres_with_a_role_that_may_only_read(postgres, tmp_path):
    with pytest.raises(ContextError, match="holds no LangGraph checkpoints"):
        read(postgres)
    with PostgresSaver.from_conn_string(postgres) as saver, PostgresStore.from_conn_string(postgres) as store:
        saver.setup()
        apart = App(tmp_path, steps(14), saver=saver)
        apart.say("Check the stock.", "apart")
        assert said(read(postgres, "apart")[0][0].messages) == said(apart.transcript("apart"))
        store.setup()
        whole = long_run(store, saver=saver).transcript()
        App(store).say("No checkpoints here.", "stored")
        for state in (MessagesState, DeltaMessagesState):
            greet(echo(state, saver), state.__name__)
        run_workflow(echo(MessagesState, None), saver, "workflow")
        url = postgres.replace("test@", "reader:quince77@")
        saver.conn.execute("CREATE ROLE reader LOGIN")
        with pytest.raises(ContextError, match="Run GRANT SELECT"):
            read(url)
        saver.conn.execute("GRANT SELECT ON checkpoints, checkpoint_blobs, checkpoint_writes TO reader")
        [without_store], told = read(url, "t")
        assert said(without_store.messages) == said(whole) and "may not read the store" in told
        saver.conn.execute("GRANT SELECT ON store TO reader")
    conversations, told = read(url)
    found = {one.name: one for one in conversations}
    assert said(found["t"].messages) == said(whole) and found["t"].system.text == SYSTEM
    assert said(found["stored"].messages) == said([HumanMessage("No checkpoints here.")])
    for name in ("MessagesState", "DeltaMessagesState"):
        assert said(found[name].messages) == GREETED
    assert said(found["workflow/1"].messages) == GREETED[:2]
    assert "not whole" not in told and "quince" not in told + source_name(url)


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ContextError, match=r"pip install 'langgraph-ctx\[postgres\]'"):
        read(f"postgresql://me@127.0.0.1:{free_port()}/db")


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:quince77@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=quince77",
        "postgresql://me:a@quince77@127.0.0.1:{port}/db",
        "postgresql://me:quince77/a@127.0.0.1:{port}/db",
        "postgresql://me:quince%zz77@127.0.0.1:{port}/db",
        "postgresql+psycopg://me:quince77@127.0.0.1:{port}/db",
        "postgresql:/me:quince77@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=quince77",
    ],
)
def test_a_password_is_never_shown(address):
    address = address.format(port=free_port())
    with pytest.raises(ContextError) as refusal:
        read(address)
    assert "quince" not in f"{refusal.value} {source_name(address)}"
