"""Measures how a step's time and the disk grow over one long thread, under each context manager.

    python evals/growth.py [TRANSCRIPTS] [--steps 1000] [--runs 3] [--also deepagents] [--also langgraph-ctx-delta]

The agent runs its tool and checkpoints every step on SqliteSaver, so the times include LangGraph's work. The managers
take turns, each run in a new process, so that a busy spell of the machine falls on all of them.
"""

import sqlite3
import statistics
import time
from collections.abc import Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from evals.command import in_new_process, run_command
from evals.compare import MANAGERS, Run, count
from evals.tool_thread import BUDGET, MEGABYTE, STEPS_A_TURN, ToolThread, read_thread, turns_in
from langgraph_ctx import ContextError, DeltaMessagesState
from langgraph_ctx.cli.progress import progress
from langgraph_ctx.messages.tokens import PER_REQUEST
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.support.scratch import scratch_folder
from langgraph_ctx.testing import ScriptedModel

PEER, OURS, OURS_ON_DELTA, DEEPAGENTS = "summarization", "langgraph-ctx", "langgraph-ctx-delta", "deepagents"
FIFTHS = 5
CALLS_A_TURN = STEPS_A_TURN + 1  # with the closing reply
NODES_A_TURN = 1_000  # far more than any of these managers needs


class Figures(NamedTuple):
    early_ms: float  # a model call, over the second fifth of the thread
    late_ms: float  # over the last fifth
    megabytes: float


def time_turns(manager: str, thread: ToolThread, turns: int, folder: Path) -> list[float]:
    """The seconds of each turn."""
    script = [thread.turn(turn) for turn in range(turns)]
    replies = [message for messages in script for message in messages if isinstance(message, AIMessage)]
    tools = [thread.tool()]
    room = BUDGET - count([], tools) - PER_REQUEST
    run = Run(Conversation("growth", []), BUDGET, room, folder / "context", model=None)
    middleware = MANAGERS[OURS if manager == OURS_ON_DELTA else manager](run)
    config = {"configurable": {"thread_id": "growth"}, "recursion_limit": NODES_A_TURN}
    seconds = []
    with closing(sqlite3.connect(folder / "checkpoints.db", check_same_thread=False)) as database:
        agent: Any = create_agent(
            ScriptedModel(replies, keep=0),
            tools,
            middleware=middleware,
            state_schema=state_schema(manager),
            checkpointer=SqliteSaver(database),
        )
        for request, *_ in script:
            began = time.perf_counter()
            agent.invoke({"messages": [request]}, config)
            seconds.append(time.perf_counter() - began)
    return seconds


def state_schema(manager: str) -> Any:
    if manager == DEEPAGENTS:
        from deepagents.graph import DeepAgentState

        return DeepAgentState
    return DeltaMessagesState if manager == OURS_ON_DELTA else None


def figures(turn_seconds: Sequence[float], stored_bytes: int) -> Figures:
    fifth = len(turn_seconds) // FIFTHS
    ms_a_call = [1_000 * seconds / CALLS_A_TURN for seconds in turn_seconds]
    early, late = ms_a_call[fifth : 2 * fifth], ms_a_call[-fifth:]
    return Figures(statistics.mean(early), statistics.mean(late), stored_bytes / MEGABYTE)


def measure(manager: str, thread: ToolThread, turns: int) -> Figures:
    with scratch_folder() as folder:
        seconds = in_new_process(time_turns, manager, thread, turns, folder)
        return figures(seconds, sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()))


def medians(runs: Sequence[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*runs, strict=True)))


def show(rows: dict[str, Figures]) -> None:
    peer = rows[PEER]
    headings = ("early ms", "late ms", "MB", "late/early", "late/peer", "MB/peer")
    typer.echo(f"{'':<20}" + "".join(f"{heading:>12}" for heading in headings))
    for manager, row in rows.items():
        ratios = (row.late_ms / row.early_ms, row.late_ms / peer.late_ms, row.megabytes / peer.megabytes)
        cells = [f"{value:>12.1f}" for value in row] + [f"{ratio:>12.2f}" for ratio in ratios]
        typer.echo(f"{manager:<20}" + "".join(cells))
    typer.echo(f"Times are for a model call, over the second fifth and over the last. The peer is {PEER}.")


def growth(
    transcripts: Annotated[Path | None, typer.Argument(help="Gives the tool results, else made up.")] = None,
    steps: Annotated[int, typer.Option(min=FIFTHS * STEPS_A_TURN, help="The length of the thread.")] = 1_000,
    runs: Annotated[int, typer.Option(min=1, help="Figures are medians of so many runs.")] = 3,
    also: Annotated[list[str] | None, typer.Option(help=f"{DEEPAGENTS} or {OURS_ON_DELTA}. May be repeated.")] = None,
) -> None:
    """Time a model call early and late in one thread, and weigh what it leaves on disk."""
    for manager in also or ():
        if manager not in (DEEPAGENTS, OURS_ON_DELTA):
            raise ContextError(f"--also {manager} names no further manager. Use {DEEPAGENTS} or {OURS_ON_DELTA}.")
        if manager == DEEPAGENTS and not find_spec("deepagents"):
            raise ContextError("deepagents is not installed. Run pip install deepagents, or leave it out.")
    turns = turns_in(steps)
    thread = read_thread(transcripts)
    measured: dict[str, list[Figures]] = {manager: [] for manager in (PEER, OURS, *(also or ()))}
    with progress("Runs", runs * len(measured)) as advance:
        for _ in range(runs):
            for manager, found in measured.items():
                found.append(measure(manager, thread, turns))
                advance()
    typer.echo(f"{steps:,} steps at a budget of {BUDGET:,} tokens; runs for each median: {runs}")
    show({manager: medians(found) for manager, found in measured.items()})


if __name__ == "__main__":
    run_command(growth)
