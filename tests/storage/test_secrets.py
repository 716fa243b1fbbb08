import asyncio
import json
import re
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from datetime import date

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.store.sqlite import SqliteStore
from langgraph.store.sqlite.aio import AsyncSqliteStore

from langgraph_ctx import Compaction, ContextError, ContextWarning, Retrieval
from langgraph_ctx.storage.folder import FolderStore
from langgraph_ctx.storage.redaction import redacted_message
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import App, chat, png, slow_after_first, steps, stored_bytes, text

CARD = "4111 1111 1111 1234"
PEM = "BEGIN KEY\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nEND KEY"


def redact(words):
    words = re.sub(r'("api_key":\s*")[^"]+', r"\1[key]", words).replace(PEM, "[key]")
    return re.sub(r"\w+@ex\.com|\b(?:\d{4} ?){4}", "[X]", words)


def exchange(arguments, content, **fields):
    call = {"name": "look", "args": arguments, "id": "call"}
    return [AIMessage("", tool_calls=[call], id="asked"), ToolMessage(content, tool_call_id="call", id="got", **fields)]


@tool
def accounts(note: str, rows: int) -> str:
    """List accounts."""
    return json.dumps([{"account": f"acct_{n}", "api_key": f"SECRET{n}k", "state": "open"} for n in range(rows)])


@pytest.mark.parametrize("keep_channel", slow_after_first([False, True]))
@pytest.mark.parametrize("rows", [3, 400], ids=["digested", "shrunk"])
def test_a_secret_is_redacted_before_it_is_reworded_or_cut(tmp_path, rows, keep_channel):
    calls = [tool_call("accounts", note="x" * 5 * n + f" card {CARD} of the caller", rows=rows) for n in range(24)]
    app = App(tmp_path, calls, tools=[accounts], redact=redact, compaction=Compaction(keep_channel=keep_channel))
    app.say("Check each account and its api_key.")
    app.say("Which api_key has acct_1?")
    assert "SECRET" in text(app.requests[1])  # the model gets a message as it came
    assert not re.search(rb"SECRET|4111 1", stored_bytes(tmp_path))
    assert all("no longer in" not in text(app.engineer.rebuild(record)) for record in app.records())


def test_notes_and_summaries_are_made_from_redacted_text(tmp_path):
    summarizer = ScriptedModel(lambda request: " ".join(text(request).replace("@", " at ").split()[-400:]))
    note = tool_call("ctx_note", key="keys", text=PEM)
    calls = [note, *(tool_call("look", what=f"ada{n}@ex.com") for n in range(8))]
    app = App(
        tmp_path,
        calls,
        redact=lambda words: redact(words).replace("ex.com", ""),
        summarizer=summarizer,
        max_tokens=2500,
    )
    app.say("Look them all up.")
    assert summarizer.requests and "keys: [key]" in app.seen
    assert not re.search(rb"ex\.com|MIIEv", stored_bytes(tmp_path))


@dataclass
class Contact:
    address: str


def test_keys_numbers_and_nested_fields_are_redacted(tmp_path):
    arguments = {"card": 4111111111111234, "roles": {"a@ex.com": "admin", "b@ex.com": "guest"}, "api_key": "SECRET"}
    content = [{"type": "json", "json": {"id": "c@ex.com", "signature": "d@ex.com"}}, {"id": "e@ex.com"}]
    artifact = {"f@ex.com": Contact("g@ex.com"), "raw": b"h@ex.com", "day": date(2020, 1, 1), 7: {"i@ex.com"}}
    app = App(tmp_path, redact=redact)
    app.say([HumanMessage("Help me with my accounts.", additional_kwargs={"user": {"id": "j@ex.com"}})])
    app.say(exchange(arguments, content, artifact=artifact))
    chat(app)
    kept = {message.id: message for message in app.transcript()}
    assert not re.search(rb"@ex\.com|41111111|SECRET", stored_bytes(tmp_path))
    assert list(kept["asked"].tool_calls[0]["args"]["roles"].values()) == ["admin", "guest"]
    clean = {"[X]": {"address": "[X]"}, "raw": b"[X]", "day": date(2020, 1, 1), 7: ["[X]"]}
    assert kept["got"].artifact == clean


