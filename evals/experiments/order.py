"""Does putting the best-ranked facts at both ends, as a recall block does, beat a random order?

The ranking is given, not computed: the fact asked for has each of the first four ranks in turn.
"""

import random
from collections.abc import Iterator
from typing import Any

from evals.experiments.facts import draw, listed
from evals.experiments.figures import BLUE, GREY, ORANGE, accuracy_bars, grouped, share
from evals.experiments.harness import Experiment, Lab, Row
from langgraph_ctx.memory.recall_block import both_ends

FACTS, RANKS = 20, 4


def trial(lab: Lab, rng: random.Random) -> Iterator[Row]:
    ranked = draw(rng, FACTS)
    orders: dict[str, Any] = {"U-shaped": both_ends(ranked), "random": rng.sample(ranked, FACTS), "best first": ranked}
    for name, facts in orders.items():
        for rank, fact in enumerate(ranked[:RANKS], 1):
            yield {"order": name, "rank": rank, "position": facts.index(fact) + 1, **lab.ask(fact, listed(facts, fact))}


def report(rows: list[Row], figure: Any) -> list[str]:
    orders = grouped(rows, "order")
    overall, by_rank = figure.subplots(1, 2)
    accuracy_bars(overall, orders)
    for (name, group), colour in zip(orders.items(), (BLUE, ORANGE, GREY), strict=True):
        ranks = grouped(group, "rank")
        by_rank.plot(list(ranks), [share(one).percent for one in ranks.values()], "o-", color=colour, label=name)
    by_rank.set(xlabel="Rank of the fact asked for", ylabel="Correct, %", xticks=range(1, RANKS + 1), ylim=(-3, 103))
    by_rank.legend(frameon=False)
    pairs = [(u["correct"], r["correct"]) for u, r in zip(orders["U-shaped"], orders["random"], strict=True)]
    alone = f"right only when U-shaped: {pairs.count((True, False))}; only when random: {pairs.count((False, True))}"
    return [*(f"{name}: {share(group)}" for name, group in orders.items()), alone]


EXPERIMENT = Experiment("order", "U-shaped order against random order", 10, 3 * RANKS, trial, report)

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
