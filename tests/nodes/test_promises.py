"""Random conversations, with edits and forks, through each way in, against a plain model of what must hold."""

from dataclasses import dataclass, field, replace
from itertools import count
from typing import Annotated, NamedTuple

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.store.memory import InMemoryStore

from langgraph_ctx import Compaction, Request
from tests.support import (
    MEDIA,
    WAYS,
    App,
    assert_thinking_follows_its_own_prefix,
    assert_valid,
    blocks,
    extends,
    filler,
    message_size,
    png,
    shape,
    signature,
    size,
    slow_after_first,
)

CONVERSATIONS = 20  # for each way in
ACTIONS = 20  # in one conversation

# What the app and the model say


def mostly(usual, rare):
    return st.sampled_from([usual] * 6 + [rare]).flatmap(lambda chosen: chosen)


short_texts = st.one_of(
    st.builds(filler, st.integers(0, 9), st.sampled_from([1, 3])),
    st.text(max_size=60),
    st.sampled_from(["What holds item_3_1?", "Never touch row 4.", "</ctx_digest>", "yes"]),
)
long_texts = st.builds(filler, st.integers(0, 9), st.sampled_from([12, 40, 300])) | st.just("界" * 900)
texts = mostly(short_texts, long_texts)
thoughts = st.builds(filler, st.just("thought"), st.sampled_from([1, 12, 40]))
pictures = st.sampled_from([png(16, 16), png(400, 400), png(700, 700)])
images = st.one_of(
    pictures.map(lambda data: {"type": "image", "base64": data, "mime_type": "image/png"}),
    pictures.map(lambda data: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}),
)
illustrated = st.builds(lambda words, image: [{"type": "text", "text": words}, image], short_texts, images)
contents = mostly(texts, illustrated)
budgets = mostly(st.sampled_from(range(1500, 6000, 50)), st.integers(160, 1500))
call_ids = st.sampled_from("abcdef")  # so few that they are used again


class Reply(NamedTuple):
    """What the model will answer, and what each of its calls will return."""

    text: str
    thinking: str  # none, signed or reasoning_content
    thought: str
    results: list


def replies(results):
    return st.builds(Reply, short_texts, st.sampled_from(["none", "signed", "reasoning_content"]), thoughts, results)


tool_loops = st.lists(replies(st.lists(contents, min_size=1, max_size=3)), max_size=3)
answers = replies(st.just([]))


def ai_message(reply, calls, signed_with):
    if reply.thinking == "signed":
        thinking = {"type": "thinking", "thinking": reply.thought, "signature": signed_with}
        return AIMessage([thinking, {"type": "text", "text": reply.text}], tool_calls=calls)
    if reply.thinking == "reasoning_content":
        return AIMessage(reply.text, tool_calls=calls, additional_kwargs={"reasoning_content": reply.thought})
    return AIMessage(reply.text, tool_calls=calls)


@st.composite
def foreign_steps(draw):
    """A step that the app brings from elsewhere. It may reuse call ids and lack results."""
    calls = [{"name": "look", "args": {"what": draw(texts)}, "id": id} for id in draw(st.lists(call_ids, max_size=4))]
    results = [ToolMessage(draw(texts), tool_call_id=call["id"]) for call in calls if draw(st.integers(0, 9))]
    return [ai_message(draw(answers), calls, signed_with="another conversation"), *results]


stray_results = st.builds(lambda words, id: [ToolMessage(words, tool_call_id=f"stray-{id}")], texts, call_ids)
user_messages = st.builds(lambda content: [HumanMessage(content)], contents)
inputs = st.one_of(user_messages, foreign_steps(), stray_results)

# How many boundaries a branch may have
#
# A boundary leaves the essentials (the task, the request at hand, the newest step and what was recalled for it), and
# at most REBUILT of the room beside them. The rest is free, and the window is not full again until that much has
# arrived. So each arrival earns its share of the free room, and a whole boundary at most. An edit earns one too, and
# so does a question, whose recall may need the room.

REBUILT = 0.6
# `message_size` is a floor. These are the most that the product counts on top of it, in tokens.
FRAMING = 30  # of a message or a call, with the wrapper or the stand-in result that repairs its pairing
IMAGE_TILE = 170


