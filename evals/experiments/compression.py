"""The three strategies on one scripted conversation of 50 turns, in which each side states ten facts."""

import random
from collections.abc import Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage

from evals.experiments.chat import Chat
from evals.experiments.facts import Fact, draw, remark, small_reply
from evals.experiments.figures import accuracy_bars, bars, grouped, mean, share
from evals.experiments.harness import Experiment, Lab, Row
from langgraph_ctx import Budget, Compaction
from langgraph_ctx.messages.tokens import TokenCounter
from langgraph_ctx.providers.usage import reported_usage
from langgraph_ctx.strategies import Selective, Summarize

TURNS, FACTS, BUDGET = 50, 20, 800
METHODS = ("whole history", "structured", "selective", "summarization", "structured + recall")


class Meter(BaseCallbackHandler):
    """Adds up the summarizer's tokens."""

    tokens = 0

    def on_llm_end(self, response: Any, **kwargs: Any) -> None:
        usage = reported_usage(response.generations[0][0].message)
        self.tokens += usage.get("input", 0) + usage.get("output", 0)


def conversation(rng: random.Random) -> tuple[list[list[str]], dict[Fact, str]]:
    turns, speakers = [[remark(rng), small_reply(rng)] for _ in range(TURNS)], {}
    places = rng.sample(range(TURNS - 1), FACTS)
    for number, (fact, at) in enumerate(zip(draw(rng, FACTS), places, strict=True)):
        turns[at][number % 2] += f" {fact.text}"
        speakers[fact] = ("user", "assistant")[number % 2]
    return turns, speakers


def chat_for(method: str, lab: Lab, meter: Meter) -> Chat:
    if method == "whole history":
        return Chat(lab.model)
    if method == "structured + recall":
        return Chat(lab.model, BUDGET)
    summarizer = Summarize(lab.writer.model_copy(update={"callbacks": [meter]}), timeout=600)
    chosen = {"selective": {"history": Selective()}, "summarization": {"history": summarizer}}.get(method, {})
    # Recall is off, or it would make up for whatever a strategy drops.
    return Chat(lab.model, BUDGET, budget=Budget(caps={"retrieved": 0}), compaction=Compaction(strategies=chosen))


def trial(lab: Lab, rng: random.Random) -> Iterator[Row]:
    turns, speakers = conversation(rng)
    counter, whole = TokenCounter(), 0
    for method in METHODS:
        meter, spent = Meter(), 0
        chat = chat_for(method, lab, meter)
        for number, (message, reply) in enumerate(turns, 1):
            # Every window ends on a boundary. Otherwise its size would tell how long ago the last one was.
            if number == TURNS and method != "whole history":
                chat.agent.update_state(chat.config(), chat.engineer.boundary())
            chat.play(message, reply)
            spent += (size := sum(map(counter.message, chat.request)))
        whole = whole or size
        totals = {"method": method, "ratio": round(whole / size, 2), "spent": spent, "summarizer": meter.tokens}
        end = chat.agent.get_state(chat.config())  # each question forks from here, and sees no other
        window = [*chat.request, end.values["messages"][-1]]
        for fact, speaker in speakers.items():
            if method == "structured + recall":
                answer = chat.ask(fact, config=end.config)
            else:
                answer = lab.ask(fact, [*window, HumanMessage(fact.question)])
            yield {**totals, "speaker": speaker, **answer}


def report(rows: list[Row], figure: Any) -> list[str]:
    methods = grouped(rows, "method")
    ratio, retained, tokens = figure.subplots(1, 3, sharey=True)
    bars(ratio, "History over final window", {name: mean(g, "ratio") for name, g in methods.items()}, "{:.1f}x")
    accuracy_bars(retained, methods, shown=True)
    spent = {name: (mean(g, "spent") + mean(g, "summarizer")) / 1_000 for name, g in methods.items()}
    bars(tokens, "Thousands of tokens for 50 turns,\nwith the summarizer's", spent, "{:.1f}")
    return [
        f"{name}: ratio {mean(group, 'ratio'):.1f}, {mean(group, 'spent'):,.0f} tokens and "
        f"{mean(group, 'summarizer'):,.0f} for summaries, correct {share(group)}, shown "
        + ", ".join(
            f"{share(own, 'shown').hits}/{len(own)} of the {s}'s" for s, own in grouped(group, "speaker").items()
        )
        for name, group in methods.items()
    ]


EXPERIMENT = Experiment("compression", "Compression strategies on 50 turns", 3, len(METHODS) * FACTS, trial, report)

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
