import asyncio
import functools
import operator

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool

from langgraph_ctx.testing import ScriptedModel, tool_call


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"rain in {city}"


def test_each_kind_of_reply_is_given_in_order():
    model = ScriptedModel(["one", AIMessage("two"), ValueError("three"), lambda request: request.messages[-1].text])
    assert [model.invoke("a").text, asyncio.run(model.ainvoke("b")).text] == ["one", "two"]
    with pytest.raises(ValueError, match="three"):
        model.invoke("c")
    assert model.invoke("four").text == "four"
    with pytest.raises(AssertionError, match="call 5, but its script ends after 4"):
        model.invoke("e")


def test_a_default_reply_is_a_new_message_each_time():
    model = ScriptedModel(default=AIMessage("again"), keep=2)
    assert len({model.invoke(str(n)).id for n in range(4)}) == model.calls == 4
    assert [request.messages[0].text for request in model.requests] == ["2", "3"]


def test_requests_are_copies():
    model, message = ScriptedModel(lambda request: "ok"), HumanMessage([{"type": "text", "text": "before"}])
    model.invoke([message])
    message.content[0]["text"] = "after"
    assert model.requests[0].messages[0].text == "before"


def test_bound_tools_reach_the_request_and_callbacks():
    seen = []

    class Spy(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, **kwargs):
            seen.extend(kwargs["invocation_params"]["tools"])

    model = ScriptedModel(["ok"], profile={"max_input_tokens": 900})
    model.bind_tools([weather]).invoke("hi", {"callbacks": [Spy()]})
    assert seen == model.requests[0].tools
    assert seen[0]["function"]["name"] == "weather"
    assert model.profile["max_input_tokens"] == 900


def test_streamed_chunks_add_up_to_the_reply():
    reply = AIMessage("let me look", tool_calls=tool_call("weather", city="Oslo", name="x").tool_calls)
    chunks = list(ScriptedModel([reply]).stream("hi"))
    whole = functools.reduce(operator.add, chunks)
    assert len(chunks) > 4
    assert (whole.text, whole.tool_calls) == (reply.text, reply.tool_calls)


def test_it_drives_an_agent():
    model = ScriptedModel([tool_call("weather", city="Oslo"), tool_call("weather", city="Bergen"), "wet"])
    messages = create_agent(model, [weather]).invoke({"messages": ["weather?"]})["messages"]
    assert [message.text for message in messages[2::2]] == ["rain in Oslo", "rain in Bergen"]
    assert messages[2].tool_call_id != messages[4].tool_call_id


def test_one_bare_reply_is_refused():
    with pytest.raises(TypeError, match="Give a list"):
        ScriptedModel("hello")
