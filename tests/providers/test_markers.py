from itertools import pairwise

import pytest
from deepagents import create_deep_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_ctx import ContextEngineer
from langgraph_ctx.messages.render import Part
from langgraph_ctx.providers.markers import mark
from tests.providers.agents import MODES, Agent
from tests.providers.strict_server import ANTHROPIC, OPENAI
from tests.support import SYSTEM, look, slow_after_first, stored_bytes

HOUR = {"type": "ephemeral", "ttl": "1h"}
OWN_MARKER = SystemMessage([{"type": "text", "text": SYSTEM, ANTHROPIC: {"type": "ephemeral"}}])


def parts(*messages):
    return [Part(message, "history", "message", "", 0, "") for message in messages]


def marked(messages, key):
    return [at for at, message in enumerate(messages) if key in str(message.content)]


@pytest.mark.parametrize("mode", slow_after_first(MODES))
def test_anthropic_reads_each_last_request_from_its_cache_and_accepts_the_thinking(server, tmp_path, mode):
    server.script, server.thinking = [1] * 9, True
    agent = Agent(tmp_path, server.anthropic(), mode)
    assert agent.say("Audit the ledger.") == "Done."

    records = agent.records()
    assert server.refusals == [] and any(record.boundary for record in records)
    assert '"signature"' in server.seen[1].text
    for (before, seen), record in zip(pairwise(server.seen), records[1:], strict=True):
        if record.cache_break is None:
            assert seen.cached == before.tokens
        else:
            assert record.cache_break == "a boundary" and seen.cached >= server.seen[0].tokens
        assert (record.usage["input"], record.usage["cache_read"]) == (seen.tokens, seen.cached)
    history = agent.graph.get_state_history({"configurable": {"thread_id": "t"}})
    assert ANTHROPIC not in str(list(history)) and ANTHROPIC.encode() not in stored_bytes(tmp_path)


def test_markers_stand_on_the_shared_prefix_the_digest_and_the_end(server, tmp_path):
    server.script = [1] * 9
    agent = Agent(tmp_path, server.anthropic())
    agent.say("Audit the ledger.")
    system, task, digest, end = server.seen[-1].marked
    assert (system["text"], task["text"]) == (SYSTEM, "Audit the ledger.")
    assert "digest" in digest["text"][:40] and end is server.seen[-1].body["messages"][-1]["content"][-1]

    agent.say("Something else.", thread="another")
    assert 0 < server.seen[-1].cached < server.seen[-1].tokens


def test_without_a_system_prompt_the_tools_are_the_shared_prefix(server, tmp_path):
    agent = Agent(tmp_path, server.anthropic(), system=None)
    agent.say("One thing.")
    agent.say("Another.", thread="another")
    assert "input_schema" in server.seen[-1].marked[0] and server.seen[-1].cached > 0


@pytest.mark.parametrize("calls", [9, 10, 14])
def test_a_batch_longer_than_the_look_back_still_hits(server, tmp_path, calls):
    server.script = [1, calls]
    Agent(tmp_path, server.anthropic(), max_tokens=20_000).say("Audit the ledger.")
    assert server.seen[2].cached == server.seen[1].tokens


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_markers_of_other_middleware_are_counted_and_kept(server, tmp_path, side, ttl):
    server.script = [1] * 9
    Agent(tmp_path, server.anthropic(), **{side: [AnthropicPromptCachingMiddleware(ttl=ttl)]}).say("Audit it.")
    assert server.refusals == []
    assert server.seen[-1].body[ANTHROPIC]["ttl"] == ttl and "digest" in server.seen[-1].marked[-1]["text"][:40]


def test_a_deep_agent_that_uses_all_four_markers_gets_no_fifth(server, tmp_path):
    server.script = [1, 1]
    engineer = ContextEngineer(30_000, storage=tmp_path)
    agent = create_deep_agent(
        server.anthropic(),
        [look],
        system_prompt=SYSTEM,
        memory=["/AGENTS.md"],
        middleware=[engineer.middleware()],
        checkpointer=InMemorySaver(),
    )
    agent.invoke({"messages": ["Audit it."]}, {"configurable": {"thread_id": "t"}})
    assert server.refusals == [] and server.seen[-1].text.count(f'"{ANTHROPIC}"') == 4
    assert server.seen[-1].cached == server.seen[-2].tokens


def test_the_apps_long_lived_marker_has_no_short_lived_one_before_it(server, tmp_path):
    Agent(tmp_path, server.anthropic()).say(HumanMessage([{"type": "text", "text": "A manual.", ANTHROPIC: HOUR}]))
    assert [block[ANTHROPIC] for block in server.seen[0].marked] == [HOUR, HOUR]


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize("mode", ["implicit", "explicit"])
def test_openai_gets_breakpoints_and_the_end_is_left_to_it_unless_it_is_told_not_to(server, tmp_path, responses, mode):
    server.script = [1] * 9
    Agent(tmp_path, server.openai(mode=mode, use_responses_api=responses)).say("Audit the ledger.")
    texts = [block["text"] for block in server.seen[-1].marked]
    assert server.refusals == [] and texts[0] == SYSTEM and any("digest" in text[:40] for text in texts)
    assert texts[-1].startswith("row 9.") == (mode == "explicit")


