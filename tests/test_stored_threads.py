"""Stored threads open whole and go on. Never regenerate a fixture: add a folder for a new format.

`threads-2` is from release 35e2521, and `threads-3` has the formats after it.

Each folder has dumps of a store and of a `SqliteSaver`. `transcripts.json` has, by checkpoint and oldest first, the
messages of the same run without the library. `requests.json` has the `signature` of what each call sent, or null where
a removal has since taken text from it.
"""

import json
import re
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from langchain_core.embeddings import Embeddings
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from langgraph_ctx import Compaction, ContextError, Retrieval, Rule
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.memory.parts import texts, vector_counts
from tests.support import App, chat, filler, look, signature, stored_bytes, text

THREADS = Path(__file__).with_name("fixtures") / "threads-2"
FROZEN = "Deployments are frozen until the audit ends."
ASK_FIRST = "Never change a row without asking me first."
FINDING = "Row 7 is booked twice."
SUMMARY = "The spring rows balance to the cent."
SECRET = "sk-4471"

# middleware: the digest has an id of its own and a summary. One removal has been followed by calls, and one waits.
# nodes: the digest has the id of an evicted message, and the run is paused before the stage `compact`.
# kept-channel: the digest and the shortened result are in `ctx`.
# scrubbed: no call has followed `engineer.scrub`.
# subgraph: the agent's window, note and handles are in the store.
OUTERMOST = ["middleware", "nodes", "kept-channel", "scrubbed"]
ALL = [*OUTERMOST, "subgraph"]
# Three more have tests of their own:
# volumes: made under `shorten_volumes`, so that a short thread has such rows.
# pieces: one result is long enough to be stored in pieces.
# users: Ann's threads "first" and "second", her and Bob's "shared", and Cy's forgotten "gone". The vector of a
#   forgotten memory still waits to be deleted from Chroma.


@tool
def export(what: str) -> str:
    """Export a table."""
    return filler(what, 130)


class Topics(Embeddings):
    """The embedder of the frozen vectors: an axis for each topic, and one for all else."""

    TOPICS = ("car automobile", "paint colour", "peanuts", "bicycle", "boat")

    def embed_documents(self, texts):
        return [self.embed_query(one) for one in texts]

    def embed_query(self, text):
        found = [float(any(word in text.lower() for word in topic.split())) for topic in self.TOPICS]
        return [*found, float(not any(found))]


class Thawed(App):
    """The app that made a fixture, in a new process. Its model gives the replies in `script`, and then "Noted."."""

    def __init__(self, fixture, storage, saver, **settings):
        self.fixture, self.script, name = fixture, [], fixture.name
        usual = {"max_tokens": 2000, "rules": [Rule("freeze", FROZEN)], "tools": (look, export), "saver": saver}
        own = {
            "middleware": {"summarizer": ScriptedModel(self.summarize)},
            "nodes": {"way": "nodes"},
            "kept-channel": {"compaction": Compaction(keep_channel=True)},
            "subgraph": {"tools": (look,), "saver": False},
            "users": {"rules": [], "tools": (look,), "retrieval": Retrieval(embeddings=False, conversations=True)},
        }
        super().__init__(storage, self.reply, **{**usual, **own.get(name, {}), **settings})
        if name == "subgraph":
            parent = StateGraph(MessagesState).add_node("auditor", self.graph).add_edge(START, "auditor")
            self.graph = parent.compile(checkpointer=saver)

    def reply(self, request):
        return self.script.pop(0) if self.script else "Noted."

    def summarize(self, request):
        return SUMMARY if SUMMARY in text(request) else "The earlier summary was not shown."

    def config(self, thread="t", user=None):
        return super().config(thread, user or "ada")

    def at(self, checkpoint):
        return {"configurable": {**self.config()["configurable"], "checkpoint_ns": "", "checkpoint_id": checkpoint}}

    def expected(self, name):
        return json.loads((self.fixture / f"{name}.json").read_text())

    def recall(self, thread="t", user=None, **arguments):
        self.script.append(tool_call("ctx_recall", **arguments))
        self.say("Read it again.", thread, user)
        return next(message.text for message in reversed(self.requests[-1].messages) if message.type == "tool")

    def read_whole(self, handle):
        head, _, whole = self.recall(handle=handle).partition("\n")
        pages = int(re.search(r"page 1 of (\d+)", head)[1])
        return whole + "".join(self.recall(handle=handle, page=n).partition("\n")[2] for n in range(2, pages + 1))


