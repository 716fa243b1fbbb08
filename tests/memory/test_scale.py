"""Two worker processes: on one folder, and on PostgreSQL with a Chroma server."""

import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore

from langgraph_ctx.cli import main
from tests.memory.parts import ALLERGY, BERGEN, OSLO, Hashed, Worker, engineer_on, texts, vector_counts


def take_turns(first, second):
    """Each thread's turns alternate between the workers, through several boundaries."""
    remember = [["ctx_remember", {"text": "Drives a green car", "key": "vehicle"}]]
    first("say", message="The locker code is QX-7741.", thread="a", user="ann", calls=remember)
    second("say", message="My parcel is PB-2210.", thread="b", user="bob")
    for turn in range(8):
        for at, (thread, user) in enumerate([("a", "ann"), ("b", "bob")]):
            calls = [["look", {"what": f"{thread}{turn}"}]]
            seen = (first, second)[(turn + at) % 2](
                "say", message=f"Step {turn}", thread=thread, user=user, calls=calls
            )
            assert ("PB-2210" if user == "ann" else "QX-7741") not in seen
    assert second("boundaries", thread="a") >= 1
    transcript = first("transcript", thread="a")
    assert transcript == second("transcript", thread="a")
    assert [line for line in transcript if line.startswith("Step")] == [f"Step {turn}" for turn in range(8)]
    for worker in (first, second):
        seen = worker("say", message="Open it", thread="a", user="ann", calls=[["ctx_recall", {"query": "item_a0_7"}]])
        assert "holds item_a0_7 in good order" in seen
    assert "Drives a green car" in second("say", message="Which automobile?", thread="next month", user="ann")
    assert "green car" not in second("say", message="Which automobile?", thread="other", user="bob")

    correct = [["ctx_remember", {"text": "Drives a blue car", "key": "vehicle"}]]
    second("say", message="I had it painted.", thread="next month", user="ann", calls=correct)
    assert first("search", query="automobile", user="ann") == ["Drives a blue car"]

    for name, worker in (("first", first), ("second", second)):  # both at once
        worker.send("add", facts=["A shared fact", *(f"Fact {n} of the {name}" for n in range(25))], user="cy")
    assert first.receive()[0] == second.receive()[0]
    assert len(first("list", user="cy")) == len(second("list", user="cy")) == 51


@pytest.mark.slow
def test_workers_share_a_folder_and_the_second_is_told_to_start_a_server(tmp_path):
    sqlite3.connect(tmp_path / "checkpoints.sqlite").execute("PRAGMA journal_mode=WAL").connection.close()
    with Worker(folder=str(tmp_path)) as first, Worker(folder=str(tmp_path)) as second:
        take_turns(first, second)
        assert first.warnings == []
        [warning] = second.warnings
        assert "another process owns" in warning and "chroma run" in warning and "Retrieval(chroma=" in warning
        for user in ("ann", "cy"):
            second("forget", user=user)
        assert first("search", query="automobile", user="ann") == []
    for database in (tmp_path / "store.sqlite", tmp_path / "chroma" / "chroma.sqlite3"):
        with closing(sqlite3.connect(database)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    # The owner was killed. The next takes over, and deletes the vectors that the second could not.
    assert vector_counts(tmp_path)[0] > 0
    engineer_on(tmp_path, Hashed()).memory.add("Sees a doctor", user="dee")
    assert vector_counts(tmp_path) == [1]


def test_workers_take_turns_on_postgres_and_a_chroma_server(postgres, chroma, capsys):
    with PostgresSaver.from_conn_string(postgres) as saver, PostgresStore.from_conn_string(postgres) as store:
        saver.setup()
        store.setup()
        with (
            Worker(postgres=postgres, chroma=chroma.url) as first,
            Worker(postgres=postgres, chroma=chroma.url) as second,
        ):
            take_turns(first, second)
            assert (first("embedded", word="green"), second("embedded", word="green")) == (1, 0)
            assert (first("embedded", word="blue"), second("embedded", word="blue")) == (0, 1)
            assert first("reindex") == 52
            second("add", facts=["Sees a doctor"], user="dee")
            assert vector_counts(chroma) == [53]
            for user in ("ann", "cy"):
                second("forget", user=user)
            assert vector_counts(chroma) == [1]
            assert first.warnings == second.warnings == []
        assert texts(engineer_on(store).memory.list()) == ["Sees a doctor"]
    with psycopg.connect(postgres) as connection:
        everything = str(connection.execute("SELECT value::text FROM store").fetchall())
    assert "PB-2210" in everything and not any(word in everything for word in ("QX-7741", "green car", "blue car"))

    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main(["memory", "export", "--storage", postgres])
    assert ended.value.code == 0 and json.loads(capsys.readouterr().out)["text"] == "Sees a doctor"


def test_workers_agree_on_the_profile_extracted_memories_and_past_conversations(postgres, chroma):
    with PostgresSaver.from_conn_string(postgres) as saver, PostgresStore.from_conn_string(postgres) as store:
        saver.setup()
        store.setup()
    settings = {"postgres": postgres, "chroma": chroma.url, "learns": True}
    with Worker(**settings) as first, Worker(**settings) as second:
        first("say", message="My car is a green Volvo.", thread="a", user="ann")
        second("say", message=f"{OSLO}, and {ALLERGY}.", thread="d", user="ann")
        first("say", message=f"{BERGEN}.", thread="c", user="ann")
        for name, worker in (("first", first), ("second", second)):
            assert worker("list", user="ann") == ["Allergic to peanuts", "Lives in Bergen"]
            seen = worker("say", message="Which automobile?", thread=name, user="ann")
            assert "green Volvo" in seen and "Allergic to peanuts" in seen
            assert "Volvo" not in worker("say", message="Which automobile?", thread=f"bob's {name}", user="bob")
        first("forget", thread="a")
        assert "Volvo" not in second("say", message="Which automobile was it?", thread="second", user="ann")
        for user in ("ann", "bob"):
            second("forget", user=user)
        assert set(vector_counts(chroma)) == {0} and first.warnings == second.warnings == []
    with psycopg.connect(postgres) as connection:
        everything = str(connection.execute("SELECT prefix, value::text FROM store").fetchall())
    assert not any(word in everything for word in ("Volvo", "Oslo", "Bergen", "peanuts", ".talk"))
