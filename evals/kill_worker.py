"""Kills a worker at random moments, and checks that every checkpointed message is in the transcript exactly once.

python evals/kill_worker.py FOLDER_OR_POSTGRES_URL [--kills 200] [--seed 0]
"""

import argparse
import multiprocessing
import random
import sqlite3
import sys
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver

from langgraph_ctx import ContextEngineer, Request, Retrieval
from langgraph_ctx.testing import ScriptedModel, tool_call

KILLS_A_THREAD = 20


@dataclass
class Result:
    kills: int
    messages: int
    boundaries: int
    problems: list[str]


@tool
def read(page: int) -> str:
    """Read a page."""
    lines = 400 if page % 7 == 0 else 25  # some pages must be shrunk
    return "\n".join(f"line {n} of page {page} says little" for n in range(lines))


def reply(request: Request) -> str | AIMessage:
    return "Done." if random.random() < 0.15 else tool_call("read", page=random.randrange(10_000))


@contextmanager
def opened(target: str, answer: Any = reply) -> Iterator[tuple[ContextEngineer, Any]]:
    def app(saver: Any, storage: Any) -> tuple[ContextEngineer, Any]:
        engineer = ContextEngineer(1_500, storage=storage, retrieval=Retrieval(embeddings=False))
        saver.setup()
        model = ScriptedModel(answer, keep=1)
        return engineer, create_agent(model, [read], middleware=[engineer.middleware()], checkpointer=saver)

    if "://" not in target:
        Path(target).mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(Path(target, "checkpoints.db"), check_same_thread=False)) as connection:
            yield app(SqliteSaver(connection), Path(target, "context"))
        return
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.store.postgres import PostgresStore

    with PostgresSaver.from_conn_string(target) as saver, PostgresStore.from_conn_string(target) as store:
        store.setup()
        yield app(saver, store)


def work(target: str, config: RunnableConfig, started: Any, turns: int) -> None:
    def answer(request: Request) -> str | AIMessage:
        started.set()  # not before the first call, or most kills would land in start-up
        return reply(request)

    with opened(target, answer) as (_, agent):
        if agent.get_state(config).tasks:
            agent.invoke(None, config)
        for _ in range(turns):
            agent.invoke({"messages": [HumanMessage(f"Read on, part {uuid.uuid4().hex}.")]}, config)


def check(target: str, config: RunnableConfig) -> tuple[int, int, list[str]]:
    """Compares the transcript with every message that any checkpoint of the thread ever held."""
    with opened(target) as (engineer, agent):
        first: dict[str, Any] = {}
        for saved in reversed(list(agent.checkpointer.list(config))):
            for message in saved.checkpoint["channel_values"].get("messages", ()):
                first.setdefault(message.id, message.content)
        transcript = engineer.transcript(agent, config)
        boundaries = sum(bool(record.boundary) for record in engineer.records(config["configurable"]["thread_id"]))
    times, found = Counter(m.id for m in transcript), {m.id: m.content for m in transcript}
    problems = [f"{id} is in the transcript {times[id]} times" for id in first if times[id] != 1]
    problems += [f"{id} has changed" for id, content in first.items() if found.get(id, content) != content]
    if [m.id for m in transcript if m.id in first] != list(first) and not problems:
        problems.append("the transcript is out of order")
    return len(first), boundaries, problems


def run(target: str, kills: int, seed: int) -> Result:
    chance, result = random.Random(seed), Result(kills, 0, 0, [])
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["langchain.agents", "langgraph_ctx.engineer", "langgraph.checkpoint.sqlite"])
    for done in range(0, kills, KILLS_A_THREAD):
        config: RunnableConfig = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10_000}
        for _ in range(min(KILLS_A_THREAD, kills - done)):
            started = processes.Event()
            worker = processes.Process(target=work, args=(target, config, started, 1_000))
            worker.start()
            while not started.wait(0.2) and worker.is_alive():
                pass
            time.sleep(chance.uniform(0, 0.3))
            if not worker.is_alive():
                result.problems.append(f"a worker stopped by itself, with exit code {worker.exitcode}")
            worker.kill()
            worker.join()
            result.problems += check(target, config)[2]
        messages, boundaries, _ = check(target, config)
        result.messages, result.boundaries = result.messages + messages, result.boundaries + boundaries
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    outcome = run(options.target, options.kills, options.seed)
    print(outcome)
    sys.exit(bool(outcome.problems))
