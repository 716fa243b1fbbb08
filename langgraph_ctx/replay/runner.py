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
from langgraph_ctx.providers.billing import Bill
from langgraph_ctx.providers.prices import Prices
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.replay.playback import Watch, play, unmanaged
from langgraph_ctx.window.record import Record
from langgraph_ctx.window.tokens import TokenCounter


@dataclass(frozen=True)
class Replayed:
    """One conversation. Its records and its archive are under `thread` in the storage folder."""

    name: str
    thread: str
    unmanaged: Bill
    managed: Bill
    boundaries: int
    shrunk: int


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
    results = []
    for conversation in conversations:
        thread = f"replay-{uuid.uuid4().hex}"  # names repeat, within a file and between runs in one folder
        try:
            managed = play(conversation, [engineer.middleware()], thread=thread, counter=counter, watch=watch)
        except BudgetError as error:
            raise BudgetError(f"conversation {conversation.name}: {error}", error.sections) from None
        whole = unmanaged(conversation, counter)
        results.append(Replayed(conversation.name, thread, whole, managed, boundaries[thread], shrunk[thread]))
    return results


def inspection(results: Sequence[Replayed], storage: Path, prices: Prices) -> Inspection:
    """The records that `replay` left in `storage`, under the conversations' names."""
    with open_storage(str(storage)) as store:
        return Inspection([read_thread(store, result.thread, result.name) for result in results], prices)