def test_only_openai_itself_gets_breakpoints_unasked():
    request = parts(SystemMessage(SYSTEM), HumanMessage("Hello."))

    def markers(name, **fields):  # no request is made
        return marked(mark(ChatOpenAI(model=name, api_key="none", **fields), request), OPENAI)

    assert markers("gpt-5.6") == [0]
    assert markers("gpt-4o") == markers("gpt-5.6", base_url="http://127.0.0.1:1/v1") == []
    assert markers("gpt-5.6", profile={"cache": False}) == []


def test_a_compatible_server_gets_the_request_as_the_app_wrote_it(server, tmp_path):
    agent = Agent(tmp_path, server.openai("claude-behind-a-gateway", mode=None), system=OWN_MARKER)
    with pytest.raises(Exception, match="an Anthropic marker"):
        agent.say("Hello.")
    assert [message["content"] for message in server.seen[0].body["messages"]] == [OWN_MARKER.content, "Hello."]


@pytest.mark.parametrize("how", ["before", "after", "with_fallbacks", "bind with_fallbacks"])
@pytest.mark.parametrize("first", ["anthropic", "openai"])
def test_no_marker_of_one_provider_reaches_another(server, tmp_path, how, first):
    models = [server.anthropic(), server.openai()]
    primary, backup = models if first == "anthropic" else reversed(models)
    server.script, server.down = [1], {"claude-sonnet-5-5" if first == "anthropic" else "gpt-5.6"}
    system = OWN_MARKER if first == "anthropic" else SYSTEM
    if how.endswith("with_fallbacks"):
        mode = "invoke" if how.startswith("bind") else "middleware"
        agent = Agent(tmp_path, primary.with_fallbacks([backup]), mode, system=system)
    else:
        agent = Agent(tmp_path, primary, system=system, **{how: [ModelFallbackMiddleware(backup)]})
    assert agent.say("Audit it.") == "Done."
    assert server.refusals == ["overloaded"] * 2
    assert (ANTHROPIC if first == "anthropic" else OPENAI) in server.seen[0].text
    assert server.seen[-1].marked or how == "after"  # there the backup is called behind our back


@pytest.mark.parametrize("mode", ["middleware", "invoke"])
def test_a_model_with_bound_keywords_is_marked_and_keeps_them(server, tmp_path, mode):
    model = server.anthropic()
    Agent(tmp_path, model.with_config(tags=["x"]), mode).say("Hello.")
    assert len(server.seen[0].marked) == 2
    model.invoke("The app's own model is as it was.")
    assert server.seen[1].marked == []


def test_mark_leaves_replies_blank_text_and_results_of_code_execution_alone(server):
    use = {"type": "tool_use", "id": "a", "name": "look", "input": {}, "caller": {"type": "code_execution_20250825"}}
    reply = AIMessage([use], tool_calls=[{"name": "look", "args": {}, "id": "a"}])
    request = parts(HumanMessage("Go."), reply, ToolMessage("x", tool_call_id="a"), HumanMessage(" "), AIMessage("So"))
    assert marked(mark(server.anthropic().bind_tools([look]), request), ANTHROPIC) == [0]
    assert request[0].message.content == "Go."


def test_mark_adds_nothing_for_fallbacks_of_two_providers(server):
    request = parts(SystemMessage(SYSTEM), HumanMessage("Hello."))
    assert marked(mark(server.anthropic().with_fallbacks([server.anthropic()]), request), ANTHROPIC) == [0, 1]
    assert mark(server.anthropic().with_fallbacks([server.openai()]), request) == [part.message for part in request]


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_a_broken_history_that_the_server_refuses_is_accepted_once_repaired(server, tmp_path, provider):
    model = getattr(server, provider)(profile={"mid_conversation_system_messages": False})
    history = [HumanMessage("Go."), AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "a"}])]
    history += [HumanMessage("Stop."), SystemMessage("Be brief."), ToolMessage("late", tool_call_id="b")]
    with pytest.raises(Exception, match="tool"):
        model.invoke(history[:3])
    Agent(tmp_path, model).graph.invoke({"messages": history}, {"configurable": {"thread_id": "t"}})
    assert server.seen[-1].refused is None and "Be brief." in server.seen[-1].text


def test_the_server_refuses_thinking_after_another_prefix(server):
    server.thinking = True
    reply = server.anthropic().invoke("One.")
    with pytest.raises(Exception, match="another prefix"):
        server.anthropic().invoke(["Two.", reply, "Three."])