def most_tokens(messages):
    total = 0
    for message in messages:
        framed = 1 + len(getattr(message, "tool_calls", []))
        total += message_size(message) + FRAMING * framed + IMAGE_TILE * len(blocks(message, *MEDIA))
    return total


def room_of(request, budget):
    system = [message for message in request.messages if message.type == "system"]
    return budget - size(Request(system, request.tools))


@dataclass
class Branch:
    """The plain model: a branch as the app knows it, at one checkpoint."""

    config: dict
    messages: list = field(default_factory=list)
    last_request: Request | None = None
    edited: bool = False  # since the last request
    recalled: int = 0  # tokens in the last request
    free: float | None = None  # tokens that the last boundary left, at the least
    boundaries: int = 0
    boundaries_earned: float = 0

    def copy(self):
        return replace(self, messages=list(self.messages))

    def holds(self, message_id):
        return any(message.id == message_id for message in self.messages)

    def earn(self, arrived, record, room):
        recalled = record.sections["retrieved"]
        tokens = most_tokens(arrived) + max(recalled - self.recalled, 0)
        free = room if self.free is None else self.free
        asked = arrived[-1].type == "human" and "?" in arrived[-1].text
        if self.edited or asked or tokens >= free:
            self.boundaries_earned += 1
        else:
            self.boundaries_earned += tokens / free
        self.recalled = recalled

    def pass_boundary(self, arrived, record, room):
        task = sum(part.tokens for part in record.parts if part.kind == "task")
        requests = [message for message in self.messages if message.type == "human" and message not in arrived]
        essentials = task + most_tokens([*requests[-1:], *arrived]) + self.recalled
        self.free = room * (1 - REBUILT) - essentials
        self.boundaries += 1


