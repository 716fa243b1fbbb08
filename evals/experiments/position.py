"""Does a fact's place among 20 change how often the model finds it?"""

import random
from collections.abc import Iterator
from typing import Any

from evals.experiments.facts import draw, listed
from evals.experiments.figures import BLUE, grouped, share
from evals.experiments.harness import Experiment, Lab, Row

FACTS, BAND = 20, 4


def trial(lab: Lab, rng: random.Random) -> Iterator[Row]:
    facts = draw(rng, FACTS)
    for position, fact in enumerate(facts, 1):
        yield {"position": position, **lab.ask(fact, listed(facts, fact))}


def report(rows: list[Row], figure: Any) -> list[str]:
    shares = {position: share(group) for position, group in grouped(rows, "position").items()}
    axes = figure.subplots()
    low, high = zip(*(one.interval for one in shares.values()), strict=True)
    axes.fill_between(list(shares), low, high, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(list(shares), [one.percent for one in shares.values()], "o-", color=BLUE)
    axes.set(xlabel="Position of the fact", ylabel="Correct, % (95% interval)", xticks=list(shares), ylim=(-3, 103))
    return [
        f"positions {first} to {first + BAND - 1}: {share([r for r in rows if 0 <= r['position'] - first < BAND])}"
        for first in range(1, FACTS, BAND)
    ]


EXPERIMENT = Experiment("position", "Accuracy by a fact's position among 20", 10, FACTS, trial, report)

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
