"""Random threads with forks, edits, secrets, outages and restarts, against a plain model of each transcript."""

import re
import shutil
import tempfile
import warnings
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_ctx import Compaction, ContextWarning
from tests.support import WAYS, App, Unreliable, filler, shorten_volumes, stored_bytes, text

THREADS, ACTIONS = 12, 30  # for each way in, and in each thread
KEY = re.compile(r'(?<="api_key": ")sk\w+')  # it knows a key only as JSON spells it, which a digest does not
MARK = re.compile(r"mark\d+x")


def redact(words):
    return KEY.sub("[key]", words)


def plain(message):
    return message.id, message.type, redact(message.text), getattr(message, "artifact", None)


@dataclass
class Branch:
    config: dict
    messages: list = field(default_factory=list)

    def copy(self):
        return replace(self, messages=list(self.messages))

    def marks(self):
        return {mark for message in self.messages for mark in MARK.findall(message.text)}


class Thread(RuleBasedStateMachine):
    """Each version of each message has a mark of its own, by which it is looked for in requests and in files."""

    def __init__(self, way):
        super().__init__()
        self.way, self.serial = way, count()
        self.folder, self.saver = Path(tempfile.mkdtemp()), InMemorySaver()
        self.checkpoints = []  # where a fork may start
        self.store = None

    @initialize(keep_channel=st.sampled_from([False, False, True]))
    def start(self, keep_channel):
        self.compaction = Compaction(keep_channel=keep_channel)
        self.restart()
        self.branch = Branch(self.app.config(user="ada"))
        self.branches = [self.branch]
        self.turn(results=[3, 3], asks=False)

    def marked(self, words):
        return f"mark{next(self.serial)}x {words}"

    def with_id(self, message):
        return message.model_copy(update={"id": f"message-{next(self.serial)}"})

    def at(self, config):
        return {**config, "configurable": {**config["configurable"], "user_id": "ada"}}

    def step(self, lines):
        call = {"name": "look", "args": {"what": "it"}, "id": f"call-{next(self.serial)}"}
        rows = ", ".join(f'{{"row": {n}, "api_key": "skSECRET{n}", "state": "in good order"}}' for n in range(lines))
        content = f'{{"about": "{self.marked("rows")}", "rows": [{rows}]}}'
        return [AIMessage("", tool_calls=[call]), ToolMessage(content, tool_call_id=call["id"], artifact={1: "one"})]

    # What the app does

    @rule(results=st.lists(st.sampled_from([1, 8, 20, 200]), max_size=4), asks=st.booleans())
    def turn(self, results, asks):
        given = [message for lines in results for message in self.step(lines)]
        given.append(HumanMessage(self.marked("Which rows are in good order?" if asks else filler(1, 6))))
        given, reply = list(map(self.with_id, given)), self.with_id(AIMessage(self.marked("Noted.")))
        self.reply = reply
        self.app.graph.invoke({"messages": [one.model_copy(deep=True) for one in given]}, self.branch.config)
        if self.branch.messages and not self.store.down:
            self.checkpoints.append(self.branch.copy())
        self.branch.messages += [*given, reply]
        self.branch.config = self.at(self.app.graph.get_state(self.app.config()).config)
        self.app.check()
        if not self.store.down:
            assert set(MARK.findall(text(self.app.requests[-1]))) <= self.branch.marks()
        self.check()

    @rule()
    def boundary(self):
        self.change(self.app.engineer.boundary())

    @rule(data=st.data())
    def edit(self, data):
        at = data.draw(st.integers(0, len(self.branch.messages) - 1))
        new = self.branch.messages[at].model_copy(update={"content": self.marked("in other words")})
        self.branch.messages[at] = new
        self.change({"messages": [new.model_copy(deep=True)]})

    @precondition(lambda self: len(self.branch.messages) > 4)
    @rule(data=st.data(), by_langgraph=st.booleans())
    def remove(self, data, by_langgraph):
        old = self.branch.messages.pop(data.draw(st.integers(0, len(self.branch.messages) - 2)))
        channel = self.app.graph.get_state(self.branch.config).values["messages"]
        if by_langgraph and old in channel:
            self.change({"messages": [RemoveMessage(id=old.id)]})
        else:
            self.change(self.app.engineer.remove(old.id))

    @precondition(lambda self: not self.store.down)
    @rule(data=st.data())
    def scrub(self, data):
        mark = data.draw(st.sampled_from(sorted(self.branch.marks()) or ["mark0x"]))
        self.branch.config = self.at(self.app.engineer.scrub(self.app.graph, self.branch.config, mark))
        for branch in (*self.branches, *self.checkpoints):
            branch.messages = [
                message.model_copy(update={"content": message.content.replace(mark, "[removed]")})
                for message in branch.messages
            ]
        assert mark.encode() not in stored_bytes(self.folder)
        self.check()

    @precondition(lambda self: self.checkpoints and not self.store.down)
    @rule(data=st.data())
    def fork(self, data):
        self.branch = self.checkpoints[data.draw(st.integers(0, len(self.checkpoints) - 1))].copy()
        self.branches.append(self.branch)
        self.turn(results=[], asks=False)

    @rule(data=st.data())
    def switch(self, data):
        self.branch = self.branches[data.draw(st.integers(0, len(self.branches) - 1))]

    @rule(down=st.sampled_from([False, False, True]))
    def outage(self, down):
        self.store.down = down

    @rule()
    def restart(self):
        down = self.store is not None and self.store.down
        self.store = Unreliable(self.folder)
        self.store.down = down
        options = {"saver": self.saver, "redact": redact, "compaction": self.compaction}
        self.app = App(self.store, lambda _: self.reply.model_copy(deep=True), self.way, **options)

    def change(self, update):
        self.branch.config = self.at(self.app.graph.update_state(self.branch.config, update))
        self.check()

    # What must hold

    def check(self):
        assert b"SECRET" not in stored_bytes(self.folder)
        if self.store.down:
            return
        for branch in self.branches:
            with warnings.catch_warnings(action="error", category=ContextWarning):
                transcript = self.app.engineer.transcript(self.app.graph, branch.config)
            assert list(map(plain, transcript)) == list(map(plain, branch.messages))

    def teardown(self):
        if self.store is not None:
            self.store.down = False
            self.app.engineer.forget(user="ada")
            assert not MARK.search(stored_bytes(self.folder).decode("latin-1"))
        shutil.rmtree(self.folder)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning", "ignore:.*the database is down")
@pytest.mark.parametrize("way", WAYS[:3])
def test_each_branch_keeps_its_transcript_and_no_file_keeps_a_secret(way, monkeypatch):
    shorten_volumes(monkeypatch)

    @seed(WAYS.index(way))
    def thread():
        return Thread(way)

    limits = settings(max_examples=THREADS, stateful_step_count=ACTIONS, phases=[Phase.generate])
    run_state_machine_as_test(thread, settings=limits)