def restore(dump, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(file)) as database:
        database.executescript(dump.read_text())


@pytest.fixture
def thaw(tmp_path):
    with ExitStack() as stack:

        def thaw(name, of=THREADS, **settings):
            storage = tmp_path / "storage"
            for dump, folder in (("store", storage), ("checkpoints", tmp_path)):
                restore(of / name / f"{dump}.sql", folder / f"{dump}.sqlite")
            saver = stack.enter_context(SqliteSaver.from_conn_string(str(tmp_path / "checkpoints.sqlite")))
            return Thawed(of / name, storage, saver, **settings)

        yield thaw


def plain(messages):
    return [
        {"type": message.type, "id": message.id, "content": message.content}
        | ({"tool_calls": message.tool_calls} if getattr(message, "tool_calls", None) else {})
        | ({"tool_call_id": message.tool_call_id, "name": message.name} if message.type == "tool" else {})
        for message in messages
    ]


@pytest.mark.parametrize("name", ALL)
def test_a_thread_opens_whole_at_its_latest_and_at_earlier_checkpoints(thaw, name):
    app = thaw(name)
    transcripts = app.expected("transcripts")
    assert plain(app.transcript()) == list(transcripts.values())[-1]
    for checkpoint, messages in transcripts.items():
        assert plain(app.engineer.transcript(app.graph, app.at(checkpoint))) == messages


@pytest.mark.parametrize("turns", [1, 10], ids=["next call", "more boundaries"])
@pytest.mark.parametrize("name", ALL)
def test_a_thread_goes_on_with_its_notes_and_rules(thaw, name, turns):
    app = thaw(name)
    *_, before = app.expected("transcripts").values()
    chat(app, turns)
    app.check()
    for request in app.requests:
        assert all(kept in text(request) for kept in ("Audit the ledger of the Ghent shop", FINDING, ASK_FIRST))
        assert text(request).count(FROZEN) == text(request).count("<ctx_digest>") == 1
        assert "[ ] count rows" in text(request) or name == "subgraph"
    after = plain(app.transcript())
    assert after[: len(before)] == before
    assert [one["content"] for one in after[len(before) :]] == [
        said for turn in range(turns) for said in (filler(turn), "Noted.")
    ]


@pytest.mark.parametrize("name", ALL)
def test_a_thread_forks_at_an_earlier_checkpoint_and_the_first_branch_stays_whole(thaw, name):
    app = thaw(name)
    (earliest, before), _, (latest, whole) = app.expected("transcripts").items()
    app.graph.invoke({"messages": ["Start again from here."]}, app.at(earliest))
    app.check()
    assert FINDING in app.seen and ASK_FIRST in app.seen and "item_9_" not in app.seen
    assert plain(app.transcript())[:-2] == before
    assert plain(app.engineer.transcript(app.graph, app.at(latest))) == whole


@pytest.mark.parametrize("name", OUTERMOST)
def test_old_handles_open_and_so_does_all_of_a_shortened_result(thaw, name):
    app = thaw(name)
    assert app.read_whole("m5") == f"[its call]\nlook(what=0)\n[the result]\n{filler(0)}"
    assert app.read_whole("m25").endswith(filler(7))
    assert app.read_whole("m35").endswith(filler("year", 130))
    app.check()


def test_the_long_handles_of_a_subgraph_open(thaw):
    app = thaw("subgraph")
    assert app.read_whole("m013927536").endswith(filler(3)) and app.read_whole("m007961169") == ASK_FIRST


@pytest.mark.parametrize("name", ALL)
def test_a_search_finds_what_has_left_the_window(thaw, name):
    assert "Go through the spring rows next." in thaw(name).recall(query="spring")


