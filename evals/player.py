"""Plays conversations to an agent that has our middleware at its default settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from langgraph_ctx import BudgetError, ContextEngineer, ContextError
from langgraph_ctx.messages.tokens import TokenCounter
from langgraph_ctx.providers.billing import Bill
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.replay.playback import Watch, play
from langgraph_ctx.support.scratch import scratch_folder


class Player:
    """Each conversation gets a thread of its own."""

    def __init__(self, budget: int, folder: Path) -> None:
        self._budget = budget
        self._middleware = ContextEngineer(budget, storage=folder).middleware()
        self._counter = TokenCounter()
        self._bills: list[Bill] = []

    def play(self, conversation: Conversation, watch: Watch) -> None:
        """`watch` is given each request as the model receives it."""
        thread = str(len(self._bills))
        try:
            bill = play(conversation, [self._middleware], thread=thread, counter=self._counter, watch=watch)
        except BudgetError as error:
            raise ContextError(f"{conversation.name}: {error}") from None
        self._bills.append(bill)

    def sizes(self) -> str:
        """A line for the report, on all the requests so far."""
        bill = Bill.total(self._bills)
        over = bill.over(self._budget)
        return f"{over:,} of {bill.calls:,} requests were over budget; the largest had {bill.largest:,} tokens."


@contextmanager
def new_player(budget: int) -> Iterator[Player]:
    with scratch_folder() as folder:
        yield Player(budget, folder)
