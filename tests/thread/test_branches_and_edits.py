import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain_core.messages import HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from langgraph_ctx import Compaction, ContextWarning, DeltaMessagesState
from langgraph_ctx.testing import tool_call
from tests.support import App, Unreliable, chat, stored_bytes

SECRET = "My vault passphrase is marmalade-4471."
ASK = "What is my vault passphrase?"


def with_secret(storage, **settings):
    app = App(storage, **settings)
    app.say("Help me with my accounts.")
    app.say([HumanMessage(SECRET, id="secret")])
    return app


def test_a_fork_sees_only_its_own_past(tmp_path):
    app = App(tmp_path)
    app.say("Help me with my accounts.")
    chat(app)
    fork = app.graph.get_state(app.config()).config
    app.say(SECRET)
    chat(app)
    app.say(ASK)
    assert "marmalade" in app.seen
    original = app.graph.get_state(app.config()).config
    app.graph.invoke({"messages": [HumanMessage("Let us start over on this.")]}, fork)
    chat(app)
    app.say(ASK)
    assert "marmalade" not in app.seen and SECRET not in [m.content for m in app.transcript()]
    assert SECRET in [m.content for m in app.engineer.transcript(app.graph, original)]


def test_editing_a_message_on_a_fork_leaves_the_other_branch_whole(tmp_path):
    app = with_secret(tmp_path)
    fork = app.graph.get_state(app.config()).config
    chat(app)
    original = app.graph.get_state(app.config()).config
    app.graph.invoke({"messages": [HumanMessage("Changed my mind.", id="secret"), HumanMessage("Go on.")]}, fork)
    assert app.transcript()[2].content == "Changed my mind."
    assert app.engineer.transcript(app.graph, original)[2].content == SECRET


def test_a_fork_from_after_a_branchs_last_call_spares_that_branch(tmp_path):
    app = with_secret(tmp_path)
    chat(app)
    parting = app.graph.get_state(app.config()).config
    original = app.graph.update_state(parting, {"messages": [HumanMessage("One more thing.")]})
    before = app.engineer.transcript(app.graph, original)
    app.graph.invoke({"messages": ["Go on."]}, app.graph.update_state(parting, app.engineer.remove("secret")))
    assert app.engineer.transcript(app.graph, original) == before


def test_a_regenerated_answer_leaves_a_branch_that_later_edits_spare(tmp_path):
    app = with_secret(tmp_path)
    chat(app)
    original = app.graph.get_state(app.config()).config
    before = app.transcript()
    app.graph.invoke(None, next(one for one in app.graph.get_state_history(app.config()) if one.next).config)
    chat(app)
    app.graph.update_state(app.config(), app.engineer.remove("secret"))
    app.say(ASK)
    assert "marmalade" not in app.seen and app.engineer.transcript(app.graph, original) == before


@pytest.mark.parametrize("keep_channel", [False, True])
@pytest.mark.parametrize("evicted", [False, True])
def test_an_edited_message_is_gone_from_requests_but_not_from_earlier_checkpoints(tmp_path, evicted, keep_channel):
    app = with_secret(tmp_path, compaction=Compaction(keep_channel=keep_channel))
    chat(app, 12 * evicted)
    app.say(ASK)
    before, earlier = len(app.requests), app.graph.get_state(app.config()).config
    app.graph.update_state(app.config(), {"messages": [HumanMessage("My vault passphrase is ***.", id="secret")]})
    assert app.transcript()[2].content == "My vault passphrase is ***."
    chat(app)
    app.say(ASK)
    app.check()
    assert "is ***." in app.seen and not any("marmalade" in str(r.messages) for r in app.requests[before:])
    assert [m.id for m in app.transcript()].count("secret") == 1
    assert app.engineer.transcript(app.graph, earlier)[2].content == SECRET


def test_a_removed_message_is_gone(tmp_path):
    app = with_secret(tmp_path)
    app.graph.update_state(app.config(), {"messages": [RemoveMessage(id="secret")]})
    chat(app)
    app.say(ASK)
    assert "marmalade" not in app.seen + str(app.transcript())


def test_replacing_a_text_in_the_state_changes_only_the_messages_that_are_there(tmp_path):
    app = App(tmp_path)
    app.say("Pay up to 250 euros.")
    app.say("The old limit was 250 euros too.")
    chat(app)
    replaced = [m.model_copy(update={"content": m.content.replace("250", "900")}) for m in app.channel()]
    app.graph.update_state(app.config(), {"messages": replaced})
    app.say("Go on.")
    assert [m.text for m in app.transcript()[:3:2]] == ["Pay up to 900 euros.", "The old limit was 250 euros too."]


