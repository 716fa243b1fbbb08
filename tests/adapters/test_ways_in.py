import asyncio
import re
import sqlite3
import warnings

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from langgraph_ctx import Compaction, ContextEngineer, ContextError, ContextWarning
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import WAYS, App, breaks, build, filler, look, names, shape, size, steps, text

pytestmark = pytest.mark.parametrize("way", WAYS)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_long_run_fits_and_loses_nothing(tmp_path, way, mode):
    app = App(tmp_path, steps(30), way)
    app.say("Audit the ledger.", mode=mode)
    app.check()
    assert all("Audit the ledger." in text(request) for request in app.requests)
    assert [m.content for m in app.transcript() if m.type == "tool"] == [filler(n) for n in range(30)]
    assert len(app.transcript()) == 62 and len(app.channel()) < 16
    records = app.records()
    assert breaks(app.requests) == [at for at, record in enumerate(records) if record.boundary]
    for record, request in zip(records, app.requests, strict=True):
        rebuilt = app.engineer.rebuild(record)
        assert (shape(rebuilt), rebuilt.tools) == (shape(request), request.tools)
        assert size(request) <= record.tokens == sum(record.sections.values()) <= 1500


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_the_model_opens_and_searches_what_was_evicted(tmp_path, way, mode):
    asks = [tool_call("ctx_recall", handle="m3"), tool_call("ctx_recall", query="item_2_7")]
    app = App(tmp_path, [*steps(20), *asks], way, max_tokens=2500)
    app.say("Audit the ledger.", mode=mode)
    opened, found = (request.messages[-1].content for request in app.requests[-2:])
    assert filler(0) not in text(app.requests[-3]) and filler(0) in opened
    assert "row 2.7 of the ledger" in found and "m7 " in found


def test_a_shrunk_result_is_read_whole_by_page_and_pages_are_not_shrunk(tmp_path, way):
    whole, pages = filler("big", 150), []

    @tool
    def dump() -> str:
        """Dump it."""
        return whole

    def reader(request):
        last = request.messages[-1].content
        if paged := re.match(r"\[m3, output of dump, page (\d+) of (\d+)\]\n", last):
            pages.append(last[paged.end() :])
            return "Read." if paged[1] == paged[2] else tool_call("ctx_recall", handle="m3", page=int(paged[1]) + 1)
        return (
            tool_call("ctx_recall", handle=re.search(r"m\d+", last)[0]) if "ctx_recall" in last else tool_call("dump")
        )

    app = App(tmp_path, reader, way, [dump])
    app.say("Read the dump.")
    app.check()
    assert "".join(pages) == whole and len(pages) > 5
    assert [m.content for m in app.transcript()][2] == whole


def test_only_replies_and_results_are_streamed(tmp_path, way):
    app = App(tmp_path, steps(15), way)
    stream = app.graph.stream(
        {"messages": ["Audit."]}, app.config(), stream_mode=["messages", "updates"], subgraphs=True
    )
    events = list(stream)
    messages = [event[0] for _, mode, event in events if mode == "messages"]
    assert any(record.boundary for record in app.records())
    assert {m.type for m in messages} == {"AIMessageChunk", "tool"}
    assert sum(m.type == "tool" for m in messages) == 15
    assert {namespace for namespace, _, _ in events} == {()}
    updates = [u for _, mode, event in events if mode == "updates" for n, u in event.items() if n in ("model", "agent")]
    assert [update["messages"][-1].type for update in updates] == ["ai"] * 16


