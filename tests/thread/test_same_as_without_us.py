"""Seeded walks of all that an app does to a thread, beside the same walk in the same graph without the library.

At every checkpoint, the transcript must be the messages that the plain graph has there. For more walks, set WALKS.
"""

import os
import random
import re

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Overwrite, interrupt

from langgraph_ctx import Compaction, ContextEngineer, Request
from langgraph_ctx.testing import ScriptedModel
from tests.support import WAYS, WORDS_ALONE, assert_valid, build, filler, size, slow_after_first, text

WALKS, STEPS, BUDGET = int(os.environ.get("WALKS", "1")), 27, 1_200
ACTIONS = ["turn", "turn", "tools", "large", "interrupt", "crash", "restart", "fork", "travel", "copy", "boundary"]
ACTIONS += ["edit", "edit", "remove", "edit_and_remove", "reuse_id", "trim", "resend"]
ACTIONS += ["keep_last", "rewind", "rewrite_one"]
MARK = re.compile(r"mark\d+x")  # each version of each message has its own

pytestmark = pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")


@tool(response_format="content_and_artifact")
def look(what: str, lines: int, asks: bool = False):
    """Look something up."""
    return f"{interrupt('Sure?') if asks else ''}{filler(what, lines)}", {"lines": lines}


class Absent:
    """Stands where the engineer would, and does nothing, so that the plain graph has the same checkpoints."""

    def middleware(self):
        return AgentMiddleware()

    def bind(self, model, tools):
        return model.bind_tools(tools)

    def attach(self, builder, *_):
        return builder

    def node(self, **_):
        return lambda state: {}

    def nodes(self, **_):
        return [(f"stage{number}", self.node()) for number in range(5)]

    def request(self, state):
        return Request(state["messages"], [])

    def tool_node(self, tools):
        return ToolNode(tools)

    def boundary(self):
        return {}


def graph_for(way, engineer, model, saver):
    """The graph, and the node as which its state is updated."""
    if way == "subgraph":
        agent = create_agent(model, [look], middleware=[engineer.middleware()])
        return StateGraph(MessagesState).add_node("inner", agent).add_edge(START, "inner").compile(saver), "inner"
    if way == "bind":
        bound = engineer.bind(model, [look])
        builder = StateGraph(MessagesState).add_node("tools", ToolNode([look])).add_edge("tools", "agent")
        builder.add_node("agent", lambda state: {"messages": [bound.invoke(state["messages"])]})
        return builder.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).compile(saver), "agent"
    way = "middleware" if way == "keep_channel" else way
    return build(way, engineer, model, [look], checkpointer=saver), "model" if way == "middleware" else "agent"


class Side:
    def __init__(self, way, is_managed):
        self.way, self.is_managed, self.saver, self.store = way, is_managed, InMemorySaver(), InMemoryStore()
        self.threads, self.replies, self.requests = ["thread 0"], [], []
        self.restart()

    def restart(self):
        compaction = Compaction(keep_channel=self.way == "keep_channel")
        engineer = ContextEngineer(BUDGET, storage=self.store, retrieval=WORDS_ALONE, compaction=compaction)
        self.engineer = engineer if self.is_managed else Absent()
        self.graph, self.node = graph_for(self.way, self.engineer, ScriptedModel(self.reply, keep=0), self.saver)

    def reply(self, request):
        self.requests.append(request)
        if (reply := self.replies.pop(0)) is None:
            raise ConnectionError
        return reply

    @property
    def newest(self):
        return {"configurable": {"thread_id": self.threads[-1]}}

    @property
    def state(self):
        return self.graph.get_state(self.newest)

    def run(self, given, replies, at=None):
        self.replies, self.requests = list(replies), []
        try:
            if self.graph.invoke({"messages": given}, at or self.newest).get("__interrupt__"):
                self.restart()
                self.graph.invoke(Command(resume="Yes. "), self.newest)
        except ConnectionError:
            self.graph.invoke(None, self.newest)

    def update(self, values, at=None):
        self.graph.update_state(at or self.newest, values, as_node=self.node)

    def remove(self, name, by_langgraph):
        is_in_state = any(message.id == name for message in self.state.values["messages"])
        if self.is_managed and not (by_langgraph and is_in_state):
            self.update(self.engineer.remove(name))
        else:
            self.update({"messages": [RemoveMessage(name)]})

    def copy(self):
        values = self.state.values
        self.threads.append(f"thread {len(self.threads)}")
        self.graph.update_state(self.newest, values)

    def messages(self, at):
        if self.is_managed:
            return self.engineer.transcript(self.graph, at)
        return self.graph.get_state(at).values.get("messages", [])

    def checkpoints(self):
        roots = ({"configurable": {"thread_id": thread, "checkpoint_ns": ""}} for thread in self.threads)
        return [saved.config for root in roots for saved in reversed(list(self.saver.list(root)))]


def plain(messages):
    """A result's own id is random."""
    return [(vars(one).get("tool_call_id", one.id), one.model_dump(exclude={"id"})) for one in messages]


