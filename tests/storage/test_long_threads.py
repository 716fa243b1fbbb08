"""A new process takes up a long thread without reading all of it. Work is counted in rows, not in seconds."""

import re
from collections import Counter

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.store.base import GetOp
from langgraph.store.memory import InMemoryStore

from langgraph_ctx import Compaction
from langgraph_ctx.testing import tool_call
from tests.support import App, digest_of, filler, shorten_volumes, tokens

pytestmark = pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")


class Counting(InMemoryStore):
    def __init__(self):
        super().__init__()
        self.rows, self.characters = Counter(), 0

    def batch(self, ops):
        results = super().batch(ops := list(ops))
        for op, result in zip(ops, results, strict=True):
            if isinstance(op, GetOp) and result:
                self.rows[op.namespace[-1]] += 1
                self.characters += len(result.value["json"])
        return results

    def drop(self, kind):
        for row in self.search(("langgraph_ctx",), limit=10**6):
            if row.namespace[-1] == kind:
                self.delete(row.namespace, row.key)


def turn(number):
    calls = [{"name": "edit", "args": {"path": f"part_{number}_{n}.py"}, "id": f"call-{number}-{n}"} for n in range(3)]
    results = [ToolMessage(filler(call["id"], 3), tool_call_id=call["id"], name="edit") for call in calls]
    return [AIMessage("", tool_calls=calls), *results, HumanMessage(f"Go on with part {number}.", id=f"said-{number}")]


def grown(turns, **settings):
    store = Counting()
    app = App(store, max_tokens=2000, **settings)
    app.say("Help me with my accounts.")
    app.say("Never close the savings account. My cat is called Quince.")
    for number in range(turns):
        app.say(turn(number))
    return app, store


def in_a_new_process(app, store, message, **settings):
    """On a fork, so that each try starts from the same state."""
    new = App(store, saver=app.saver, max_tokens=2000, **settings)
    store.rows.clear()
    new.graph.invoke({"messages": [message]}, app.last)
    return new


@pytest.mark.parametrize("keep_channel", [False, True])
def test_a_new_process_writes_the_digest_that_the_old_one_would(monkeypatch, keep_channel):
    shorten_volumes(monkeypatch)
    settings = {"compaction": Compaction(keep_channel=keep_channel)}
    app, store = grown(40, **settings)
    app.last = app.graph.update_state(app.config(), app.engineer.boundary())
    app.say("Go on.")
    assert "Never close the savings" in digest_of(app) and "even some requests or changes" in digest_of(app)
    assert digest_of(in_a_new_process(app, store, "Go on.", **settings)) == digest_of(app)
    store.drop("volumes")
    assert digest_of(in_a_new_process(app, store, "Go on.", **settings)) == digest_of(app)


def test_a_new_process_reads_no_more_of_a_longer_thread(monkeypatch):
    shorten_volumes(monkeypatch)
    read = []
    for turns in (30, 120):
        app, store = grown(turns)
        app.last = app.graph.update_state(app.config(), app.engineer.boundary())
        assert "Quince" in in_a_new_process(app, store, "What is my cat called?").seen
        read.append(store.rows.copy())
    assert read[1]["messages"] < 1.5 * read[0]["messages"] and read[1]["segments"] <= 8


def test_a_boundary_after_an_edit_reads_the_edited_message_and_not_the_whole_past(monkeypatch):
    shorten_volumes(monkeypatch)
    app, store = grown(60)
    app.last = app.graph.update_state(app.config(), {"messages": [HumanMessage("Never touch the cat.", id="said-5")]})
    assert "Never touch the cat." in digest_of(in_a_new_process(app, store, "Go on."))
    assert store.rows["messages"] < 200


def test_ctx_recall_finds_old_tool_output_in_a_new_process(monkeypatch):
    shorten_volumes(monkeypatch)
    app, store = grown(40)
    new = App(store, [tool_call("ctx_recall", query="part_2_1.py")], saver=app.saver, max_tokens=2000)
    new.say("Go on.")
    assert "part_2_1.py" in new.requests[-1].messages[-1].text


def opened(store, content, pages):
    calls = [tool_call("ctx_recall", handle="m3", page=page) for page in pages]
    app = App(store, ["Noted.", *calls], max_tokens=20_000)
    asked = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "call"}])
    app.say(["Read the log.", asked, ToolMessage(content, tool_call_id="call")])
    return app


def test_a_page_reads_no_more_of_a_longer_message():
    read = []
    for lines in (4_000, 40_000):
        app = opened(store := Counting(), filler(1, lines), [])
        app = App(store, [tool_call("ctx_recall", handle="m3", page=2)], saver=app.saver, max_tokens=20_000)
        store.characters = 0
        app.say([AIMessage("I will read on.")])
        read.append(store.characters)
        assert "page 2 of" in app.seen
    assert read[1] < 1.1 * read[0]


@pytest.mark.parametrize("stored", [True, False], ids=["with its pieces", "from an earlier release"])
def test_the_pages_of_a_long_message_join_to_it(stored):
    content = f"{filler(1, 900)}\n{'界面の言葉 ' * 3000}\n{'0f' * 9000}\n{filler(2, 900)}"
    app = opened(store := Counting(), content, range(1, 40))
    if not stored:
        store.drop("pieces")
    app.say("Go on.")
    answers = [request.messages[-1].text for request in app.requests[2:]]
    pages = [answer.partition("\n")[2] for answer in answers if re.match(r"\[m3, .* page \d+ of", answer)]
    assert "".join(pages) == content and answers[-1] == f"m3 has pages 1 to {len(pages)}."
    assert max(map(tokens, pages)) <= 4096
