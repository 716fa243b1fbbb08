"""Many threads at once, a killed worker, a full disk, and the delta channel."""

import asyncio
import re
import sqlite3
import threading

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from evals import kill_worker
from langgraph_ctx import ContextEngineer, ContextWarning, DeltaMessagesState
from langgraph_ctx.messages.tokens import TokenCounter
from langgraph_ctx.storage.folder import FolderStore
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import WORDS_ALONE, App, filler, look, size, steps, text


@pytest.mark.slow
def test_200_async_threads_see_only_their_own_text_and_leave_the_loop_free(tmp_path, monkeypatch):
    on_loop = []
    for owner, name, real in ((FolderStore, "batch", FolderStore.batch), (TokenCounter, "text", TokenCounter.text)):

        def watched(*args, real=real, name=name):
            if threading.current_thread() is threading.main_thread():
                on_loop.append(name)
            return real(*args)

        monkeypatch.setattr(owner, name, watched)

    def reply(request):
        who, last = re.search(r"owner\d+x", text(request))[0], request.messages[-1]
        if last.type == "human":
            return tool_call("ctx_recall", query="ledger")
        return tool_call("look", what=who) if last.name == "ctx_recall" else "Done."

    app = App(tmp_path, reply, max_tokens=1200)

    async def main():
        histories = ([("user", filler(f"owner{n}x", 8 + k)) for k in range(6)] for n in range(200))
        await asyncio.gather(*(app.graph.ainvoke({"messages": h}, app.config(n)) for n, h in enumerate(histories)))

    asyncio.run(main())
    assert not on_loop and len(app.requests) == 600
    assert all(len(set(re.findall(r"owner\d+x", text(request)))) == 1 for request in app.requests)
    assert all(app.records(n)[0].boundary for n in range(200))


@pytest.mark.slow
def test_a_killed_worker_loses_and_doubles_nothing_on_sqlite(tmp_path):
    result = kill_worker.run(str(tmp_path), kills=8, seed=1)
    assert result.problems == [] and result.boundaries > 0


def test_a_killed_worker_loses_and_doubles_nothing_on_postgres(postgres):
    result = kill_worker.run(postgres, kills=8, seed=1)
    assert result.problems == [] and result.boundaries > 0


def test_a_full_disk_during_a_boundary_keeps_every_message(tmp_path):
    store = FolderStore(tmp_path)
    app = App(store, [*steps(3), "Done.", *steps(25, 3)])
    app.say("Audit.")
    store._current().connection.execute("PRAGMA max_page_count=1")  # SQLite now answers as on a full disk
    with pytest.warns(ContextWarning, match="archive cannot be used"):
        app.say("Go on.")
    app.check()
    restarted = App(tmp_path, saver=app.saver)
    restarted.say("Once more.")
    assert [m.content for m in restarted.transcript() if m.type == "tool"] == [filler(n) for n in range(28)]
    assert len(restarted.channel()) < 14


@pytest.mark.slow
def test_the_delta_channel_stores_less_and_gives_the_same_transcript(tmp_path):
    def run(name, **options):
        saver = SqliteSaver(sqlite3.connect(tmp_path / f"{name}.db", check_same_thread=False))
        engineer = ContextEngineer(5000, storage=tmp_path / name, retrieval=WORDS_ALONE)
        model = ScriptedModel([reply for turn in range(6) for reply in (*steps(8, 8 * turn), "Done.")])
        agent = create_agent(model, [look], middleware=[engineer.middleware()], checkpointer=saver, **options)
        config = {"configurable": {"thread_id": "t"}}
        for turn in range(6):
            agent.invoke({"messages": [{"role": "user", "content": f"Part {turn}."}]}, config)
        assert max(map(size, model.requests)) <= 5000
        stored = saver.conn.execute("SELECT sum(length(checkpoint)) FROM checkpoints").fetchone()[0]
        return [m.content for m in engineer.transcript(agent, config)], stored

    plain, delta = run("plain"), run("delta", state_schema=DeltaMessagesState)
    assert plain[0] == delta[0] and len(delta[0]) == 108 and delta[1] < plain[1] / 2


@pytest.mark.slow
def test_a_deep_agent(tmp_path):
    from deepagents import create_deep_agent

    engineer = ContextEngineer(9000, storage=tmp_path, retrieval=WORDS_ALONE)
    model = ScriptedModel([*steps(50), tool_call("ctx_recall", handle="m3"), "Done."])
    agent = create_deep_agent(model, [look], middleware=[engineer.middleware()], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    agent.invoke({"messages": [{"role": "user", "content": "Audit."}]}, config)
    assert max(map(size, model.requests)) <= 9000 and "row 0.0" in model.requests[-1].messages[-1].content
    assert any(record.boundary for record in engineer.records("t")) and len(engineer.transcript(agent, config)) == 104
