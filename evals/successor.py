"""Measures whether the last requests before a cut show what a successor would need to carry on.

    python evals/successor.py TRANSCRIPTS LABELS --room 12000 --last 10

Each labelled run is played up to its cut. A fact scores the share of the last calls that show its evidence verbatim,
among those whose history had the evidence and no longer fitted. See docs/benchmarks.md for the layout of LABELS.
"""

import statistics
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer
from langchain_core.messages import BaseMessage
from pydantic import BaseModel, Field, StringConstraints

from evals.command import run_command
from evals.compare import MANAGERS, Run, fixed_tokens, read_all
from evals.labelled import read_rows
from langgraph_ctx import BudgetError, ContextError, Request
from langgraph_ctx.cli.progress import progress
from langgraph_ctx.messages.tokens import TokenCounter
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.replay.playback import play, unmanaged
from langgraph_ctx.replay.usable import Context, visible
from langgraph_ctx.support.scratch import scratch_folder
from langgraph_ctx.support.text import single_spaced

COMPARED = ("masking", "langgraph-ctx")
LAYOUT = 'lines of {"run", "call", "facts": [{"kind", "evidence": [["a quotation", "one near it"]]}]}'
_COUNTER = TokenCounter()

Quotation = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Passage = Annotated[list[Quotation], Field(min_length=1)]  # its quotations must stand near the first


class Fact(BaseModel):
    kind: str = "unsorted"
    evidence: list[Passage] = Field(min_length=1)  # any one will do

    def is_in(self, text: str) -> bool:
        """`text` is single-spaced."""
        return any(Context(first, tuple(others)).is_in(text) for first, *others in self.evidence)


class Labels(BaseModel):
    run: str
    call: int = Field(ge=1)  # the last model call before the successor takes over
    facts: list[Fact]


@dataclass(frozen=True)
class Cut:
    conversation: Conversation  # up to the cut
    facts: list[tuple[Fact, int]]  # each with the first call, from 0, whose history has its evidence


def read_cuts(transcripts: Path, labels: Path) -> list[Cut]:
    runs = {conversation.name: conversation for conversation in read_all(transcripts, limit=None)}
    cuts = []
    for row, place in read_rows(labels, Labels, LAYOUT):
        if row.run not in runs:
            raise place.error(f"{transcripts} has no run with the id {row.run}. Give the runs that were labelled.")
        calls = len(runs[row.run].turns())
        if row.call > calls:
            raise place.error(f"{row.run} has {calls:,} model calls. Give a call from 1 to that.")
        conversation = up_to(runs[row.run], row.call)
        facts = []
        for number, fact in enumerate(row.facts, start=1):
            known = first_known(fact, conversation)
            if known is None:
                raise place.error(f"no message before the cut has the evidence of fact {number}. Quote it exactly.")
            facts.append((fact, known))
        cuts.append(Cut(conversation, facts))
    return cuts


def up_to(conversation: Conversation, call: int) -> Conversation:
    """Without that call's reply and all that follows."""
    messages: list[BaseMessage] = [conversation.system] if conversation.system else []
    for turn in conversation.turns()[:call]:
        messages += filter(None, [*turn.arrived, turn.reply])
    return replace(conversation, messages=messages[:-1])


def first_known(fact: Fact, conversation: Conversation) -> int | None:
    last_reply = None
    for call, turn in enumerate(conversation.turns()):
        new = filter(None, [last_reply, *turn.arrived])
        if any(fact.is_in(single_spaced(visible([message]))) for message in new):
            return call
        last_reply = turn.reply
    return None


def requests_under(manager: str, conversation: Conversation, budget: int, room: int) -> list[Request]:
    requests: list[Request] = []
    with scratch_folder() as folder:
        middleware = MANAGERS[manager](Run(conversation, budget, room, folder, model=None))
        try:
            play(conversation, middleware, thread="successor", counter=_COUNTER, watch=requests.append)
        except BudgetError as error:
            raise ContextError(f"run {conversation.name}: {error}") from None
    return requests


def score(manager: str, cut: Cut, room: int, last: int) -> list[tuple[Fact, float]]:
    """Empty if the history still fits at the cut."""
    conversation = cut.conversation
    budget = room + fixed_tokens(conversation)
    whole = unmanaged(conversation, _COUNTER).charges
    judged = [call for call, charge in enumerate(whole) if charge.tokens > budget][-last:]
    if not judged:
        return []
    requests = requests_under(manager, conversation, budget, room)
    texts = {call: single_spaced(visible(requests[call].messages)) for call in judged}
    scores = []
    for fact, known in cut.facts:
        shown = [fact.is_in(text) for call, text in texts.items() if call >= known]
        scores.append((fact, statistics.fmean(shown)))
    return scores


def show(manager: str, scores: list[tuple[Fact, float]]) -> None:
    by_kind: defaultdict[str, list[float]] = defaultdict(list)
    for fact, share in scores:
        by_kind[fact.kind].append(share)
    typer.echo(f"{manager}: {statistics.mean(share for _, share in scores):.1%} of {len(scores):,} facts")
    for kind, shares in sorted(by_kind.items()):
        typer.echo(f"  {kind}: {statistics.mean(shares):.1%} of {len(shares):,}")


def successor(
    transcripts: Annotated[Path, typer.Argument(help="A folder of files that `langgraph-ctx replay` reads, or one.")],
    labels: Annotated[Path, typer.Argument(help="JSON Lines: a run, its cut and its facts on each line.")],
    room: Annotated[int, typer.Option(min=1, help="The budget beyond the system prompt and tools.")] = 12_000,
    last: Annotated[int, typer.Option(min=1, help="How many calls up to the cut are judged.")] = 10,
) -> None:
    """Give the share of labelled facts whose evidence is in the last requests, under masking and langgraph-ctx."""
    cuts = read_cuts(transcripts, labels)
    scores: dict[str, list[tuple[Fact, float]]] = {manager: [] for manager in COMPARED}
    with progress("Runs", len(cuts)) as advance:
        for cut in cuts:
            for manager, found in scores.items():
                found += score(manager, cut, room, last)
            advance()
    if not any(scores.values()):
        raise ContextError("No run with facts outgrows the budget before its cut. Give a smaller --room.")
    for manager, found in scores.items():
        show(manager, found)


if __name__ == "__main__":
    run_command(successor)