class Walk:
    def __init__(self, way, seed):
        self.random, self.number, self.rests = random.Random(seed), 0, []
        self.has_removed_an_edit = False
        self.theirs, self.ours = self.sides = Side(way, False), Side(way, True)

    def said(self, kind, name=None, lines=None):
        self.number += 1
        words = f"mark{self.number}x {filler(self.number, lines or self.random.randint(1, 16))}"
        return kind(words, id=name or f"said {self.number}")

    def any_said(self):
        """But for a last answer after tools: `create_agent` cannot be updated to end with its calls' results."""
        messages = self.theirs.messages(self.theirs.newest)
        answers = [one for one in messages if one.type == "ai"]
        needed = answers[-1:] if answers[-2:-1] and answers[-2].tool_calls else []
        return self.random.choice([one for one in messages if one.id.startswith("said") and one not in needed])

    def turn(self, before=(), given=(), name=None, at=(None, None)):
        asked, answer = self.said(HumanMessage, name), self.said(AIMessage, lines=1)
        for side, config in zip(self.sides, at, strict=True):
            side.run([one.model_copy(deep=True) for one in (*given, asked)], [*before, answer], config)
        present = set(MARK.findall(str(self.theirs.messages(self.theirs.newest))))
        for request in self.ours.requests:
            assert_valid(request)
            assert size(request) <= BUDGET and set(MARK.findall(text(request))) <= present

    def tools(self, lines=8, asks=False):
        names = [f"call {self.number}.{at}" for at in range(1 if asks else self.random.randint(1, 3))]
        calls = [{"name": "look", "args": {"what": name, "lines": lines, "asks": asks}, "id": name} for name in names]
        self.turn([AIMessage("", tool_calls=calls, id=f"calls {self.number}")])

    def large(self):
        self.tools(lines=150)

    def interrupt(self):
        self.tools(asks=True)

    def crash(self):
        self.turn([None])

    def restart(self):
        self.ours.restart()

    def fork(self):
        added = self.said(AIMessage)
        for side, config in zip(self.sides, self.random.choice(self.rests), strict=True):
            side.threads.sort(key=lambda thread: thread == config["configurable"]["thread_id"])
            side.update({"messages": [added.model_copy()]}, config)

    def travel(self):
        at = self.random.choice(self.rests)
        for side in self.sides:
            side.threads.sort(key=lambda thread: thread == at[0]["configurable"]["thread_id"])
        self.turn(at=at)

    def copy(self):
        if self.has_removed_an_edit:  # only the source's checkpoints show that, until its next call
            self.turn()
        for side in self.sides:
            side.copy()
        self.turn()

    def boundary(self):
        for side in self.sides:
            side.update(side.engineer.boundary())

    def edit(self, old=None):
        old = old or self.any_said()
        new = self.said(type(old), old.id)
        if self.random.random() < 0.3:  # only what no model reads
            new = old.model_copy(update={"additional_kwargs": {"rating": self.number}})
        for side in self.sides:
            side.update({"messages": [new.model_copy()]})

    def remove(self, name=None, by_langgraph=None):
        name, by_langgraph = name or self.any_said().id, by_langgraph or self.random.random() < 0.5
        self.has_removed_an_edit |= by_langgraph
        for side in self.sides:
            side.remove(name, by_langgraph)

    def edit_and_remove(self):
        old = self.any_said()
        self.edit(old)
        self.remove(old.id, by_langgraph=True)

    def reuse_id(self):
        name = self.any_said().id
        self.remove(name)
        self.turn(name=name)

    def trim(self):
        """LangGraph's recipe, which removes the oldest messages that the state has."""
        oldest = [one.id for one in self.ours.state.values["messages"][:-2][:2] if one.id.startswith("said")]
        for side in self.sides:
            side.update({"messages": list(map(RemoveMessage, oldest))})
        self.turn()

    def resend(self):
        said = [one for one in self.theirs.messages(self.theirs.newest) if one.id.startswith("said")]
        self.turn(given=said)

    def replace_list(self, new_list):
        overwrites = self.random.random() < 0.5
        for side in self.sides:
            new = new_list(side)
            side.update({"messages": Overwrite(new) if overwrites else [RemoveMessage(REMOVE_ALL_MESSAGES), *new]})
        self.has_removed_an_edit = True

    def keep_last(self):
        self.turn()
        self.replace_list(lambda side: side.state.values["messages"][-1:])
        self.turn()

    def rewind(self):
        self.turn()
        ends = [at for at, one in enumerate(self.theirs.messages(self.theirs.newest), 1) if one.id.startswith("said")]
        end = self.random.choice(ends[1:])
        self.replace_list(lambda side: side.messages(side.newest)[:end])
        self.turn()

    def rewrite_one(self):
        """As middleware does that edits one message."""
        self.turn()
        new = self.said(AIMessage, self.theirs.state.values["messages"][-1].id)
        self.replace_list(lambda side: [*side.state.values["messages"][:-1], new.model_copy()])

    def take(self, action):
        getattr(self, action)()
        self.rests.append([side.state.config for side in self.sides])
        theirs, ours = (plain(side.messages(side.newest)) for side in self.sides)
        assert ours == theirs, f"after {action}"


@pytest.mark.parametrize("number", range(WALKS))
@pytest.mark.parametrize("way", slow_after_first([*WAYS, "keep_channel", "subgraph", "bind"]))
def test_the_transcript_at_every_checkpoint_is_what_it_would_be_without_us(way, number):
    walk = Walk(way, f"{way} {number}")
    actions = [*ACTIONS, *walk.random.choices(ACTIONS, k=STEPS - len(ACTIONS))]
    walk.random.shuffle(actions)
    for action in ("turn", "tools", "turn", "tools", "turn", *actions):
        walk.take(action)

    walk.ours.restart()
    for theirs, ours in zip(walk.theirs.checkpoints(), walk.ours.checkpoints(), strict=True):
        assert plain(walk.ours.messages(ours)) == plain(walk.theirs.messages(theirs))
        assert "ctx_" not in str(walk.ours.graph.get_state(ours).values.get("messages"))
    while len(walk.theirs.state.values["messages"]) < 30:
        walk.tools()
    is_compacted = len(walk.ours.state.values["messages"]) < len(walk.theirs.state.values["messages"])
    assert is_compacted == (way in WAYS)
