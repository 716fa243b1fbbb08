"""Recalling the memories that bear on a question, against putting all 100 into the system prompt."""

import random
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import HumanMessage, SystemMessage

from evals.experiments.chat import USER, Chat
from evals.experiments.facts import SYSTEM, draw
from evals.experiments.figures import accuracy_bars, bars, grouped, mean, share
from evals.experiments.harness import Experiment, Lab, Row
from langgraph_ctx.providers.billing import CACHE_READ

TOPICS, PEOPLE, QUESTIONS, BUDGET = 20, 5, 20, 2_000


def trial(lab: Lab, rng: random.Random) -> Iterator[Row]:
    facts = draw(rng, TOPICS, PEOPLE)
    asked = rng.sample(facts, QUESTIONS)
    everything = SystemMessage("\n".join([SYSTEM, *(fact.text for fact in facts)]))
    for fact in asked:
        yield {"loading": "every memory", **lab.ask(fact, [everything, HumanMessage(fact.question)])}
    chat = Chat(lab.model, BUDGET)
    for fact in facts:
        chat.engineer.memory.add(fact.text, user=USER)
    for number, fact in enumerate(asked):
        yield {"loading": "dynamic", **chat.ask(fact, config=chat.config(f"question {number}"))}


def cost(rows: list[Row]) -> float:
    """Of a question's input, where an uncached token costs 1."""
    return mean(rows, "input") - (1 - CACHE_READ) * mean(rows, "cache_read")


def report(rows: list[Row], figure: Any) -> list[str]:
    ways = grouped(rows, "loading")
    tokens, accuracy, costs = figure.subplots(1, 3, sharey=True)
    bars(tokens, "Input tokens a question\n(the cost with no cache)", {n: mean(g, "input") for n, g in ways.items()})
    accuracy_bars(accuracy, ways, shown=True)
    bars(
        costs,
        f"Cost with the server's cache\n(a cached token costs {CACHE_READ})",
        {n: cost(g) for n, g in ways.items()},
    )
    return [
        f"{name}: {mean(group, 'input'):,.0f} tokens, cost {cost(group):,.0f} with the cache, "
        f"shown {share(group, 'shown')}, correct {share(group)}"
        for name, group in ways.items()
    ]


EXPERIMENT = Experiment("memory", "Dynamic loading against loading all 100 memories", 2, 2 * QUESTIONS, trial, report)

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
