import base64

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langgraph_ctx import ContextEngineer
from langgraph_ctx.errors import BudgetError
from langgraph_ctx.testing import ScriptedModel
from tests.providers.agents import MODES, Agent
from tests.providers.strict_server import ANTHROPIC
from tests.support import SYSTEM, assert_valid, filler, size, slow_after_first, steps, text

CONTRACT = filler("contract", 150)


def models(*script):
    return ScriptedModel(default="small"), ScriptedModel(list(script), default="large")


@pytest.mark.parametrize("mode", slow_after_first(MODES))
@pytest.mark.parametrize("opening", [True, False])
def test_a_message_that_would_be_cut_goes_to_the_fallback_for_its_turn(tmp_path, mode, opening):
    small, large = models(*steps(2))
    agent = Agent(tmp_path, small, mode, fallback=(large, 8_000))
    if not opening:
        assert agent.say("I will send a contract.") == "small"
    assert agent.say(CONTRACT) == "large"
    assert [agent.say("Thank you."), agent.say("Goodbye.")] == ["small", "small"]

    assert large.calls == 3 and all(CONTRACT in text(request) for request in large.requests)
    assert agent.noted("upgraded") == ([1, 2, 3] if opening else [2, 3, 4])
    assert [record.max_tokens for record in agent.records()][-5:] == [8_000] * 3 + [1500] * 2
    for request in small.requests:
        assert size(request) <= 1500
        assert_valid(request)
    transcript = agent.engineer.transcript(agent.graph, {"configurable": {"thread_id": "t"}})
    assert [message.content for message in transcript].count(CONTRACT) == 1


def test_an_attachment_that_cannot_fit_goes_to_the_fallback(tmp_path):
    pdf = base64.b64encode(b"%PDF-1.4" + b"/Type /Page \n" * 3).decode()
    file = {"type": "file", "base64": pdf, "mime_type": "application/pdf"}
    small, large = models()
    agent = Agent(tmp_path, small, fallback=(large, 50_000))
    assert agent.say(HumanMessage([{"type": "text", "text": "Read this."}, file])) == "large"
    assert file in large.requests[0].messages[-1].content and agent.say("Thank you.") == "small"


@pytest.mark.parametrize("mode", ["middleware", "invoke"])
def test_a_system_prompt_that_cannot_fit_goes_to_the_fallback(tmp_path, mode):
    small, large = models()
    agent = Agent(tmp_path, small, mode, system=CONTRACT, fallback=(large, 8_000))
    assert [agent.say("Hello."), agent.say("Again.")] == ["large", "large"]
    assert "do not fit in 1,500 tokens" in str(agent.records()[1].events)
    with pytest.raises(BudgetError, match="2,000 tokens"):
        Agent(tmp_path, small, mode, system=CONTRACT, fallback=(large, 2_000)).say("Hello.", thread="u")


def test_large_results_and_long_histories_stay_with_the_small_model(tmp_path):
    def look(what: str) -> str:
        """Look something up."""
        return CONTRACT

    small, large = ScriptedModel(steps(6), default="small"), ScriptedModel()
    agent = Agent(tmp_path, small, tools=[look], fallback=(large, 8_000))
    assert agent.say("Audit the ledger.") == "small" and any(record.boundary for record in agent.records())


def test_a_node_that_calls_its_own_model_keeps_the_small_budget(tmp_path):
    small, large = models()
    builder = StateGraph(MessagesState).add_edge(START, "agent")
    builder.add_node("agent", lambda state: {"messages": [small.invoke(state["messages"])]})
    engineer = ContextEngineer(1500, storage=tmp_path, fallback=(large, 8_000))
    graph = engineer.attach(builder, "agent").compile(checkpointer=InMemorySaver())
    graph.invoke({"messages": [CONTRACT]}, {"configurable": {"thread_id": "t"}})
    assert large.calls == 0 and size(small.requests[0]) <= 1500


def test_a_fallback_of_another_provider_gets_its_own_markers_and_is_named_in_the_record(server, tmp_path):
    server.thinking = True
    system = SystemMessage([{"type": "text", "text": SYSTEM, ANTHROPIC: {"type": "ephemeral"}}])
    agent = Agent(tmp_path, server.anthropic(), system=system, fallback=server.openai())
    for message in ("Hello there.", CONTRACT, "Thank you."):
        agent.say(message)
    assert server.refusals == [] and all(seen.marked for seen in server.seen)
    assert [(record.model, record.cache_break) for record in agent.records()] == [
        ("claude-sonnet-5-5", None),
        ("gpt-5.6", "the model changed"),
        ("claude-sonnet-5-5", "the model changed"),
    ]


@pytest.mark.filterwarnings("ignore:.*takes less than max_tokens")
def test_an_overflow_that_leaves_no_room_for_the_essentials_is_retried_on_the_fallback(server, tmp_path):
    server.window = 300
    large = ScriptedModel(default="large")
    agent = Agent(tmp_path, server.openai(), system=filler(0, 30), fallback=(large, 8_000))
    assert [agent.say("Hello."), agent.say("Again.")] == ["large", "large"]
    assert len(server.seen) == 1 and agent.noted("retried") == [1] and agent.noted("upgraded") == [1, 2]
