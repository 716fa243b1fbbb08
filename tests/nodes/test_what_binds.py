"""What binds the work outlasts every boundary, and the digest never misleads about it."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, TodoListMiddleware
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.types import Command

from langgraph_ctx import Compaction, ContextError, ContextWarning, keep_whole
from langgraph_ctx.testing import tool_call
from tests.support import WAYS, App, blocks, digest_of, filler, look, png, steps, text

ROOMY = 4_000
PLAN = "I would do it so:\n1. Freeze the writes.\n2. Copy the tables.\n3. Switch the readers over."


def plain_requests(request):
    return [m.text for m in request.messages if m.type == "human" and not m.text.startswith("<ctx_")]


def boundaries(app):
    return sum(bool(record.boundary) for record in app.records())


def with_middleware(app, tools, middleware):
    app.graph = create_agent(
        app.model, tools, middleware=[middleware, app.engineer.middleware()], checkpointer=app.saver
    )


@pytest.mark.parametrize("way", WAYS)
def test_the_live_request_stays_a_message_and_the_finished_one_shows_its_end(tmp_path, way):
    app = App(tmp_path, ["The old cluster is gone.", *steps(30)], way, max_tokens=ROOMY)
    app.say("Tear down the old cluster.")
    app.say("Count the pallets in every depot.")
    app.check()
    assert boundaries(app) > 1
    assert plain_requests(app.requests[-1])[-1] == "Count the pallets in every depot."
    assert "The old cluster is gone." in app.seen
    assert "m1 user: (shown whole, and answered)" in digest_of(app) and "m3 user: (shown whole)" in digest_of(app)


def test_the_live_request_keeps_its_picture(tmp_path):
    app = App(tmp_path, ["Ready.", *steps(30)], max_tokens=ROOMY)
    app.say("Help me with the shop's pages.")
    picture = {"type": "image", "base64": png(400, 400), "mime_type": "image/png"}
    app.say([HumanMessage([{"type": "text", "text": "Match this sketch."}, picture])])
    assert all(any(blocks(message, "image") for message in request.messages) for request in app.requests[1:])


@pytest.mark.parametrize("assent", ["Yes.", "Ja, mach das bitte so.", "はい、お願いします。"])
def test_an_approved_plan_outlasts_boundaries_and_further_words(tmp_path, assent):
    app = App(tmp_path, [PLAN, *steps(20), "The writes are frozen.", *steps(20, 20)], max_tokens=ROOMY)
    app.say("How would you move the database?")
    app.say(assent)
    app.say("Carry on with the rest, and mind that the night shift starts at ten this evening.")
    assert boundaries(app) > 2
    assert all("3. Switch the readers over." in text(request) for request in app.requests[1:])


def test_only_the_latest_to_do_list_is_shown(tmp_path):
    def todos(status):
        items = [{"content": "Weigh the crates", "status": status}, {"content": "Ring the port", "status": "pending"}]
        return tool_call("write_todos", todos=items)

    app = App(tmp_path, [todos("in_progress"), *steps(3), todos("completed"), *steps(40, 3)], max_tokens=6_000)
    with_middleware(app, [look], TodoListMiddleware())
    app.say("Ship the order.")
    assert 'content="Weigh the crates" status=completed; "Ring the port" pending' in digest_of(app)
    assert digest_of(app).count("write_todos(") == 1


def test_a_loaded_skill_stays_as_the_step_that_loaded_it(tmp_path):
    @tool
    def read_file(file_path: str) -> str:
        """Read a file."""
        return "# Invoices\nRound half to even.\nQuote the order's number."

    script = [tool_call("read_file", file_path="/skills/invoices/SKILL.md"), *steps(30)]
    app = App(tmp_path, script, tools=[read_file, look], max_tokens=ROOMY)
    app.say("Write the invoices.")
    app.check()
    assert boundaries(app) > 1
    assert any(m.type == "tool" and m.name == "read_file" for m in app.requests[-1].messages)


@tool
def pay(account: str, amount: int) -> str:
    """Pay."""
    return "Accepted."


def reviewed(tmp_path, decision):
    app = App(tmp_path, [tool_call("pay", account="NL-7", amount=9000), *steps(30)], max_tokens=ROOMY)
    with_middleware(app, [pay, look], HumanInTheLoopMiddleware({"pay": True}))
    app.say("Settle the bill.")
    app.graph.invoke(Command(resume={"decisions": [decision]}), app.config())
    return digest_of(app)


def test_an_edited_call_is_shown_as_it_ran(tmp_path):
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"account": "NL-7", "amount": 90}}}
    digest = reviewed(tmp_path, edit)
    assert "pay(account=NL-7, amount=90), as a reviewer changed it → Accepted." in digest
    assert "9000" not in digest


@pytest.mark.parametrize("kind", ["reject", "respond"])
def test_a_call_that_a_reviewer_stopped_is_shown_as_not_run(tmp_path, kind):
    digest = reviewed(tmp_path, {"type": kind, "message": "Wait for the credit note."})
    assert "pay(account=NL-7, amount=9000) → NOT RUN" in digest
    assert "Wait for the credit note." in digest


def test_an_answer_that_came_through_a_tool_stays(tmp_path):
    answer = "Use the northern depot. " + "The southern one floods every spring, and the insurer knows it. " * 4

    @tool
    def frage_stellen(text: str) -> str:
        """Put a question to the user."""
        return answer

    script = [tool_call("frage_stellen", text="Which depot?"), *steps(60)]
    app = App(tmp_path, script, tools=[frage_stellen, look], max_tokens=2_500)
    app.say("Store the flour.")
    assert answer.strip() in digest_of(app)


def test_a_rule_is_never_shown_without_its_lifting(tmp_path):
    rule, lifting = "Never ship on a Friday.", "That no longer applies."
    app = App(tmp_path, max_tokens=2_000)
    for words in ("Help me with the orders.", rule, "Pack order 1 for the harbour.", lifting):
        app.say(words)
    for turn in range(120):
        app.say(f"Pack order {turn} with the goods from aisle {turn * 3}, and weigh crate_{turn} on the way out.")
    assert "even some requests" in digest_of(app)
    assert all(lifting in text(request) for request in app.requests[4:] if rule in text(request))


def test_marked_messages_and_tools_stay_whole(tmp_path):
    @tool
    def tariff(zone: str) -> str:
        """The tariff."""
        return filler("tariff", 20)

    script = ["Hello.", "Noted.", tool_call("tariff", zone="EU"), tool_call("tariff", zone="EU"), *steps(30)]
    app = App(tmp_path, script, tools=[tariff, look], max_tokens=ROOMY, compaction=Compaction(kept_tools=["tariff"]))
    app.say("Help me with customs.")
    app.say([keep_whole(HumanMessage(filler("glossary", 20)))])
    app.say("Price the shipment.")
    app.check()
    contents = [message.content for message in app.requests[-1].messages]
    assert boundaries(app) > 1
    assert contents.count(filler("tariff", 20)) == 1
    assert filler("glossary", 20) in contents


def test_marking_more_than_fits_warns_and_keeps_the_budget(tmp_path):
    app = App(tmp_path, steps(30), max_tokens=ROOMY, compaction=Compaction(kept_tools=["look"]))
    with pytest.warns(ContextWarning, match="marked as kept whole"):
        app.say("Audit.")
    app.check()


def test_each_call_of_a_changing_tool_is_listed(tmp_path):
    @tool
    def look_after(plant: str) -> str:
        """Water a plant."""
        return filler(plant, 3)

    script = [step for n in range(8) for step in (tool_call("look_after", plant=f"fern{n}"), *steps(8, 8 * n))]
    compaction = Compaction(changing_tools=["look_after"])
    app = App(tmp_path, script, tools=[look_after, look], max_tokens=2_500, compaction=compaction)
    app.say("Tend the greenhouse.")
    assert [n for n in range(8) if f"look_after(fern{n})" not in digest_of(app)] == []


@pytest.mark.parametrize("setting", ["kept_tools", "changing_tools"])
def test_a_single_name_in_place_of_a_list_is_refused(setting):
    with pytest.raises(ContextError, match="list of tool names"):
        Compaction(**{setting: "look"})


@pytest.mark.parametrize("shares", [{"recent": 0.45}, {"digest": 0.72}, {"recent": 0, "digest": 0}])
def test_the_extreme_shares_still_leave_room_to_grow(tmp_path, shares):
    app = App(tmp_path, steps(40), max_tokens=ROOMY, compaction=Compaction(**shares))
    app.say("Audit.")
    app.check()
    assert boundaries(app) < 15