@pytest.mark.parametrize("name", ["middleware", "nodes", "kept-channel", "subgraph"])
def test_records_rebuild_what_was_sent(thaw, name):
    app = thaw(name)
    records = app.records()
    assert sum(bool(record.boundary) for record in records) >= 2
    for record, sent in zip(records, app.expected("requests"), strict=True):
        rebuilt = app.engineer.rebuild(record)
        assert sent is None or signature(rebuilt) == sent
    app.say("Go on.")
    assert [record.call for record in app.records()] == list(range(1, len(records) + 2))


@pytest.mark.parametrize("name", OUTERMOST)
def test_the_notes_and_the_memory_of_a_thread_open(thaw, name):
    app = thaw(name)
    notes = app.engineer.notes_markdown(app.graph.get_state(app.config()).values)
    assert "- [ ] count rows\n- [ ] sum totals" in notes and FINDING in notes
    assert [memory.key for memory in app.engineer.memory.search("CSV export", user="ada")] == ["exports"]


def test_removed_messages_stay_out_of_the_thread(thaw):
    app = thaw("middleware")
    chat(app, 6)
    assert not any(word in text(request) for request in app.requests for word in ("canteen", "parking"))
    assert not {"reply-2", "reply-3"} & {message.id for message in app.transcript()}


def test_the_next_summary_builds_on_the_stored_one(thaw):
    app = thaw("middleware")
    before_the_removal = app.graph.get_state(app.config()).parent_config
    app.graph.invoke({"messages": [filler("winter", 30)]}, before_the_removal)
    assert app.records()[-1].boundary and SUMMARY in app.seen


def test_a_run_that_was_paused_between_two_stages_resumes(thaw):
    app = thaw("nodes")
    *_, before = app.expected("transcripts").values()
    assert app.graph.get_state(app.config()).next == ("compact",)
    app.graph.invoke(None, app.config())
    app.check()
    assert len(app.requests) == 1 and all(kept in app.seen for kept in (filler("winter", 30), FINDING, FROZEN))
    *after, reply = plain(app.transcript())
    assert after == before and reply["content"] == "Noted."


def test_a_kept_channel_stays_whole(thaw):
    app = thaw("kept-channel")
    *_, before = app.expected("transcripts").values()
    chat(app, 6)
    assert plain(app.channel())[: len(before)] == before


def test_a_scrubbed_secret_does_not_come_back(thaw, tmp_path):
    app = thaw("scrubbed")
    assert app.read_whole("m7") == f"{ASK_FIRST} The key is [removed]."
    rebuilt = map(app.engineer.rebuild, app.records())
    assert not any(SECRET in text(request) for request in (*app.requests, *rebuilt))
    assert SECRET.encode() not in stored_bytes(tmp_path / "storage")


def test_a_thread_with_volumes_opens_goes_on_and_is_forgotten_whole(thaw, tmp_path):
    app = thaw("volumes")
    results = [message.content for message in app.transcript() if message.name == "look"]
    assert results == [filler(shelf, 6) for shelf in range(24)]
    chat(app, 6)
    assert "Check shelf 1. The heron nests there." in app.recall(query="heron")
    assert app.read_whole("m3").endswith(filler(0, 6))
    app.check()
    app.engineer.forget(thread="t")
    assert b"heron" not in stored_bytes(tmp_path / "storage")


def test_a_result_in_pieces_opens_by_page_and_is_forgotten_whole(thaw, tmp_path):
    app, whole = thaw("pieces"), filler("year", 1700)
    assert [message.content for message in app.transcript()] == ["Export the year.", "", whole, "Noted."]
    head, _, first = app.recall(handle="m3").partition("[the result]\n")
    last = app.recall(handle="m3", page=int(re.search(r"page 1 of (\d+)", head)[1])).partition("\n")[2]
    assert first and last and whole.startswith(first) and whole.endswith(last)
    app.check()
    app.engineer.forget(thread="t")
    assert b"item_year" not in stored_bytes(tmp_path / "storage")


def said(app, query, user):
    return [
        (turn.metadata["thread"], turn.page_content) for turn in app.engineer.memory.conversations(query, user=user)
    ]


