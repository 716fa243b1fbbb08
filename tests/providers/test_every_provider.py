"""Random work through the real clients: what a server accepts without us, it accepts with us, within the budget."""

import json
import os
import random

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_ctx import Rule
from tests.providers.agents import Agent, picture
from tests.providers.ruled import SERVERS
from tests.support import filler

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")]
BUDGET, TURNS = 3_500, 5
SEEDS = range(int(os.environ.get("PROVIDER_SEEDS", "2")))


@tool
def look(what: str, lines: int = 20) -> str:
    """Look something up."""
    return filler(what, lines)


@tool
def shoot() -> list:
    """Take a screenshot."""
    return [
        {"type": "text", "text": "The screen."},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture()['base64']}"}},
    ]


def turns(server, seed, count):
    chance = random.Random(seed)
    for turn in range(count):
        words = chance.choice([f"Check shelf {turn} of the warehouse.", "What did item 2.0 say?", filler(turn, 150)])
        attached = [picture()] * chance.choice([0, 0, 2]) * server.takes_images
        said = [HumanMessage([{"type": "text", "text": words}, *attached] if attached else words)]
        yield said + [SystemMessage(f"Use style {turn}.")] * (server.takes_system and chance.random() < 0.3)


@pytest.mark.parametrize("kind", SERVERS)
def test_the_server_accepts_the_work_without_us(kind):
    with kind(seed=1) as server:
        server.most_images = 1_000
        agent = create_agent(server.model(), [look, shoot], system_prompt="Be brief.", checkpointer=InMemorySaver())
        for said in turns(server, 1, 3):
            agent.invoke({"messages": said}, {"configurable": {"thread_id": "t"}, "recursion_limit": 1_000})
    assert len(server.sizes) == len(server.bodies) > 3 and max(server.sizes) > BUDGET


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", SERVERS)
def test_it_accepts_the_work_with_us(tmp_path, kind, seed):
    rules = [Rule("care", "Count twice.", when=lambda state, _: len(state["messages"]) % 7 < 3)]
    with kind(seed) as server:
        mode = ["middleware", "invoke"][seed % 2]
        agent = Agent(tmp_path, server.model(), mode, tools=[look, shoot], max_tokens=BUDGET, rules=rules)
        for said in turns(server, seed, TURNS):
            agent.say(said)
    records = agent.records()
    assert len(server.sizes) == len(server.bodies) == len(records) and max(server.sizes) <= BUDGET
    assert sum(bool(record.boundary) for record in records) >= 2 and "ctx_digest" in json.dumps(server.bodies)
