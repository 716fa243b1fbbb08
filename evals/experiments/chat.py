"""A conversation through a real agent, with or without a `ContextEngineer`."""

import time
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from evals.experiments.facts import SYSTEM, Fact
from evals.experiments.harness import Row, verdict
from langgraph_ctx import ContextEngineer
from langgraph_ctx.storage.records import Record

USER = "user"


class Chat:
    """Without `max_tokens`, the model gets the whole history. By default it gets no tools."""

    def __init__(self, model: Any, max_tokens: int | None = None, system: str = SYSTEM, **settings: Any) -> None:
        self.request: list[BaseMessage] = []  # the last one
        self.records: list[Record] = []
        self._scripted: str | None = None

        @wrap_model_call
        def watch(request: Any, handler: Any) -> Any:
            self.request = [request.system_message, *request.messages]
            return handler(request) if self._scripted is None else AIMessage(self._scripted)

        ours = []
        if max_tokens:
            settings = {"storage": InMemoryStore(), "tools": False, "on_record": self.records.append, **settings}
            self.engineer = ContextEngineer(max_tokens, **settings)
            ours.append(self.engineer.middleware())
        self.agent = create_agent(model, system_prompt=system, middleware=[*ours, watch], checkpointer=InMemorySaver())

    def config(self, thread: str = "chat") -> Any:
        return {"configurable": {"thread_id": thread, "user_id": USER}}

    def play(self, message: str, reply: str) -> None:
        """A turn whose reply is given, so that every method sees the same conversation."""
        self._scripted = reply
        self.agent.invoke({"messages": [message]}, self.config())
        self._scripted = None

    def ask(self, fact: Fact, message: str = "", config: Any = None) -> Row:
        """The seconds are those of the whole turn, with our own work."""
        start = time.perf_counter()
        state = self.agent.invoke({"messages": [message or fact.question]}, config or self.config())
        return verdict(fact, self.request, state["messages"][-1], time.perf_counter() - start)