def test_each_user_finds_their_own_memories_and_conversations(thaw):
    app = thaw("users")
    assert texts(app.engineer.memory.search("electric car", user="ann")) == ["Ann drives an electric car."]
    assert texts(app.engineer.memory.list(user="bob")) == ["Bob is allergic to peanuts."]
    assert ("first", "Falu red suits a wooden shed.") in said(app, "wooden shed", "ann")  # no call followed this reply
    assert ("shared", "The boat needs a new rudder.") in said(app, "rudder", "ann")
    assert ("shared", "I will order the rudder on Monday.") in said(app, "rudder", "bob")
    assert said(app, "wooden shed", "bob") == []


def test_what_a_thread_recalled_rebuilds_and_its_handle_opens(thaw):
    app = thaw("users")
    [request] = map(app.engineer.rebuild, app.records("second"))
    assert [signature(request)] == app.expected("requests")
    handle = re.search(r"^(\S+) assistant .*Falu red", text(request), re.MULTILINE)[1]
    assert "Falu red suits a wooden shed." in app.recall("second", "ann", handle=handle)
    app.check()


@pytest.mark.parametrize("forgotten", ["memory", "conversation"])
def test_forgetting_reaches_the_thread_that_recalled_it(thaw, tmp_path, forgotten):
    app = thaw("users")
    if forgotten == "memory":
        words = "electric"
        assert app.engineer.memory.forget("vehicle", user="ann")
    else:
        words = "Falu"
        app.engineer.forget(thread="first")
    app.say("Go on.", "second", "ann")
    assert words not in app.seen and words.encode() not in stored_bytes(tmp_path / "storage")


@pytest.mark.parametrize("user", ["ann", "bob"])
def test_a_shared_thread_whose_records_name_no_speaker_is_left_to_the_app(thaw, tmp_path, user):
    app = thaw("users")
    assert [message.id for message in app.transcript("shared") if message.type == "human"] == ["shared-1", "shared-2"]
    with pytest.raises(ContextError, match="whose turns they hold: 'shared'"):
        app.engineer.forget(user=user)
    assert app.records("shared")
    app.engineer.forget(thread="shared", user=user)
    assert b"rudder" not in stored_bytes(tmp_path / "storage")
    assert len(app.engineer.memory.list()) == 1 and bool(app.records("first")) == (user == "bob")


@pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")
def test_a_forgotten_thread_goes_on_and_is_not_taken_for_a_lost_one(thaw):
    app = thaw("users")
    assert app.records("gone") == []
    app.say("Go on.", "gone", "cy")
    app.check()
    assert "item_1_" not in app.seen and "lost" not in app.seen
    assert app.transcript("gone")[-2].content == "Go on."


@pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")
def test_chroma_opens_and_a_deletion_that_waited_is_carried_out(thaw, tmp_path):
    restore(THREADS / "users" / "chroma.sql", tmp_path / "storage" / "chroma" / "chroma.sqlite3")
    memory = thaw("users", retrieval=Retrieval(embeddings=Topics())).engineer.memory
    assert vector_counts(tmp_path / "storage") == [3]
    assert texts(memory.search("automobile", user="ann")) == ["Ann drives an electric car."]
    assert vector_counts(tmp_path / "storage") == [2]
    assert memory.forget("allergy", user="bob") and vector_counts(tmp_path / "storage") == [1]


@pytest.mark.parametrize("name", ["middleware", "subgraph"])
def test_a_thread_in_the_third_format_opens_whole_and_goes_on(thaw, name):
    app = thaw(name, of=THREADS.with_name("threads-3"))
    for checkpoint, messages in app.expected("transcripts").items():
        assert plain(app.engineer.transcript(app.graph, app.at(checkpoint))) == messages
    assert [signature(app.engineer.rebuild(record)) for record in app.records()] == app.expected("requests")
    assert texts(app.engineer.memory.list(user="ada")) == ["Ada prefers CSV exports."]
    chat(app, 8)
    app.check()
    assert all(ASK_FIRST in text(request) and FINDING in text(request) for request in app.requests)
    assert "canteen" not in app.seen
