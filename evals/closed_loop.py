"""Plays a recording to an agent that first reads again whatever its next action needs and the request does not show.

What it reads joins the history, so it costs tokens and can cause the next boundary. It always knows what is missing
and where to find it, which a real agent does not.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.sqlite import SqliteSaver

from langgraph_ctx.messages.content import Request, body_of, calls, strings
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.replay.playback import Watch
from langgraph_ctx.replay.usable import CODE_BLOCK, History, copyable, visible
from langgraph_ctx.support.text import single_spaced
from langgraph_ctx.testing import ScriptedModel

READ = "read_page"
PAGE = 6_000  # characters that one read returns
READS_A_ROUND = 3
ROUNDS_AN_ACTION = 2
ROUND_TOKENS = 50  # of output, to ask for a round of reads


@dataclass(frozen=True)
class Marathon(Conversation):
    """Several runs in one thread."""

    starts: tuple[int, ...] = ()  # the place of each run's first message


def joined(runs: Sequence[Conversation]) -> Marathon:
    """The runs one after another, under the first one's system prompt and with the tools of all."""
    messages: list[BaseMessage] = [runs[0].system] if runs[0].system else []
    starts = []
    for number, run in enumerate(runs):
        # The run before may end on a call. Left without a result, it would make every later request invalid.
        waiting = calls(messages[-1]) if messages else []
        messages += [ToolMessage("Done.", tool_call_id=call["id"]) for call in waiting]
        starts.append(len(messages))
        messages += [_with_own_ids(message, number) for message in run.messages[1 if run.system else 0 :]]
    tools = {tool["function"]["name"]: tool for run in runs for tool in run.tools}
    return Marathon(f"marathon of {len(runs)}", messages, list(tools.values()), tuple(starts))


def _with_own_ids(message: BaseMessage, run: int) -> BaseMessage:
    """Runs may use the same ids, and in one thread a message replaces an earlier one with its id."""
    changes: dict[str, Any] = {"id": None}
    if isinstance(message, ToolMessage):
        changes["tool_call_id"] = f"{message.tool_call_id}_{run}"
    elif isinstance(message, AIMessage):
        changes["tool_calls"] = [{**call, "id": f"{call['id']}_{run}"} for call in message.tool_calls]
    return message.model_copy(update=changes)


@dataclass
class _Past:
    """The recorded messages of one run so far, and their text in pages."""

    history: History = field(default_factory=History)
    pages: list[str] = field(default_factory=list)

    def add(self, message: BaseMessage) -> None:
        self.history.extend([message])
        text, stride = visible([message]), PAGE // 2  # pages overlap, so that no value is parted from its context
        starts = range(0, max(len(text) - stride, 1), stride)
        self.pages += [text[start : start + PAGE] for start in reversed(starts)]  # `page_of` searches from the end

    def page_of(self, value: str) -> int | None:
        """The first page that shows it usably, of the newest message that has one."""
        holding = (at for at in reversed(range(len(self.pages))) if value in self.pages[at])
        return next((at for at in holding if self.history.is_usable(value, single_spaced(self.pages[at]))), None)


class Rereader:
    """The scripted agent. It is given the requests of one recording, in order."""

    def __init__(self, recording: Conversation) -> None:
        self.actions = 0
        self.rounds = 0
        self.unmet = 0  # actions taken although the request still lacked something
        self._past = _Past()
        self._script = self._replies_and_needs(recording)
        self._reply = AIMessage("")
        self._needs: list[str] = []
        self._rounds_left = 0

    def next_action(self) -> None:
        self._reply, self._needs = next(self._script)
        self._rounds_left = ROUNDS_AN_ACTION
        self.actions += 1

    def answer(self, request: Request) -> AIMessage:
        shown = single_spaced(visible(request.messages)) if self._needs else ""
        missing = [value for value in self._needs if not self._past.history.is_usable(value, shown)]
        pages = [page for page in dict.fromkeys(map(self._past.page_of, missing)) if page is not None]
        if not (pages and self._rounds_left):
            self.unmet += bool(missing)
            return self._reply
        self._rounds_left -= 1
        self.rounds += 1
        reads = [{"name": READ, "args": {"page": page}, "id": f"read_{self.rounds}_{page}"} for page in pages]
        return AIMessage("", tool_calls=reads[:READS_A_ROUND])

    def tool(self) -> StructuredTool:
        def read(page: int) -> str:
            return self._past.pages[page]

        return StructuredTool.from_function(read, name=READ, description="Read a page again.")

    def _replies_and_needs(self, recording: Conversation) -> Iterator[tuple[AIMessage, list[str]]]:
        """Each reply with what it takes from its own run, which `_past` then holds up to that reply."""
        given = visible(filter(None, [recording.system])) + json.dumps(recording.tools)
        acts_in_text = not (recording.tools or any(map(calls, recording.messages)))
        replies = {id(turn.reply) for turn in recording.turns()}
        starts = recording.starts if isinstance(recording, Marathon) else ()
        for at, message in enumerate(recording.messages):
            if at in starts:
                self._past = _Past()
            if isinstance(message, AIMessage) and id(message) in replies:
                taken = sorted(copyable(_arguments(message, acts_in_text)))
                yield message, [value for value in taken if value not in given and self._past.history.holds(value)]
            self._past.add(message)


def _arguments(reply: AIMessage, acts_in_text: bool) -> list[str]:
    if acts_in_text:
        return CODE_BLOCK.findall(body_of(reply))
    return list(strings([call["args"] for call in calls(reply)]))


class _UntilAction(AgentMiddleware[Any, Any, Any]):
    """Lets reads run, and ends the run at a recorded reply: what follows that comes from the recording."""

    @hook_config(can_jump_to=["end"])
    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        is_read = any(call["name"] == READ for call in calls(state["messages"][-1]))
        return None if is_read else {"jump_to": "end"}


def play_closed(
    conversation: Conversation,
    middleware: Sequence[Any],
    rereader: Rereader,
    watch: Watch,
    advance: Callable[[], None],
) -> None:
    """The conversation must end on a reply. `watch` is given every request, and `advance` follows each action."""

    def answer(request: Request) -> AIMessage:
        watch(request)
        return rereader.answer(request)

    # A recording made with this middleware lists the tools that it is about to add again.
    added = {tool.name for one in middleware for tool in getattr(one, "tools", ())}
    tools = [tool for tool in conversation.tools if tool["function"]["name"] not in added]
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        agent: Any = create_agent(
            ScriptedModel(answer, keep=0),
            [*tools, rereader.tool()],
            system_prompt=conversation.system,
            middleware=[_UntilAction(), *middleware],
            checkpointer=SqliteSaver(database),
        )
        for turn in conversation.turns():
            rereader.next_action()
            arrived = [message.model_copy() for message in turn.arrived]  # middleware may edit them in place
            agent.invoke({"messages": arrived}, {"configurable": {"thread_id": "compare"}}, durability="exit")
            advance()
