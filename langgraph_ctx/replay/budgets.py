"""Replays the same conversations at several budgets, and recommends one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import NamedTuple

from langgraph_ctx.errors import BudgetError
from langgraph_ctx.messages.schemas import Schemas
from langgraph_ctx.messages.tokens import TokenCounter
from langgraph_ctx.providers.billing import Bill
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.replay.playback import unmanaged
from langgraph_ctx.replay.runner import Replayed, Totals, replay
from langgraph_ctx.replay.sample import Sample, count_calls, first_calls

ENOUGH_USABLE = 0.95
RANGE_SIZE = 5  # budgets
# The room is what the system prompt and tools leave of a budget.
LEAST_ROOM = 1_000  # our own tools, a digest and a step
LEAST_TOP_ROOM = 4_000  # so that short conversations still get distinct budgets
MOST_ROOM = 128_000  # with a system prompt and a reply, more would not fit common models
WIDEST_RANGE = 16  # the largest room over the smallest
TOP_PERCENTILE = 0.95  # of the unmanaged requests, so that one huge message does not set the range
ROUND_DIGITS = 2


@dataclass(frozen=True)
class Trial:
    """One budget. If it is too small to work, it has a `problem` and no results."""

    max_tokens: int
    results: Sequence[Replayed] = ()
    problem: str = ""

    @property
    def totals(self) -> Totals:
        return Totals.of(self.results)

    @property
    def cost(self) -> float:
        return self.totals.managed.cost


class Recommendation(NamedTuple):
    trial: Trial
    rule: str


class Comparison:
    """What every budget is measured on and against."""

    def __init__(self, sample: Sample) -> None:
        counter = TokenCounter()
        schemas = Schemas(counter)

        def fixed_tokens(conversation: Conversation) -> int:
            system = counter.message(conversation.system) if conversation.system else 0
            return system + sum(tool.tokens for tool in schemas.of(conversation.tools))

        self.sample = sample
        self.unmanaged = Bill.total(unmanaged(one, counter) for one in sample.conversations)
        self._largest_prompt = max((one for one in sample.source if one.turns()), key=fixed_tokens)
        self.fixed_tokens = fixed_tokens(self._largest_prompt)

    def choose_range(self) -> list[int]:
        """Round budgets at even ratios, up to one that nearly every unmanaged request fits."""
        sizes = sorted(charge.tokens for charge in self.unmanaged.charges)
        needed_room = sizes[int(len(sizes) * TOP_PERCENTILE)] - self.fixed_tokens
        top = min(max(needed_room, LEAST_TOP_ROOM), MOST_ROOM)
        bottom = max(top / WIDEST_RANGE, LEAST_ROOM)
        ratio = (top / bottom) ** (1 / (RANGE_SIZE - 1))
        rooms = [round(bottom * ratio**at) for at in range(RANGE_SIZE)]
        return [_rounded_up(self.fixed_tokens + room, room) for room in rooms]

    def trial(self, max_tokens: int, storage: Path, advance: Callable[[], None]) -> Trial:
        """`advance` is called once for each call of the sample, even if the budget is too small to make it."""
        played = 0

        def count(_: object) -> None:
            nonlocal played
            played += 1
            advance()

        try:
            # A budget must hold the largest system prompt and tools, which the sample may lack.
            replay([first_calls(self._largest_prompt, 1)], max_tokens, storage)
            return Trial(max_tokens, replay(self.sample.conversations, max_tokens, storage, count))
        except BudgetError as error:
            for _ in range(played, count_calls(self.sample.conversations)):
                advance()
            return Trial(max_tokens, problem=str(error))


def recommend(trials: Sequence[Trial]) -> Recommendation | None:
    """None if every budget is too small. Of two that are equal, the larger wins, since it drops less."""
    working = sorted((trial for trial in trials if not trial.problem), key=lambda trial: -trial.max_tokens)
    if not working:
        return None
    if working[0].totals.usable is None:
        return _by_cost_alone(working)
    target = f"what the next action needed was usable at least {ENOUGH_USABLE:.0%} of the time"
    if enough := [trial for trial in working if (trial.totals.usable or 0) >= ENOUGH_USABLE]:
        cheapest = min(enough, key=lambda trial: trial.cost)
        return Recommendation(cheapest, f"It is the cheapest budget tried at which {target}.")
    best = max(working, key=lambda trial: trial.totals.usable_calls)
    return Recommendation(
        best, f"It is the most usable budget tried, but try larger ones: none reached {ENOUGH_USABLE:.0%}."
    )


def _by_cost_alone(largest_first: Sequence[Trial]) -> Recommendation:
    """The cheapest budget also drops the most, so with no measure of that loss the choice leans to a larger one."""
    whole = largest_first[0].totals.unmanaged.cost
    best_saving = whole - min(trial.cost for trial in largest_first)
    if best_saving <= 0:
        return Recommendation(
            largest_first[0], "No budget tried saves anything, so it is the largest, which drops least."
        )
    chosen = next(trial for trial in largest_first if whole - trial.cost >= best_saving / 2)
    return Recommendation(chosen, "It is the largest budget tried that gives at least half of the best saving.")


def _rounded_up(budget: int, room: int) -> int:
    """To the leading digits of the room, so that budgets stay apart above a large system prompt."""
    unit: int = 10 ** (len(str(room)) - ROUND_DIGITS)
    return ceil(budget / unit) * unit
