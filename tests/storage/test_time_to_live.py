import sqlite3
import threading
import time
from datetime import datetime, timedelta

import pytest
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from langgraph_ctx import ContextWarning
from langgraph_ctx.thread import expiry
from tests.support import App, chat, stored_bytes

DAY = 86_400


def swept():
    for thread in threading.enumerate():
        if thread.name == "langgraph-ctx sweep":
            thread.join()


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by so many days."""
    now, passed = time.time, []
    monkeypatch.setattr(time, "time", lambda: now() + DAY * sum(passed))
    return passed.append


def test_idle_threads_are_deleted_behind_the_call(tmp_path, wait, monkeypatch):
    monkeypatch.setattr(expiry, "SWEPT_AT_ONCE", 2)
    app, by, forget = App(tmp_path, ttl=timedelta(days=1)), set(), expiry.forget_thread
    for thread in range(5):
        app.say("My code word is marmalade.", thread)
    swept()
    wait(2)
    monkeypatch.setattr(
        expiry, "forget_thread", lambda *given: (by.add(threading.current_thread().name), forget(*given))
    )
    app.say("A new conversation.", "other")
    swept()
    assert by == {"langgraph-ctx sweep"}
    assert b"marmalade" not in stored_bytes(tmp_path) and len(app.records("other")) == 1


def test_an_expired_thread_that_returns_has_no_past(tmp_path, wait):
    app = App(tmp_path, ttl=timedelta(days=1))
    app.say("Help me with my accounts.")
    app.say("Always use the word marmalade.")
    chat(app)
    swept()
    wait(2)
    app.say("What is the word?")
    swept()
    assert "marmalade" not in app.seen and len(app.records()) == 1


def pass_days(store, wait, days):
    """The store has a clock of its own, so its rows are made older instead."""
    wait(days)
    if isinstance(store, SqliteStore):
        for row, expires in store.conn.execute("SELECT rowid, expires_at FROM store").fetchall():
            sooner = datetime.fromisoformat(expires) - timedelta(days=days)
            store.conn.execute("UPDATE store SET expires_at = ? WHERE rowid = ?", (str(sooner), row))
    else:
        store.conn.execute("UPDATE store SET expires_at = expires_at - %s", [timedelta(days=days)])
    store.sweep_ttl()


@pytest.fixture(params=["sqlite", "postgres"])
def expiring(request):
    ttl = {"default_ttl": 24 * 60}
    if request.param == "sqlite":
        yield SqliteStore(sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None), ttl=ttl)
        return
    with PostgresStore.from_conn_string(request.getfixturevalue("postgres"), ttl=ttl) as store:
        store.setup()
        yield store


def test_a_stores_own_time_to_live_takes_idle_threads_and_spares_live_ones(expiring, wait, monkeypatch):
    monkeypatch.setattr(expiry, "RENEWAL_WAIT", 60)
    app = App(expiring)
    app.engineer.memory.add("Ada keeps bees.", user="ada")
    app.say("My code word is quince.", "idle", "bo")
    chat(app, user="ada")
    before = app.transcript()
    for days in (0.05, 0.99, 0.5, 0.99):
        pass_days(expiring, wait, days)
        app.say("Still here.", user="ada")
    assert app.transcript()[: len(before)] == before and len(app.records()) == 16 and app.records("idle") == []
    assert [memory.text for memory in App(expiring).engineer.memory.list(user="ada")] == ["Ada keeps bees."]

    pass_days(expiring, wait, 1.11)
    assert expiring.search(("langgraph_ctx",)) == []
    with pytest.warns(ContextWarning, match="does not have the earlier messages"):
        app.say("Back again.", user="ada")
