"""Whatever the history looks like, the request is valid."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from langgraph_ctx.testing import tool_call
from tests.support import WAYS, App, breaks, extends, filler, slow_after_first, steps, text


def call(id, what="x"):
    return {"name": "look", "args": {"what": what}, "id": id}


def test_parallel_calls_stay_or_go_with_their_results(tmp_path):
    batches = [AIMessage("", tool_calls=[call(f"c{n}{k}", f"{n}{k}") for k in range(3)]) for n in range(10)]
    app = App(tmp_path, batches, max_tokens=2000)
    app.say("Audit the ledger.")
    app.check()
    assert len(breaks(app.requests)) > 2 and not any("No result was recorded" in text(r) for r in app.requests)


@pytest.mark.parametrize("way", ["attach", "node"])
def test_broken_pairing_is_repaired_in_the_request_alone(tmp_path, way):
    history = [
        AIMessage("Welcome."),
        ToolMessage("stray output", tool_call_id="nobody"),
        HumanMessage("Start."),
        AIMessage("", tool_calls=[call("unanswered")]),
        HumanMessage("Never mind."),
        AIMessage("", invalid_tool_calls=[{"name": "look", "args": "{oops", "id": "bad", "error": None}]),
        AIMessage("", tool_calls=[call("same")]),
        ToolMessage("first", tool_call_id="same"),
        AIMessage("", tool_calls=[call("same")]),
        HumanMessage("Hurry up."),
        ToolMessage("second", tool_call_id="same"),
    ]
    app = App(tmp_path, [], way)
    app.say(history)
    app.check()
    assert all(words in app.seen for words in ("stray output", "{oops", "first", "second", "Hurry up."))
    assert len([event for event in app.records()[0].events if event["action"] == "repaired"]) >= 4
    for turn in range(10):
        app.say(filler(turn))
    app.check()
    assert app.transcript()[: len(history)] == history


@pytest.mark.slow
def test_one_request_and_hundreds_of_steps(tmp_path):
    app = App(tmp_path, steps(200), max_tokens=3000)
    app.say("Audit the ledger, every row of it.")
    app.check()
    assert all(request.messages[1].content == "Audit the ledger, every row of it." for request in app.requests)
    cuts = breaks(app.requests)
    assert len(cuts) > 10 and min(b - a for a, b in zip(cuts, cuts[1:], strict=False)) >= 4  # noqa: RUF007


@pytest.mark.parametrize("way", slow_after_first(WAYS))
def test_a_system_message_in_the_channel_survives_every_boundary(tmp_path, way):
    app = App(tmp_path, steps(20), way)
    app.say([HumanMessage("Audit."), SystemMessage("Speak French."), HumanMessage("Go.")])
    app.check()
    assert breaks(app.requests) and all(r.messages[1].content == "Speak French." for r in app.requests)


@pytest.mark.parametrize("way", WAYS)
def test_thinking_is_untouched_until_a_boundary_then_gone_for_good(tmp_path, way):
    def thinking(n):
        reply = tool_call("look", what=str(n))
        return reply.model_copy(update={"content": [{"type": "thinking", "thinking": "Hm.", "signature": str(n)}]})

    app = App(tmp_path, [thinking(n) for n in range(20)], way)
    app.say("Audit.")
    app.check()
    cuts, since = breaks(app.requests), 0
    assert 1 < len(cuts) < 10
    for at, request in enumerate(app.requests):
        since = at if at in cuts else since
        signed = [int(b["signature"]) for m in request.messages if isinstance(m.content, list) for b in m.content]
        assert signed == list(range(since, at)) and all(extends(app.requests[n], request) for n in signed)
    assert sum(isinstance(m.content, list) for m in app.transcript()) == 20