def test_files_and_what_a_provider_checks_are_not_redacted():
    picture, other = png(40, 40), "QUJD0123" * 9
    blocks = [
        {"type": "image", "base64": other, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "data": other}},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{other}"}},
        {"type": "text", "text": f"See ![it](data:image/png;base64,{picture})"},
    ]
    thinking = {"type": "thinking", "thinking": "hm", "signature": "s1g"}
    reply = AIMessage([thinking], tool_calls=[{"name": "look", "args": {}, "id": "call_1"}])
    for message in (ToolMessage(blocks, tool_call_id="c1", artifact={"shot": picture}), reply):
        assert redacted_message(message, lambda words: re.sub(r"(?<!base)(?<!base6)\d", "#", words)) is message


def test_a_digest_from_text_that_redact_failed_on_is_never_stored(tmp_path):
    offline = []

    def scanner(words):
        if offline:
            raise TimeoutError("the scanner is offline")
        return redact(words)

    app = App(tmp_path, [tool_call("accounts", note="", rows=3), "Done."] * 8, tools=[accounts], redact=scanner)
    offline.append(True)
    with pytest.warns(ContextWarning, match="the scanner is offline"):
        chat(app, 8)
    offline.clear()
    chat(app, 1)
    assert b"acct_1" in stored_bytes(tmp_path) and b"SECRET" not in stored_bytes(tmp_path)


@pytest.mark.parametrize("value", [{1: "a"}, {"day": date(2020, 1, 1)}, {}, {"ctx_packed": ["json", "e30="]}])
def test_evicted_arguments_and_artifacts_keep_their_types(tmp_path, value):
    app = App(tmp_path, redact=redact)
    app.say(["Help me with my accounts.", *exchange({"value": value}, "ok", artifact=value)])
    before = app.transcript()
    chat(app)
    assert "got" not in [message.id for message in app.channel()] and app.transcript()[: len(before)] == before


# Forgetting


def test_a_user_is_forgotten_whatever_scope_has_the_memories(tmp_path):
    app = App(tmp_path, retrieval=Retrieval(embeddings=False, scope=lambda _: "team red"))
    app.say("My code word is marmalade.", "a", "ada")
    app.say("My code word is quince.", "b", "bo")
    app.engineer.forget(user="ada")
    assert b"marmalade" not in stored_bytes(tmp_path) and b"quince" in stored_bytes(tmp_path)
    with pytest.warns(ContextWarning, match=r"may have missed threads.*forget\(thread="):
        app.engineer.forget(user="a name that the app keeps elsewhere")


def reading(path):
    reader = sqlite3.connect(path, isolation_level=None)
    reader.execute("BEGIN")
    reader.execute("SELECT count(*) FROM store").fetchall()
    return closing(reader)


def test_forget_beside_a_reader_says_so_and_finishes_by_itself(tmp_path):
    app = App(tmp_path)
    app.say("My code word is marmalade.")
    with reading(tmp_path / "store.sqlite"), pytest.warns(ContextWarning, match="still in SQLite's files"):
        app.engineer.forget(thread="t")
    deadline = time.monotonic() + 30
    while (tmp_path / "unpurged").exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert b"marmalade" not in stored_bytes(tmp_path)


def test_the_next_process_finishes_a_forget(tmp_path, monkeypatch):
    monkeypatch.setattr(FolderStore, "_purge_later", lambda self: None)  # this one ends first
    app = App(tmp_path)
    app.say("My code word is marmalade.")
    with reading(tmp_path / "store.sqlite"), pytest.warns(ContextWarning):
        app.engineer.forget(thread="t")
    App(tmp_path).records("another")
    assert b"marmalade" not in stored_bytes(tmp_path)


