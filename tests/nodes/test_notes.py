import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph

from langgraph_ctx import ContextError, ContextState
from langgraph_ctx.messages.notes import merge_notes, show_notes
from langgraph_ctx.testing import tool_call
from tests.support import WAYS, App, breaks, filler, steps, text, tokens


def notes(app):
    return app.graph.get_state(app.config()).values["ctx_notes"]


@pytest.mark.parametrize("way", WAYS)
def test_the_models_notes_and_to_do_list_survive_every_boundary(tmp_path, way):
    both = [tool_call("ctx_note", key="log", text=words, action="append").tool_calls[0] for words in ("one", "two")]
    script = [
        tool_call("ctx_note", key="cause", text="The pool is too small."),
        tool_call("ctx_note", key="plan", text="check disk\ncheck network", action="todo"),
        tool_call("ctx_note", key="plan", text="disk", action="done"),
        AIMessage("", tool_calls=both),
        tool_call("ctx_note", key="gone", text="soon"),
        tool_call("ctx_note", key="gone", action="delete"),
    ]
    app = App(tmp_path, [*script, *steps(20)], way, max_tokens=2000)
    app.say("Audit.")
    app.check()
    assert notes(app) == {
        "cause": "The pool is too small.",
        "plan": ["[x] check disk", "[ ] check network"],
        "log": ["one", "two"],
    }
    assert len(breaks(app.requests)) > 2
    assert all("The pool is too small." in text(r) and "[ ] check network" in text(r) for r in app.requests[3:])
    assert "## plan\n\n- [x] check disk\n- [ ] check network\n" in app.engineer.notes_markdown(
        {"ctx_notes": notes(app)}
    )


def test_a_changed_note_is_appended_and_the_prefix_stands(tmp_path):
    app = App(tmp_path, max_tokens=4000)
    for value in ("red", "green", None):
        app.graph.invoke({"messages": [f"Status of the {value} light?"], "ctx_notes": {"light": value}}, app.config())
        assert app.requests[-1].messages[-2].content == f"<ctx_notes>\nlight: {value or '(deleted)'}\n</ctx_notes>"
    assert not breaks(app.requests) and len(app.transcript()) == 6


def test_parallel_nodes_write_notes_without_loss():
    builder = StateGraph(ContextState)
    for name in "abc":
        builder.add_node(name, lambda state, name=name: {"ctx_notes": {name: "set", "all": {"append": name}}})
        builder.add_edge(START, name)
    assert builder.compile().invoke({"messages": []})["ctx_notes"] == {
        "a": "set",
        "b": "set",
        "c": "set",
        "all": [*"abc"],
    }


def test_a_task_note_replaces_the_first_request(tmp_path):
    app = App(tmp_path, [tool_call("ctx_note", key="task", text="Count the rows."), *steps(15)])
    app.say("Hello there, robot.")
    app.check()
    assert app.requests[-1].messages[1].content.startswith("<ctx_digest>") and "task: Count the rows." in app.seen


def test_notes_keep_to_their_share_and_open_items_go_last(tmp_path):
    many = {"essay": filler("essay", 200), "plan": [*(f"[x] chore {n}" for n in range(200)), "[ ] ship it"], "k": "v"}
    shown = show_notes(many, 200, tokens)
    assert tokens(shown) <= 200 and "[ ] ship it" in shown and "k: v" in shown
    app = App(tmp_path, steps(12))
    app.graph.invoke({"messages": ["Audit."], "ctx_notes": many}, app.config())
    app.check()
    assert all("[ ] ship it" in text(request) for request in app.requests)


def test_a_wrong_update_names_the_fix():
    with pytest.raises(ContextError, match="Use 'append'"):
        merge_notes({}, {"plan": {"push": "x"}})
