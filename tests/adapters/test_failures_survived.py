"""A run outlives the failure of a part that it can do without, and each failure is reported as what it is."""

import traceback

import pytest
from langgraph.store.memory import InMemoryStore

from langgraph_ctx import ContextWarning
from langgraph_ctx.testing import tool_call
from tests.support import WAYS, App, steps

pytestmark = pytest.mark.parametrize("way", WAYS)


def tracebacks(caplog):
    logged = [entry for entry in caplog.records if entry.name == "langgraph_ctx" and entry.exc_info]
    return "\n".join("".join(traceback.format_exception(*entry.exc_info)) for entry in logged)


def warned(caught):
    return "\n".join(str(warning.message) for warning in caught)


def send_metrics(record):
    raise KeyError("no such gauge")


def refuse_connection(store, ops):
    raise ConnectionError("the database is down")


def faulty_search(*_, **__):
    raise IndexError("a fault in the search")


def faulty_redact(text):
    if "marzipan" in text:
        raise RuntimeError("the scanner is offline")
    return text


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_an_error_in_on_record_does_not_lose_the_reply(way, mode):
    app = App(InMemoryStore(), ["All in order."], way, on_record=send_metrics)
    with pytest.warns(ContextWarning, match="on_record failed.*no such gauge"):
        app.say("Audit the ledger.", mode=mode)
    assert app.channel()[-1].text == "All in order."
    assert [record.error for record in app.records()] == [None]


def test_an_error_in_on_record_warns_once_and_is_logged_with_a_traceback_each_time(way, caplog):
    app = App(InMemoryStore(), steps(2), way, on_record=send_metrics)
    with pytest.warns(ContextWarning) as caught:
        app.say("Audit the ledger.")
    assert warned(caught).count("on_record failed") == 1
    assert tracebacks(caplog).count("in send_metrics") == 3


def test_a_failure_of_the_store_is_an_outage_and_is_logged_with_a_traceback(way, monkeypatch, caplog):
    app = App(InMemoryStore(), ["All in order."], way)
    monkeypatch.setattr(InMemoryStore, "batch", refuse_connection)
    with pytest.warns(ContextWarning) as caught:
        app.say("Audit the ledger.")
    assert "archive cannot be used (ConnectionError: the database is down)" in warned(caught)
    assert app.channel()[-1].text == "All in order."
    assert "in refuse_connection" in tracebacks(caplog)


def test_in_an_outage_nothing_leaves_the_channel_and_the_budget_holds(way, monkeypatch):
    app = App(InMemoryStore(), steps(10), way)
    monkeypatch.setattr(InMemoryStore, "batch", refuse_connection)
    with pytest.warns(ContextWarning):
        app.say("Audit the ledger.")
    assert [message.type for message in app.channel()] == ["human", *["ai", "tool"] * 10, "ai"]
    app.check()


def test_a_fault_in_automatic_recall_is_not_called_an_outage(way, monkeypatch, caplog):
    app = App(InMemoryStore(), steps(10), way)
    app.say("Audit the ledger.")
    monkeypatch.setattr("langgraph_ctx.nodes.recall.search_thread", faulty_search)
    with pytest.warns(ContextWarning, match="could not be searched.*a fault in the search") as caught:
        app.say("Which row holds item_0_3?")
    assert "archive cannot be used" not in warned(caught)
    assert "in faulty_search" in tracebacks(caplog)


def test_a_fault_in_automatic_recall_does_not_stop_the_archive(way, monkeypatch):
    app = App(InMemoryStore(), steps(20), way)
    monkeypatch.setattr("langgraph_ctx.nodes.recall.search_thread", faulty_search)
    with pytest.warns(ContextWarning, match="a fault in the search"):
        app.say("Audit the ledger.")
        app.say("Which row holds item_0_3?")
    assert len(app.records()) == app.model.calls
    assert len(app.channel()) < len(app.transcript())


def test_a_fault_in_the_recall_tool_is_not_called_an_outage(way, monkeypatch, caplog):
    app = App(InMemoryStore(), [*steps(10), tool_call("ctx_recall", query="item_0_3")], way)
    monkeypatch.setattr("langgraph_ctx.nodes.recall.search_thread", faulty_search)
    with pytest.warns(ContextWarning, match="ctx_recall failed.*a fault in the search") as caught:
        app.say("Audit the ledger.")
    assert "archive cannot be used" not in warned(caught)
    assert "That could not be read." in app.seen
    assert "in faulty_search" in tracebacks(caplog)


def test_text_that_redact_fails_on_stays_in_the_channel_and_out_of_the_store(way):
    store = InMemoryStore()
    app = App(store, steps(10), way, redact=faulty_redact)
    with pytest.warns(ContextWarning):
        app.say("The door code is marzipan.")
    assert "marzipan" not in str(store.search((), limit=10_000))
    assert [message.type for message in app.channel()] == ["human", *["ai", "tool"] * 10, "ai"]


def test_while_redact_fails_nothing_is_stored(way):
    store = InMemoryStore()
    with pytest.warns(ContextWarning, match="Nothing is stored"):
        App(store, [], way, redact=faulty_redact).say("The door code is marzipan.")
    assert store.search(()) == []


def test_a_failure_of_redact_is_named_and_is_not_called_an_outage(way, caplog):
    app = App(InMemoryStore(), [], way, redact=faulty_redact)
    with pytest.warns(
        ContextWarning, match="could not be redacted.*the scanner is offline.*Nothing is stored"
    ) as caught:
        app.say("The door code is marzipan.")
    assert "archive cannot be used" not in warned(caught)
    assert "in faulty_redact" in tracebacks(caplog)
