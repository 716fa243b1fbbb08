import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from langgraph_ctx import Budget, ContextEngineer, ContextError, ContextState, Rule
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import WAYS, App, breaks, filler, look, names, steps, text


def ask(app, words, **context):
    app.graph.invoke({"messages": [words]}, app.config(), context=context)


@pytest.mark.parametrize("way", WAYS)
def test_a_prompt_folder_leads_every_request_and_its_hash_is_recorded(tmp_path, way):
    folder = tmp_path / "agent"
    folder.mkdir()
    (folder / "system.md").write_text("You serve the {{ team }} team.")
    (folder / "tools.json").write_text('[{"name": "look", "description": "Read one ledger page."}]')
    app = App(tmp_path / "ctx", steps(10), way, system=None, prompt=folder)
    ask(app, "Audit.", team="payments")
    app.check()
    assert {request.messages[0].content for request in app.requests} == {"You serve the payments team."}
    assert app.requests[0].tools[0]["function"]["description"] == "Read one ledger page."
    assert len({record.prompt for record in app.records()} - {None}) == 1
    assert all(m.type != "system" for m in app.transcript())
    with pytest.raises(ContextError, match="team"):
        ask(app, "Again.")


@pytest.mark.parametrize("way", WAYS)
def test_rules_come_and_go_by_appending_and_lead_each_new_window(tmp_path, way):
    rules = [Rule("tone", "Be brief."), Rule("freeze", "Deploy nothing.", when={"incident": True})]
    app = App(tmp_path, ["a", "b", "c", *steps(12)], way, rules=rules)
    ask(app, "First question.", incident=False)
    ask(app, "Second question.", incident=True)
    ask(app, "Third question.", incident=False)
    assert "tone: Be brief." in app.requests[0].messages[1].content and "freeze" not in text(app.requests[0])
    assert "freeze: Deploy nothing." in app.requests[1].messages[-2].content
    assert "No longer in force: freeze." in app.requests[2].messages[-2].content
    assert not breaks(app.requests)
    ask(app, "Audit.", incident=True)
    app.check()
    assert breaks(app.requests) and "Deploy nothing." in app.requests[-1].messages[1].content


def test_under_pressure_the_lowest_priority_goes_first(tmp_path):
    rules = [Rule(name, filler(name, 4), priority=n) for n, name in enumerate(["low", "middle", "high"])]
    app = App(tmp_path, rules=rules, budget=Budget(caps={"rules": 190}))
    app.say("Hello.")
    assert "high:" in app.seen and "middle:" in app.seen and "low:" not in app.seen
    assert [event["handle"] for event in app.records()[0].events if event["action"] == "dropped"] == ["low"]


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("way", WAYS)
def test_a_withheld_tool_is_unbound_and_refused_when_called_anyway(tmp_path, way, mode):
    ran = []

    @tool
    def wipe() -> str:
        """Wipe the disk."""
        ran.append(True)
        return "wiped"

    rule = Rule("guests", "Guests only read.", when={"role": {"not": "admin"}}, withhold=["wipe"])
    app = App(tmp_path, [tool_call("wipe"), "No.", tool_call("wipe")], way, [look, wipe], rules=[rule])
    app.say("Wipe it.", mode=mode)
    assert "wipe" not in names(app.requests[0]) and "Refused" in app.requests[1].messages[-1].content and not ran
    ask(app, "Wipe it now.", role="admin")
    assert "wipe" in names(app.requests[2]) and ran == [True]


def test_a_graph_that_could_not_enforce_a_permission_is_refused():
    engineer = ContextEngineer(1000, rules=[Rule("guests", "No.", withhold=["look"])])
    with pytest.raises(ContextError, match="enforced in a ToolNode"):
        engineer.attach(StateGraph(MessagesState).add_node("agent", lambda state: {}), "agent")
    builder = StateGraph(ContextState).add_node("context", engineer.node(tools=[look])).add_edge(START, "context")
    with pytest.raises(ContextError, match=r"engineer\.tool_node"):
        builder.compile().invoke({"messages": ["Hello."]})


@pytest.mark.filterwarnings("ignore::langgraph_ctx.ContextWarning")
def test_a_rule_can_be_a_function_of_the_state():
    def long_talk(state, context):
        return "Wrap up." if len(state["messages"]) > 3 else None

    model = ScriptedModel([*steps(2), "Done."])
    middleware = ContextEngineer(3000, rules=[long_talk]).middleware()
    create_agent(model, [look], middleware=[middleware]).invoke({"messages": ["Audit."]})
    assert ["Wrap up." in text(request) for request in model.requests] == [False, False, True]
