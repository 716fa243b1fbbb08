import pytest
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from langgraph_ctx import BudgetError, ContextEngineer
from langgraph_ctx.messages.tokens import TokenCounter
from langgraph_ctx.providers.billing import Meter
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.replay.demo import investigation
from langgraph_ctx.replay.formats import tool_schema
from langgraph_ctx.replay.playback import play, unmanaged
from langgraph_ctx.replay.runner import replay


def call(call_id):
    return AIMessage("", tool_calls=[{"name": "unlisted", "args": {}, "id": call_id}])


def result(call_id, text="done"):
    return ToolMessage(text, tool_call_id=call_id)


def long_run():
    steps = [m for n in range(12) for m in (call(f"c{n}"), result(f"c{n}", f"row {n} of the table. " * 50))]
    messages = [SystemMessage("Be brief."), HumanMessage("Read the table."), *steps, AIMessage("Read.")]
    return Conversation("long", messages, [tool_schema({"name": "read"})])


def test_the_cache_serves_the_longest_prefix_seen_if_it_is_long_enough():
    meter = Meter(TokenCounter(tokenizer=len))
    short, long, other = (HumanMessage(text) for text in ("a" * 96, "b" * 1_996, "c" * 96))
    for messages in ([short], [short, long], [short, long, other], [short, other], [short, long, short], [long]):
        meter.start([])
        meter.append(messages)
        meter.charge()
    meter.start([tool_schema({"name": "new"})])
    meter.append([short, long])
    meter.charge()
    assert [charge.cached for charge in meter.bill.charges] == [0, 0, 2_100, 0, 2_100, 0, 0]
    assert meter.bill.charges[2].cost == pytest.approx(0.1 * 2_100 + 1.25 * 103)


def test_the_unmanaged_bill_is_that_of_a_real_agent_without_middleware():
    assert unmanaged(long_run(), TokenCounter()) == play(long_run(), [], thread="t", counter=TokenCounter())


def test_other_middleware_can_be_played():
    clearing = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1_000, keep=1)])
    bill = play(long_run(), [clearing], thread="t", counter=TokenCounter())
    assert bill.calls == 13
    assert bill.largest < unmanaged(long_run(), TokenCounter()).largest / 2


def test_the_figures_agree_with_the_records_left_in_storage(tmp_path):
    first, second = replay([long_run(), long_run()], 2_000, tmp_path)
    records = ContextEngineer(2_000, storage=tmp_path).records(first.thread)
    assert [charge.tokens for charge in first.managed.charges] == [record.tokens for record in records]
    assert first.boundaries == sum(record.boundary is not None for record in records) > 0
    assert first.managed.over(2_000) == 0 < first.unmanaged.over(2_000)
    assert first.managed == second.managed


@pytest.mark.parametrize(
    ("messages", "calls"),
    [
        ([HumanMessage("hi")], 1),
        ([HumanMessage("hi"), call("a")], 1),
        ([HumanMessage("hi"), call("a"), result("a")], 2),
        ([HumanMessage("hi"), call("a"), HumanMessage("stop"), HumanMessage("now"), AIMessage("ok")], 2),
        ([HumanMessage("hi"), call("a"), result("a"), call("a"), result("a"), AIMessage("ok")], 3),
        ([AIMessage("welcome"), HumanMessage("hi"), AIMessage("one"), AIMessage("two")], 2),
        ([result("lost"), AIMessage("ok"), SystemMessage("late"), HumanMessage("hi")], 2),
        ([SystemMessage("alone")], 0),
    ],
)
def test_irregular_conversations_give_paired_requests(tmp_path, messages, calls):
    requests = []
    [replayed] = replay([Conversation("odd", messages)], 2_000, tmp_path, requests.append)
    assert len(requests) == replayed.managed.calls == replayed.unmanaged.calls == calls
    for request in requests:
        made = [c["id"] for m in request.messages if m.type == "ai" for c in m.tool_calls]
        assert made == [m.tool_call_id for m in request.messages if m.type == "tool"]


def test_a_recording_that_lists_our_tools_is_no_clash(tmp_path):
    requests = []
    saved = Conversation("ours", [HumanMessage("hi")], [tool_schema({"name": "ctx_recall"})])
    replay([saved], 4_000, tmp_path, requests.append)
    assert [tool["function"]["name"] for tool in requests[0].tools].count("ctx_recall") == 1


def test_a_budget_too_small_names_the_conversation(tmp_path):
    with pytest.raises(BudgetError, match=r"conversation long: .*Raise max_tokens"):
        replay([long_run()], 20, tmp_path)


def test_the_demo_depends_only_on_its_seed():
    assert investigation(1) == investigation(1) != investigation(2)
