import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langgraph_ctx import ContextEngineer
from langgraph_ctx.errors import ContextWarning
from langgraph_ctx.providers.overflow import Overflow, overflow_of
from langgraph_ctx.testing import ScriptedModel
from tests.providers.agents import MODES, Agent
from tests.support import filler, size, slow_after_first

pytestmark = pytest.mark.filterwarnings("ignore:.*takes less than max_tokens")

CLIENTS = {
    "anthropic": lambda server: server.anthropic(),
    "chat": lambda server: server.openai(),
    "responses": lambda server: server.openai(use_responses_api=True),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("prompt is too long: 208310 tokens > 200000 maximum", Overflow(208310, 200000)),
        ("input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000", Overflow(198000, 200000, 8192)),
        (
            "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens "
            "(4000 in the messages, 1000 in the completion).",
            Overflow(4000, 4096, 1000),
        ),
        (
            "Input tokens exceed the configured limit of 272,000 tokens. Your messages resulted in 300,001 tokens.",
            Overflow(300001, 272000),
        ),
        ("{'type': 'exceed_context_size_error', 'n_prompt_tokens': 1407, 'n_ctx': 1024}", Overflow(1407, 1024)),
        ("The input token count (12) exceeds the maximum number of tokens allowed (10).", Overflow(12, 10)),
        ("ValidationException: Input is too long for requested model.", Overflow()),
        ("Rate limit reached: 30000 tokens per minute", None),
        ("max_tokens: 90000 > 64000, which is the maximum allowed number of output tokens", None),
    ],
)
def test_overflows_are_told_from_other_errors(text, expected):
    assert overflow_of(RuntimeError(text)) == expected


@pytest.mark.parametrize("client", CLIENTS)
def test_reported_usage_keeps_a_provider_that_counts_more_within_the_budget(server, tmp_path, client):
    server.script, server.density, server.window = [1] * 12, 1.45, 1500
    agent = Agent(tmp_path, CLIENTS[client](server))
    agent.say("Audit the ledger.")
    assert server.refusals == [] and max(seen.tokens for seen in server.seen) > 1200
    assert [record.usage["input"] for record in agent.records()] == [seen.tokens for seen in server.seen]


@pytest.mark.parametrize("mode", slow_after_first(MODES))
@pytest.mark.parametrize("client", CLIENTS)
def test_a_window_smaller_than_the_budget_costs_a_thread_one_refused_call(server, tmp_path, client, mode):
    server.script, server.window, server.thinking = [1] * 12, 1200, True
    agent = Agent(tmp_path, CLIENTS[client](server), mode, max_tokens=8_000)
    with pytest.warns(ContextWarning, match="takes less than max_tokens=8,000"):
        assert agent.say("Audit the ledger.") == "Done."
    (refused,) = (number for number, seen in enumerate(server.seen, 1) if seen.refused)
    assert agent.noted("retried") == [refused] and len(agent.records()) == 13
    assert agent.records()[refused - 1].boundary and agent.records()[-1].max_tokens < 1200


def test_a_first_request_that_the_provider_counts_as_double_is_refitted_by_its_numbers(server, tmp_path):
    server.density, server.window = 2.0, 1600
    agent = Agent(tmp_path, server.anthropic())
    agent.say(filler(0, 42))
    first, second = server.seen
    assert first.refused and 900 < second.tokens <= 1500
    assert f"at {first.tokens:,} tokens as too long for its window of 1,600" in str(agent.records()[0].events)


@pytest.mark.parametrize("mode", ["middleware", "middleware async", "stream", "astream"])
def test_a_second_overflow_is_raised_and_recorded(tmp_path, mode):
    model = ScriptedModel(default=ContextOverflowError("too much"))
    agent = Agent(tmp_path, model, mode)
    with pytest.raises(ContextOverflowError):
        agent.say(filler(0, 40))
    first, second = model.requests
    assert size(second) < 0.75 * size(first)
    assert agent.noted("retried") == [1] and "too much" in agent.records()[0].error


def test_other_errors_are_not_retried(server, tmp_path):
    server.down = {"gpt-5.6"}
    with pytest.raises(Exception, match="overloaded"):
        Agent(tmp_path, server.openai()).say("Hello.")
    assert len(server.seen) == 1


def test_an_overflow_that_no_refit_can_cure_is_the_providers_error_with_the_reason(server, tmp_path):
    server.window = 300
    with pytest.raises(ContextOverflowError) as caught:
        Agent(tmp_path, server.anthropic(), system=filler(0, 30)).say("Hello.")
    assert len(server.seen) == 1 and "shorten the system prompt" in "".join(caught.value.__notes__)


def test_what_one_model_could_not_take_does_not_limit_the_next(server, tmp_path):
    server.script, server.window = [1] * 7, 1200
    model = server.openai()
    agent = Agent(tmp_path, model, max_tokens=8_000)
    agent.say("Audit the ledger.")
    model.model_name = "gpt-6-sol"
    agent.say("Thank you.")
    before, after = agent.records()[-2:]
    assert before.max_tokens < 1200 and (after.max_tokens, after.cache_break) == (8_000, "the model changed")


def test_a_node_that_calls_its_own_model_is_not_run_again(tmp_path):
    model = ScriptedModel(default=ContextOverflowError("too much"))
    builder = StateGraph(MessagesState).add_edge(START, "agent")
    builder.add_node("agent", lambda state: {"messages": [model.invoke([SystemMessage("Hi."), *state["messages"]])]})
    graph = ContextEngineer(1500, storage=tmp_path).attach(builder, "agent").compile(checkpointer=InMemorySaver())
    with pytest.raises(ContextOverflowError):
        graph.invoke({"messages": [filler(0, 20)]}, {"configurable": {"thread_id": "t"}})
    assert model.calls == 1