@pytest.mark.parametrize("change", [{"artifact": None}, {"status": "error"}])
def test_an_edit_of_what_no_model_reads_reaches_an_evicted_result(tmp_path, change):
    app, call = App(tmp_path), tool_call("look", what="1")
    result = ToolMessage("Found.", tool_call_id=call.tool_calls[0]["id"], artifact={"card": 4111}, id="result")
    app.say([HumanMessage("Look it up for me."), call, result])
    chat(app)
    app.graph.update_state(app.config(), {"messages": [result.model_copy(update=change)]})
    app.say("Go on.")
    assert app.transcript()[2] == result.model_copy(update=change) and "result" not in [m.id for m in app.channel()]


@pytest.mark.parametrize("evicted", [False, True])
def test_a_removal_that_is_merged_into_another_update_leaves_that_ones_messages(tmp_path, evicted):
    app = with_secret(tmp_path)
    chat(app, 12 * evicted)
    app.graph.update_state(
        app.config(), {"messages": [HumanMessage("One more thing.")], **app.engineer.remove("secret")}
    )
    app.say(ASK)
    assert "One more thing." in app.seen and "marmalade" not in app.seen + str(app.transcript())
    app.say([HumanMessage("Book Rome, please.", id="secret")])
    assert "Rome" in app.seen and app.transcript()[-2].text == "Book Rome, please."


def test_clearing_the_channel_starts_afresh(tmp_path):
    app = with_secret(tmp_path)
    chat(app)
    app.graph.update_state(app.config(), {"messages": [RemoveMessage(id=m.id) for m in app.channel()]})
    app.say(ASK)
    assert [m.content for m in app.requests[-1].messages[1:]] == [ASK] and len(app.transcript()) == 2


@pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")
@pytest.mark.parametrize("schema", [MessagesState, DeltaMessagesState])
@pytest.mark.parametrize(("kept", "left"), [(slice(-1, None), 2), (slice(None), 30)])
def test_middleware_that_replaces_the_list_keeps_what_it_would_without_us(tmp_path, schema, kept, left):
    @before_model
    def rewrite(state, _):
        if state["messages"][-1].text == ASK:
            return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *state["messages"][kept]]}
        return None

    app = App(tmp_path)
    middleware = [rewrite, app.engineer.middleware()]
    app.graph = create_agent(app.model, middleware=middleware, state_schema=schema, checkpointer=app.saver)
    chat(app, 14)
    app.say(ASK, mode="async")
    assert len(app.transcript()) == left and ("<ctx_digest>" in app.seen) == (left > 2)


@pytest.mark.parametrize(
    "kept", [slice(-2), slice(-1, None)], ids=["all but the last turn", "a cut that is not stored"]
)
def test_a_new_list_that_may_or_may_not_mean_the_evicted_messages_keeps_them_and_warns(tmp_path, kept):
    app = with_secret(tmp_path)
    chat(app)
    update = [RemoveMessage(REMOVE_ALL_MESSAGES), *app.channel()[kept], HumanMessage(ASK)]
    with pytest.warns(ContextWarning, match="These stay"):
        app.graph.invoke({"messages": update}, app.config(), durability="exit" if kept.start else "async")
    assert "marmalade" in app.seen


def test_a_ui_that_sends_the_whole_transcript_again_doubles_nothing(tmp_path):
    app = with_secret(tmp_path)
    chat(app)
    before = app.transcript()
    app.say([*before, HumanMessage("One more thing to add.")])
    app.check()
    assert app.transcript()[:-2] == before and len(app.channel()) < 14


def test_while_the_archive_is_down_nothing_leaves_the_channel(tmp_path):
    store = Unreliable(tmp_path)
    app = App(store)
    app.say("Help me with my accounts.")
    app.say("Never close the savings account.")
    chat(app)
    store.down, before = True, app.channel()
    with pytest.warns(ContextWarning, match="the database is down"):
        chat(app)
    assert app.channel()[: len(before)] == before and len(app.channel()) == len(before) + 24
    assert "Never close the savings account." in app.seen
    store.down = False
    chat(app, 2)
    app.check()
    assert len(app.transcript()) == 2 * 28 and len(app.channel()) < 14


def test_redact_runs_before_anything_is_stored(tmp_path):
    @tool
    def echo(id: str) -> str:
        """Echo."""
        return id * 500

    replies = ["Hi.", tool_call("echo", id="marmalade ")]
    app = with_secret(tmp_path, replies=replies, tools=[echo], redact=lambda text: text.replace("marmalade", "***"))
    chat(app)
    app.say(ASK)
    assert b"marmalade" not in stored_bytes(tmp_path) and b"***-4471" in stored_bytes(tmp_path)


def test_forget_deletes_one_users_threads_for_good(tmp_path):
    app = App(tmp_path)
    for thread, user, words in [("a", "ada", SECRET), ("b", "ada", SECRET), ("c", "bo", "I keep bees.")]:
        app.say("Help me with my accounts.", thread, user)
        app.say(words, thread, user)
        chat(app, thread=thread, user=user)
    app.engineer.forget(user="ada")
    assert b"marmalade" not in stored_bytes(tmp_path) and app.records("a") == []
    assert app.transcript("c")[2].content == "I keep bees."
    app.say(ASK, "a", "ada")
    assert "marmalade" not in app.seen