def test_interrupt_and_resume_in_a_new_process_archives_each_message_once(tmp_path, way):
    @tool
    def ask() -> str:
        """Ask a person."""
        return interrupt("sure?")

    def start(replies):
        saver = SqliteSaver(sqlite3.connect(tmp_path / "checkpoints.db", check_same_thread=False))
        return App(tmp_path / "ctx", replies, way, [look, ask], saver=saver)

    first = start([*steps(12), tool_call("ask")])
    assert "__interrupt__" in first.say("Audit.")
    second = start([tool_call("ctx_recall", handle="m3"), *steps(12, 12)])
    second.graph.invoke(Command(resume="yes"), second.config())
    second.check()
    assert breaks([first.requests[-1], second.requests[0]]) == [] or second.records()[13].boundary
    assert "row 0.0" in second.requests[1].messages[-1].content
    ids = [m.id for m in second.transcript()]
    assert len(ids) == len(set(ids)) == 2 + 2 * 26


def test_an_async_checkpointer(tmp_path, way):
    async def main():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "checkpoints.db")) as saver:
            app = App(tmp_path / "ctx", steps(12), way, saver=saver)
            events = app.graph.astream_events({"messages": ["Audit."]}, app.config())
            started = {event["name"] async for event in events if event["event"] == "on_chain_start"}
            return started, await app.engineer.atranscript(app.graph, app.config())

    started, transcript = asyncio.run(main())
    assert len(transcript) == 26 and {"select", "order", "budget", "compact", "retrieve"} <= started


@pytest.mark.parametrize("lacks", ["store", "checkpointer", "durable store"])
def test_without_an_archive_the_channel_stays_whole(tmp_path, way, lacks):
    durable = SqliteSaver(sqlite3.connect(tmp_path / "checkpoints.db", check_same_thread=False))
    storage = {"store": None, "checkpointer": tmp_path / "ctx", "durable store": InMemoryStore()}[lacks]
    app = App(
        storage, [*steps(15), tool_call("ctx_recall", handle="m3")], way, saver=lacks != "checkpointer" and durable
    )
    with pytest.warns(ContextWarning, match="channel is the archive") as caught:
        result = app.say("Audit.")
    app.check()
    assert len(caught) == 1 and len(result["messages"]) == 34
    assert "<ctx_digest>" in app.seen and "row 0.0" in app.requests[-1].messages[-1].content
    assert len(breaks(app.requests)) < 8


def test_keep_channel_is_silent(tmp_path, way):
    app = App(tmp_path, steps(15), way, compaction=Compaction(keep_channel=True))
    with warnings.catch_warnings():
        warnings.simplefilter("error", ContextWarning)
        app.say("Audit.")
    app.check()
    assert app.channel() == app.transcript() and len(app.channel()) == 32


def test_the_graphs_own_store_is_the_default(way):
    from langgraph.checkpoint.memory import InMemorySaver

    engineer, config = ContextEngineer(1500), {"configurable": {"thread_id": "a.b"}}
    graph = build(
        way, engineer, ScriptedModel([*steps(15), "Done."]), [look], checkpointer=InMemorySaver(), store=InMemoryStore()
    )
    assert len(graph.invoke({"messages": [HumanMessage("Audit.")]}, config)["messages"]) < 16
    assert len(engineer.transcript(graph, config)) == 32 and len(engineer.records("a.b")) == 16


def test_with_our_tools_off_the_model_is_not_pointed_to_them(tmp_path, way):
    engineer, model = ContextEngineer(1500, storage=tmp_path, tools=False), ScriptedModel([*steps(10), "Done."])
    with pytest.warns(ContextWarning):
        build(way, engineer, model, [look]).invoke({"messages": [HumanMessage(filler("task", 300))]})
    assert all(names(request) == ["look"] and "ctx_recall" not in text(request) for request in model.requests)


def test_a_name_collision_is_an_error(tmp_path, way):
    @tool
    def ctx_recall() -> str:
        """The app's own."""
        return ""

    with pytest.raises(ContextError, match="Rename the app's tool"):
        App(tmp_path, [], way, [ctx_recall]).say("Hello there.")


def test_equal_messages_keep_their_own_handles_in_the_record(way, tmp_path):
    app = App(tmp_path, way=way)
    for _ in range(3):
        app.say("Go on.")
    assert [part.handle for part in app.records()[-1].parts if part.handle] == ["m1", "m2", "m3", "m4", "m5"]
