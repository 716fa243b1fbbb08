import pytest
from langchain_core.tools import StructuredTool

from langgraph_ctx import Budget
from langgraph_ctx.testing import tool_call
from tests.support import WAYS, App, breaks, filler, names

THINGS = "invoice parcel forecast recipe ticket playlist warranty passport mortgage vaccine".split()  # noqa: SIM905
VERBS = "create delete translate archive print merge".split()  # noqa: SIM905


def catalogue(things=THINGS):
    def make(verb, thing):
        properties = {
            "id": {"type": "string", "description": f"The {thing} to {verb}."},
            "quiet": {"type": "boolean", "description": "Whether to leave out the usual confirmation afterwards."},
        }
        return StructuredTool(
            name=f"{verb}_{thing}",
            description=f"{verb.title()} one {thing}. It takes a moment, and is logged for the auditors to see.",
            args_schema={"type": "object", "properties": properties, "required": ["id"]},
            func=lambda id, quiet=False: filler(id),
        )

    return [make(verb, thing) for thing in things for verb in VERBS]


@pytest.mark.parametrize("way", WAYS)
def test_tools_follow_the_task_and_the_model_finds_the_rest(tmp_path, way):
    script = [tool_call("ctx_find_tools", query="print a passport"), tool_call("print_passport", id="7")]
    app = App(tmp_path, script, way, catalogue(), max_tokens=1800, budget=Budget(pinned_tools=["merge_vaccine"]))
    app.say("Translate my invoice.")
    app.check()
    first, second, third = map(names, app.requests)
    assert {"translate_invoice", "merge_vaccine", "ctx_find_tools"} <= set(first) and "print_passport" not in first
    assert {"translate_invoice", "merge_vaccine", "print_passport"} <= set(second) & set(third)
    assert "print_passport" in app.requests[1].messages[-1].content and "row 7.0" in app.seen
    assert app.records()[1].boundary == "the tools changed"


def test_descriptions_are_shortened_before_any_tool_is_dropped(tmp_path):
    tools = catalogue(THINGS[:3])
    app = App(tmp_path, [], tools=tools, max_tokens=1500)
    app.say("Merge my forecast.")
    bound = {schema["function"]["name"]: schema["function"] for schema in app.requests[0].tools}
    assert {tool.name for tool in tools} <= set(bound) and "ctx_find_tools" not in bound
    assert "auditors" in bound["merge_forecast"]["description"]
    assert bound["delete_invoice"]["description"] == "Delete one invoice."
    assert bound["delete_invoice"]["parameters"]["properties"] == {
        "id": {"type": "string", "description": "The invoice to delete."},
        "quiet": {"type": "boolean"},
    }


def test_the_set_holds_while_history_grows_and_keeps_what_is_in_use(tmp_path):
    app = App(tmp_path, [tool_call("print_recipe", id=str(n)) for n in range(25)], tools=catalogue(), max_tokens=3500)
    app.say("Print each recipe.")
    app.check()
    assert len({tuple(names(request)) for request in app.requests}) <= 3
    assert all("print_recipe" in names(request) for request in app.requests)
    assert all(app.records()[at].boundary for at in breaks(app.requests))
    assert not any("[Shortened" in str(request.messages) for request in app.requests)


def test_yes_do_it_goes_by_the_turns_before_and_a_new_topic_changes_the_set(tmp_path):
    app = App(tmp_path, ["Shall I archive the warranty?"], tools=catalogue(), max_tokens=1500)
    app.say("My warranty is out of date.")
    app.say("Yes, do it.")
    assert "archive_warranty" in names(app.requests[1]) and "merge_mortgage" not in names(app.requests[1])
    app.say("Now merge a mortgage.")
    assert "merge_mortgage" in names(app.requests[2])
