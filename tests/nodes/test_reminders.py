"""Within a task, the record of what the newest step turns to comes back unasked."""

import json

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from langgraph_ctx import Budget
from langgraph_ctx.testing import tool_call
from tests.support import WAYS, App, breaks, extends, filler, look, shape, steps, text

PARCELS = [{"parcel": f"PX{n:04}", "town": f"Town{n}", "grams": 5_000 + n} for n in range(400)]


@tool
def list_parcels() -> str:
    """List the parcels."""
    return json.dumps(PARCELS)


@tool
def sh(command: str) -> str:
    """Run a command."""
    if command == "cat deploy/limits.toml":
        return filler("limit", 8)
    return "Error: the lock is held by job 12" if command.startswith("./deploy") else ""


def run(tmp_path, opening, then, way="middleware", **settings):
    """`then` comes in the first call after a boundary, long after the opening has left the window."""
    script, later = [*opening, *steps(120)], [then, "Done."]

    def reply(request):
        records = app.records()
        if len(later) < 2 or (len(script) < 40 and records[-2].boundary):
            return later.pop(0)
        return script.pop(0)

    app = App(tmp_path, reply, way, [list_parcels, sh, look], max_tokens=5_000, **settings)
    app.say("See to the depot.")
    app.check()
    return app


@pytest.mark.parametrize("way", WAYS)
def test_an_id_brings_back_its_record_appended(tmp_path, way):
    app = run(tmp_path, [tool_call("list_parcels")], tool_call("sh", command="./weigh PX0277"), way)
    before, after = app.requests[-2:]
    assert "Town277" not in text(before)
    assert "parcel=PX0277 town=Town277 grams=5277" in after.messages[-1].text
    assert extends(before, after)
    assert shape(app.engineer.rebuild(app.records()[-1])) == shape(after)


def test_a_file_brings_back_what_was_read_from_it(tmp_path):
    app = run(
        tmp_path,
        [tool_call("sh", command="cat deploy/limits.toml")],
        tool_call("sh", command="./lint deploy/limits.toml"),
    )
    assert "item_limit_7" not in text(app.requests[-2])
    assert "item_limit_7" in app.requests[-1].messages[-1].text


def test_a_file_that_is_read_again_brings_back_nothing(tmp_path):
    app = run(
        tmp_path, [tool_call("sh", command="cat deploy/limits.toml")], tool_call("sh", command="cat deploy/limits.toml")
    )
    assert app.requests[-1].messages[-1].type == "tool"


def test_an_error_brings_back_what_was_made_of_it(tmp_path):
    musing = "That is the nightly job, " + "and so it is, " * 25 + "which ends by itself."
    looked = AIMessage(musing, tool_calls=steps(1, 500)[0].tool_calls)
    app = run(tmp_path, [tool_call("sh", command="./deploy web"), looked], tool_call("sh", command="./deploy api"))
    assert musing in app.seen


def test_steps_that_turn_to_nothing_old_recall_nothing(tmp_path):
    app = App(tmp_path, [tool_call("list_parcels"), *steps(60)], tools=[list_parcels, look], max_tokens=5_000)
    app.say("See to the depot.")
    assert not any("<ctx_retrieved>" in text(request) for request in app.requests)
    assert len(breaks(app.requests)) > 1


def test_a_cap_of_zero_turns_it_off(tmp_path):
    budget = Budget(caps={"retrieved": 0})
    app = run(tmp_path, [tool_call("list_parcels")], tool_call("sh", command="./weigh PX0277"), budget=budget)
    assert "<ctx_retrieved>" not in app.seen