def test_forget_reaches_the_log_of_the_apps_own_sqlite_store(tmp_path):
    with SqliteStore.from_conn_string(str(tmp_path / "own.db")) as store:
        store.conn.execute("PRAGMA journal_mode=WAL")
        app = App(store)
        app.say("My code word is marmalade.")
        with reading(tmp_path / "own.db"), pytest.warns(ContextWarning, match="Call this again"):
            app.engineer.forget(thread="t")
        app.engineer.forget(thread="t")
        assert b"marmalade" not in stored_bytes(tmp_path)


def test_forget_reaches_the_log_of_an_async_sqlite_store(tmp_path):
    async def run():
        async with AsyncSqliteStore.from_conn_string(str(tmp_path / "own.db")) as store:
            await store.conn.execute("PRAGMA journal_mode=WAL")
            app = App(store)
            await app.graph.ainvoke({"messages": ["My code word is marmalade."]}, app.config())
            before = stored_bytes(tmp_path)
            await asyncio.to_thread(app.engineer.forget, thread="t")
            return before, stored_bytes(tmp_path)

    before, after = asyncio.run(run())
    assert b"marmalade" in before and b"marmalade" not in after


# engineer.scrub


@pytest.mark.parametrize("keep_channel", [False, True])
@pytest.mark.parametrize("secret", ["marmalade", re.compile(r"marm\w+"), lambda words: words.replace("marmalade", "*")])
def test_scrub_reaches_the_state_the_archive_memories_and_other_workers(tmp_path, secret, keep_channel):
    replies = [tool_call("ctx_note", key="word", text="marmalade"), tool_call("ctx_remember", text="It is marmalade.")]
    settings = {"compaction": Compaction(keep_channel=keep_channel), "max_tokens": 2500}
    app = App(tmp_path, [*replies, *steps(2)], **settings)
    app.say("Help me with my accounts, under the word marmalade.", user="ada")
    app.say(exchange({}, "\n".join(f"line {n} of the log" for n in range(3000)) + "\nmarmalade" + "\nmore" * 900))
    chat(app, user="ada")
    app.say("What was the word?", user="ada")
    before = app.transcript()

    App(tmp_path, saver=app.saver, **settings).engineer.scrub(app.graph, app.config(), secret)
    assert b"marmalade" not in stored_bytes(tmp_path)
    app.say("What was the word?", user="ada")
    assert "marmalade" not in app.seen + str(app.graph.get_state(app.config()).values) + str(app.transcript())
    assert b"marmalade" not in stored_bytes(tmp_path)
    assert [m.id for m in app.transcript()[:-2]] == [m.id for m in before] and "line 1500 " in str(app.transcript())


def test_scrub_finds_a_name_that_json_has_escaped_and_leaves_none_of_it_in_the_state(tmp_path):
    app = App(tmp_path, compaction=Compaction(keep_channel=True))
    app.say(["Help me with my accounts.", *exchange({}, json.dumps({"account": "acct_1", "owner": "José García"}))])
    chat(app, 6)
    app.engineer.scrub(app.graph, app.config(), "José García")
    assert "Garc" not in str(app.graph.get_state(app.config()).values) and b"Garc" not in stored_bytes(tmp_path)


def test_a_thread_id_that_is_used_again_is_not_its_first_users(tmp_path):
    app = App(tmp_path)
    app.say("My code word is marmalade.", user="ada")
    app.engineer.forget(thread="t", graph=app.graph, checkpoints=True)
    app.say("My code word is quince.", user="bo")
    app.engineer.forget(user="ada")
    assert len(app.records()) == 1


def test_scrub_has_an_async_form_and_names_what_is_wrong(tmp_path):
    app = App(tmp_path)
    app.say("My code word is marmalade.")
    asyncio.run(app.engineer.ascrub(app.graph, app.config(), "marmalade"))
    assert app.channel()[0].content == "My code word is [removed]."
    for secret in ("", re.compile("x*"), 7):
        with pytest.raises(ContextError, match="Say what to scrub"):
            app.engineer.scrub(app.graph, app.config(), secret)
    with pytest.raises(ContextError, match="has no messages"):
        app.engineer.scrub(app.graph, app.config("another"), "marmalade")
