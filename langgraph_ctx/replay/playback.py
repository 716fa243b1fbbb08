"""Plays a saved conversation to a real agent, under any middleware, and bills what its model is sent."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langsmith import tracing_context

from langgraph_ctx.messages.content import Request
from langgraph_ctx.messages.tokens import TokenCounter
from langgraph_ctx.providers.billing import Bill, Meter
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.testing import ScriptedModel

Watch = Callable[[Request], None]


class _OneCall(AgentMiddleware[Any, Any, Any]):
    """Ends the run after each reply. What follows comes from the recording, however irregular, so no tool runs."""

    @hook_config(can_jump_to=["end"])
    def after_model(self, state: Any, runtime: Any) -> dict[str, Any]:
        return {"jump_to": "end"}


def play(
    conversation: Conversation,
    middleware: Sequence[AgentMiddleware[Any, Any, Any]],
    *,
    thread: str,
    counter: TokenCounter,
    watch: Watch | None = None,
) -> Bill:
    """`watch` is given each request as the model receives it."""
    meter, turns = Meter(counter), conversation.turns()
    reply = AIMessage("")

    def answer(request: Request) -> AIMessage:
        meter.start(request.tools)
        meter.append(request.messages)
        meter.charge()
        if watch:
            watch(request)
        return reply

    # A recording made with this middleware lists the tools that it is about to add again.
    added = {tool.name for one in middleware for tool in getattr(one, "tools", ())}
    tools = [tool for tool in conversation.tools if tool["function"]["name"] not in added]
    config: RunnableConfig = {"configurable": {"thread_id": thread}}
    # An unnamed database is a temporary file, so a long run's checkpoints do not fill the memory.
    # Tracing is off whatever the environment says: a replay must not upload the user's conversations.
    with closing(sqlite3.connect("", check_same_thread=False)) as database, tracing_context(enabled=False):
        agent: Any = create_agent(
            ScriptedModel(answer, keep=0),
            tools,
            system_prompt=conversation.system,
            middleware=[_OneCall(), *middleware],
            checkpointer=SqliteSaver(database),
        )
        for turn in turns:
            reply = turn.reply or AIMessage("")
            arrived = [message.model_copy() for message in turn.arrived]  # middleware may edit them in place
            agent.invoke({"messages": arrived}, config, durability="exit")
    return meter.bill


def unmanaged(conversation: Conversation, counter: TokenCounter) -> Bill:
    """Every call is sent the whole history. That needs no graph, whose time would grow with the square of it."""
    meter = Meter(counter)
    meter.start(conversation.tools)
    meter.append([conversation.system] if conversation.system else [])
    for turn in conversation.turns():
        meter.append(turn.arrived)
        meter.charge()
        meter.append([turn.reply] if turn.reply else [])
    return meter.bill
