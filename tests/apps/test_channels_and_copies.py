from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_ctx import Compaction, ContextError, ContextWarning
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.apps.work import CONFIG, engineer_for
from tests.support import App, chat, filler, look, steps, stored_bytes, text

pytestmark = pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")
RULE = "Never close the savings account."


def test_a_transcript_channel_stays_whole(tmp_path):
    class Shown(AgentState):
        messages: Annotated[list, TranscriptChannel(list)]

    engineer, model = engineer_for(tmp_path, 1_500), ScriptedModel([*steps(14), "Done."])
    agent = create_agent(
        model, [look], middleware=[engineer.middleware()], state_schema=Shown, checkpointer=InMemorySaver()
    )
    assert len(agent.invoke({"messages": ["Audit."]}, CONFIG)["messages"]) == 30 and "ctx_digest" in text(
        model.requests[-1]
    )


@dataclass
class Context:
    user_id: str


@pytest.mark.parametrize("context", [Context("bo"), {"user_id": "bo"}], ids=["an object", "a dict"])
def test_a_user_id_in_the_runs_context_says_whose_memories_and_threads(tmp_path, context):
    engineer, model = (
        engineer_for(tmp_path),
        ScriptedModel([tool_call("ctx_remember", text="The dog is Rex."), "Saved."]),
    )
    agent = create_agent(model, middleware=[engineer.middleware()], checkpointer=InMemorySaver())
    agent.invoke({"messages": ["My dog is Rex."]}, CONFIG, context=context)
    assert [memory.text for memory in engineer.memory.list(user="bo")] == ["The dog is Rex."]
    engineer.forget(user="bo")
    assert b"Rex" not in stored_bytes(tmp_path)


def copied(tmp_path, owner, user, **settings):
    app = App(tmp_path, **settings)
    app.say("Help me with my accounts.", user=owner)
    app.say(RULE, user=owner)
    chat(app, user=owner)
    app.say(filler("long", 400), user=owner)
    app.graph.update_state(app.config("copy", user), app.graph.get_state(app.config()).values, as_node="model")
    return app


@pytest.mark.parametrize("keep_channel", [False, True])
@pytest.mark.parametrize("user", ["ada", None])
def test_a_copy_keeps_its_past_and_outlives_its_source(tmp_path, user, keep_channel):
    app = copied(tmp_path, user, user, compaction=Compaction(keep_channel=keep_channel))
    before = app.transcript()
    app.say("Go on.", "copy", user)
    app.engineer.forget(thread="t")
    chat(app, thread="copy", user=user)
    assert app.transcript("copy")[: len(before)] == before and RULE in app.seen
    assert all("no longer in" not in text(app.engineer.rebuild(record)) for record in app.records("copy"))
    assert keep_channel or len(app.channel("copy")) < 14


@pytest.mark.parametrize(("owner", "forger"), [("ada", "eve"), ("ada", None), (None, "eve")])
def test_another_users_state_opens_none_of_their_messages(tmp_path, owner, forger):
    def reply(request):
        return tool_call("ctx_recall", handle="m7") if request.messages[-1].text == "Open it." else "Noted."

    app = copied(tmp_path, owner, forger, replies=reply, max_tokens=2_500)
    with pytest.raises(ContextError, match="the same user_id"):
        app.engineer.transcript(app.graph, app.config("copy", forger))
    with pytest.warns(ContextWarning, match="does not have the earlier messages"):
        app.say("Open it.", "copy", forger)
    assert "were lost" in app.requests[-1].messages[-1].text
