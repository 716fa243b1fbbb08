"""Replays conversations through the pipeline, beside the unmanaged run."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from langgraph_ctx.engineer import ContextEngineer
from langgraph_ctx.errors import BudgetError
from langgraph_ctx.inspector.inspection import Inspection
from langgraph_ctx.inspector.recorded import open_storage, read_thread
from langgraph_ctx.messages.content import Request
from langgraph_ctx.messages.tokens import TokenCounter
from langgraph_ctx.providers.billing import Bill
from langgraph_ctx.providers.prices import Prices
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.replay.playback import Watch, play, unmanaged
from langgraph_ctx.replay.usable import Judge
from langgraph_ctx.storage.records import Record

LEAST_JUDGED = 20  # calls: a share of fewer says little


@dataclass(frozen=True)
class Totals:
    unmanaged: Bill
    managed: Bill
    boundaries: int
    shrunk: int
    judged_calls: int  # whose recorded action took identifiers or lines from the history
    usable_calls: int  # those of them whose request showed it all

    @staticmethod
    def of(parts: Sequence["Totals"]) -> "Totals":
        return Totals(
            unmanaged=Bill.total(part.unmanaged for part in parts),
            managed=Bill.total(part.managed for part in parts),
            boundaries=sum(part.boundaries for part in parts),
            shrunk=sum(part.shrunk for part in parts),
            judged_calls=sum(part.judged_calls for part in parts),
            usable_calls=sum(part.usable_calls for part in parts),
        )

    @property
    def usable(self) -> float | None:
        """The share of judged calls, or None where there are too few to measure it."""
        if self.judged_calls < LEAST_JUDGED:
            return None
        return self.usable_calls / self.judged_calls


@dataclass(frozen=True)
class Replayed(Totals):
    """One conversation. Its records and its archive are under `thread` in the storage folder."""

    name: str
    thread: str


def replay(
    conversations: Sequence[Conversation], max_tokens: int, storage: Path, watch: Watch | None = None
) -> list[Replayed]:
    """With default settings. `watch` is given each request as the model receives it."""
    boundaries: Counter[str] = Counter()
    shrunk: Counter[str] = Counter()

    def tally(record: Record) -> None:
        boundaries[record.thread] += record.boundary is not None
        shrunk[record.thread] += len({event.get("handle") for event in record.events if event["action"] == "shrunk"})

    engineer, counter = ContextEngineer(max_tokens, storage=storage, on_record=tally), TokenCounter()

    def replay_one(conversation: Conversation) -> Replayed:
        thread = f"replay-{uuid.uuid4().hex}"  # names repeat, within a file and between runs in one folder
        judge = Judge(conversation)
        were_usable: list[bool] = []

        def see(request: Request) -> None:
            if verdict := judge.verdict(request):
                were_usable.append(verdict.usable)
            if watch:
                watch(request)

        try:
            managed = play(conversation, [engineer.middleware()], thread=thread, counter=counter, watch=see)
        except BudgetError as error:
            raise BudgetError(f"conversation {conversation.name}: {error}", error.sections) from None
        return Replayed(
            name=conversation.name,
            thread=thread,
            unmanaged=unmanaged(conversation, counter),
            managed=managed,
            boundaries=boundaries[thread],
            shrunk=shrunk[thread],
            judged_calls=len(were_usable),
            usable_calls=sum(were_usable),
        )

    return [replay_one(conversation) for conversation in conversations]


def inspection(results: Sequence[Replayed], storage: Path, prices: Prices) -> Inspection:
    """The records that `replay` left in `storage`, under the conversations' names."""
    with open_storage(str(storage)) as store:
        return Inspection([read_thread(store, result.thread, result.name) for result in results], prices)