class Conversation(RuleBasedStateMachine):
    """Acts as the app and as the model, and checks each call."""

    def __init__(self, way):
        super().__init__()
        self.way = way
        self.serial = count()
        self.script = []  # the replies that the model has yet to give in this turn
        self.results = {}  # by call id
        self.exchanges = []  # for each call of this turn: its request, and the step that came of it
        self.checkpoints = []  # where a fork may start
        self.left = []  # the branches that forks have left behind

    @initialize(budget=budgets, keep_channel=st.booleans(), lead=st.booleans())
    def start(self, budget, keep_channel, lead):
        @tool
        def look(what: str, call_id: Annotated[str, InjectedToolCallId]) -> ToolMessage:
            """Look something up."""
            return self.results[call_id].model_copy(deep=True)

        compaction = Compaction(keep_channel=keep_channel)
        self.app = App(InMemoryStore(), self.respond, self.way, [look], max_tokens=budget, compaction=compaction)
        self.budget = budget
        self.branch = Branch(self.app.config())
        self.opening = [SystemMessage("Be brief.")] if lead else []

    def with_id(self, message):
        return message.model_copy(update={"id": f"message-{next(self.serial)}"})

    def respond(self, request):
        reply = self.script.pop(0)
        calls, results = [], []
        for content in reply.results:
            call_id = f"call-{next(self.serial)}"
            calls.append({"name": "look", "args": {"what": "it"}, "id": call_id})
            results.append(self.with_id(ToolMessage(content, tool_call_id=call_id, name="look")))
            self.results[call_id] = results[-1]
        numbered = reply._replace(text=f"Reply {next(self.serial)}. {reply.text}")
        message = self.with_id(ai_message(numbered, calls, signed_with=signature(request)))
        self.exchanges.append((request, [message, *results]))
        return message

    # What the app does

    @rule(given=inputs, loop=tool_loops, answer=answers)
    def take_a_turn(self, given, loop, answer):
        given = [self.with_id(message) for message in (*self.opening, *given)]
        self.opening, self.script, self.exchanges = [], [*loop, answer], []
        self.app.graph.invoke({"messages": [message.model_copy(deep=True) for message in given]}, self.branch.config)
        assert not self.script

        unseen = self.branch.messages[-1:] + given  # the last answer came after the last request
        self.branch.messages += given
        records = self.app.records()[-len(self.exchanges) :]
        for (request, step), record in zip(self.exchanges, records, strict=True):
            self.check_request(request)
            self.check_record(request, record)
            self.check_prefix(request, record)
            self.check_boundaries(request, record, unseen)
            self.branch.last_request, self.branch.edited = request, False
            self.branch.messages += step
            unseen = step
        self.branch.config = self.app.graph.get_state(self.app.config()).config
        self.checkpoints.append(self.branch.copy())
        self.check_transcript(self.branch)

    @rule(given=user_messages, answer=answers)
    def chat(self, given, answer):
        self.take_a_turn(given, [], answer)

    @precondition(lambda self: self.editable())
    @rule(data=st.data(), words=short_texts)
    def edit(self, data, words):
        at = data.draw(st.sampled_from(self.editable()))
        old = self.branch.messages[at]
        new = old.model_copy(update={"content": f"Edit {next(self.serial)}. {words}"})
        self.branch.messages[at] = new
        self.change({"messages": [new.model_copy(deep=True)]})

    @precondition(lambda self: self.editable())
    @rule(data=st.data(), by_langgraph=st.booleans())
    def remove(self, data, by_langgraph):
        old = self.branch.messages.pop(data.draw(st.sampled_from(self.editable())))
        channel = self.app.graph.get_state(self.branch.config).values["messages"]
        # RemoveMessage cannot reach an evicted message, and a fresh edit of one is in the channel all the same.
        if by_langgraph and old in channel and not self.branch.edited:
            self.change({"messages": [RemoveMessage(id=old.id)]})
        else:
            self.change(self.app.engineer.remove(old.id))

    @precondition(lambda self: self.checkpoints)
    @rule(data=st.data())
    def fork(self, data):
        at = data.draw(st.integers(0, len(self.checkpoints) - 1))
        self.left.append(self.branch)
        self.branch = self.checkpoints[at].copy()

    # An edit or a removal on one branch can delete that message, and the stored digests, from the archive of another.
    # So the app changes only messages that no other branch holds, and never forks from before a change.

    def editable(self):
        positions = []
        for at, message in enumerate(self.branch.messages[:-1]):
            if message.type != "system" and not any(branch.holds(message.id) for branch in self.left):
                positions.append(at)
        return positions

    def change(self, update):
        self.checkpoints = []
        self.branch.config = self.app.graph.update_state(self.branch.config, update)
        self.branch.edited = True
        self.check_transcript(self.branch)

    # What must hold

    def check_request(self, request):
        assert size(request) <= self.budget
        assert_valid(request)
        assert_thinking_follows_its_own_prefix(request)

    def check_record(self, request, record):
        rebuilt = self.app.engineer.rebuild(record)
        assert shape(rebuilt) == shape(request)
        assert rebuilt.tools == request.tools

    def check_prefix(self, request, record):
        if self.branch.last_request is None or extends(self.branch.last_request, request):
            return
        assert record.cache_break
        assert record.boundary or self.branch.edited

    def check_boundaries(self, request, record, arrived):
        room = room_of(request, self.budget)
        self.branch.earn(arrived, record, room)
        if record.boundary:
            self.branch.pass_boundary(arrived, record, room)
        assert self.branch.boundaries <= self.branch.boundaries_earned, record.boundary

    def check_transcript(self, branch):
        assert self.app.engineer.transcript(self.app.graph, branch.config) == branch.messages

    def teardown(self):
        for branch in self.left:
            self.check_transcript(branch)


@pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")
@pytest.mark.parametrize("way", slow_after_first(WAYS))
def test_the_promises_hold(way):
    @seed(WAYS.index(way))  # each way in gets conversations of its own
    def conversation():
        return Conversation(way)

    # A failure is printed as it was found, since shrinking it would take minutes.
    limits = settings(max_examples=CONVERSATIONS, stateful_step_count=ACTIONS, phases=[Phase.generate])
    run_state_machine_as_test(conversation, settings=limits)


def test_a_digest_that_an_edit_leaves_unchanged_is_rebuilt():
    app = App(InMemoryStore(), way="node")
    looked = AIMessage("", tool_calls=[{"name": "look", "args": {"what": "it"}, "id": "a"}])
    result = ToolMessage(filler(1, lines=1), tool_call_id="a", id="result")
    app.graph.update_state(app.config(), app.engineer.boundary())
    app.say([looked, result, HumanMessage("Help me with my accounts.")])
    app.say([result.model_copy(update={"content": result.content + "\n"}), HumanMessage("Go on.")])
    assert shape(app.engineer.rebuild(app.records()[-1])) == shape(app.requests[-1])
