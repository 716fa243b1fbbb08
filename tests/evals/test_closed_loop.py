from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from evals.closed_loop import PAGE, Rereader, joined, play_closed
from evals.compare import answered
from langgraph_ctx import Request
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.testing import tool_call

NOTHING = Request([HumanMessage("Go on.")], [])


def recording(results, command):
    messages = [HumanMessage("Fix it.")]
    for result in results:
        call = tool_call("shell", command="look")
        messages += [call, ToolMessage(result, tool_call_id=call.tool_calls[0]["id"])]
    return answered(Conversation("run", [*messages, tool_call("shell", command=command)]))


def at_last_action(conversation):
    rereader = Rereader(conversation)
    for _ in conversation.turns():
        rereader.next_action()
    return rereader


def pages(rereader, reply):
    return [rereader.tool().invoke(call["args"]) for call in reply.tool_calls]


def test_a_read_gives_the_page_of_the_newest_message_with_the_value():
    long = "so on\n" * 3_000 + "newer ledger_7\n" + "so forth\n" * 3_000
    rereader = at_last_action(recording(["older ledger_7", long], "show ledger_7"))
    [page] = pages(rereader, rereader.answer(NOTHING))
    assert "newer ledger_7" in page and len(page) == PAGE
    assert rereader.answer(Request([AIMessage(page)], [])).tool_calls[0]["name"] == "shell"
    assert (rereader.rounds, rereader.unmet) == (1, 0)


def test_it_acts_after_two_rounds_of_three_reads():
    names = [f"ledger_{n}" for n in range(5)]
    rereader = at_last_action(recording(names, " ".join(names)))
    assert [len(rereader.answer(NOTHING).tool_calls) for _ in range(3)] == [3, 3, 1]
    assert (rereader.rounds, rereader.unmet) == (2, 1)


def test_in_a_marathon_an_action_needs_nothing_from_another_run():
    first = recording(["ledger_7"], "stop")
    for second, rounds in ((recording([], "show ledger_7"), 0), (recording(["ledger_7"], "show ledger_7"), 1)):
        rereader = at_last_action(joined([first, second]))
        rereader.answer(NOTHING)
        assert rereader.rounds == rounds


def test_what_is_read_joins_the_history():
    conversation, requests = recording(["the ledger_7 is late"], "show ledger_7"), []
    cleared = [m.model_copy(update={"content": "gone"}) if m.type == "tool" else m for m in conversation.messages]
    play_closed(Conversation("run", cleared), [], Rereader(conversation), requests.append, lambda: None)
    assert [request.messages[-1].text for request in requests] == ["Fix it.", "gone", "the ledger_7 is late"]
