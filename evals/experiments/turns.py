"""Twenty turns with and without a budget. Each states two facts and asks for one that was not asked for before."""

import random
from collections.abc import Iterator
from typing import Any

from evals.experiments.chat import Chat
from evals.experiments.facts import Fact, draw, remark
from evals.experiments.figures import BLUE, ORANGE, grouped, mean, share
from evals.experiments.harness import Experiment, Lab, Row

TURNS, BUDGET = 20, 600


def script(rng: random.Random) -> Iterator[tuple[Fact, str]]:
    facts, unasked = draw(rng, 2 * TURNS), list[Fact]()
    for new in zip(facts[::2], facts[1::2], strict=True):
        asked = rng.choice(unasked or new)  # from an earlier turn, once there is one
        unasked = [fact for fact in (*unasked, *new) if fact != asked]
        yield asked, f"{remark(rng)} {new[0].text} {new[1].text}\n\n{asked.question}"


def trial(lab: Lab, rng: random.Random) -> Iterator[Row]:
    turns = list(script(rng))
    for name, chat in {"whole history": Chat(lab.model), f"{BUDGET}-token budget": Chat(lab.model, BUDGET)}.items():
        for number, (fact, message) in enumerate(turns, 1):
            answer = chat.ask(fact, message)
            boundary = bool(chat.records and chat.records[-1].boundary)
            yield {"method": name, "turn": number, "boundary": boundary, **answer}


def report(rows: list[Row], figure: Any) -> list[str]:
    methods = grouped(rows, "method")
    panels = {"input": "Input tokens", "seconds": "Seconds", "shown": "Fact in the request, %", "correct": "Correct, %"}
    for axes, (key, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        factor = 100 if title.endswith("%") else 1
        for (name, group), colour, line in zip(methods.items(), (ORANGE, BLUE), ("-", "--"), strict=True):
            turns = grouped(group, "turn")
            axes.plot(list(turns), [factor * mean(one, key) for one in turns.values()], line, color=colour, label=name)
        axes.set(xlabel="Turn", xticks=[1, 5, 10, 15, 20], ylim=(-3, 103) if factor > 1 else (0, None))
        axes.set_title(title, fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return [
        f"{name}: {mean(group, 'input'):,.0f} tokens a turn and at most {max(row['input'] for row in group):,}, "
        f"{mean(group, 'cache_read') / max(mean(group, 'input'), 1):.0%} cached, {mean(group, 'seconds'):.1f} s, "
        f"{share(group, 'boundary').hits} boundaries, shown {share(group, 'shown')}, correct {share(group)}"
        for name, group in methods.items()
    ]


EXPERIMENT = Experiment("turns", "Tokens, latency and recall over 20 turns", 3, 2 * TURNS, trial, report)

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
