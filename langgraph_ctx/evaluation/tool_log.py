"""Keeps what each tool returned beside the call that asked for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from langgraph_ctx.evaluation.seen import Turn
from langgraph_ctx.messages.content import is_error, readable
from langgraph_ctx.support.text import two_ends

LONGEST_RESULT = 20_000  # characters that a saved run keeps of one result


@dataclass
class LoggedCall:
    name: str
    turn: Turn
    place: int  # among the turn's calls
    answered: bool = False


class ToolLog:
    def __init__(self) -> None:
        self._calls: list[LoggedCall] = []
        self._by_id: dict[str, LoggedCall] = {}  # the latest, since some models use an id again

    def called(self, turn: Turn, name: str, args: Any, call_id: str | None) -> LoggedCall:
        call = LoggedCall(name, turn, len(turn.tool_calls))
        turn.tool_calls.append({"name": name, "args": args})
        self._calls.append(call)
        if call_id:
            self._by_id[call_id] = call
        return call

    def find(self, name: str, args: Any, call_id: str | None) -> LoggedCall | None:
        """The call that a starting tool serves. A hand-written tool node may not pass its id on."""
        if call_id in self._by_id:
            return self._by_id[call_id]
        waiting = [call for call in self._calls if call.name == name and not call.answered]
        alike = [call for call in waiting if call.turn.tool_calls[call.place]["args"] == args]
        return next(iter(alike or waiting), None)

    def answer(self, turn: Turn, call: LoggedCall, text: str, *, failed: bool) -> None:
        """A result has no `call` if a turn before asked for it, as after a pause."""
        call.answered = True
        gap = f"\n… {len(text) - LONGEST_RESULT:,} characters were not saved …\n"
        result = {"name": call.name, "text": two_ends(text, LONGEST_RESULT, gap), "failed": failed}
        turn.tool_results.append({"call": call.place if call.turn is turn else None, **result})

    def read(self, turn: Turn, messages: Sequence[BaseMessage]) -> None:
        """Takes the results that no callback told of: a refusal, or that of a tool which is not LangChain's."""
        for message in reversed(messages):
            if isinstance(message, ToolMessage):
                call = self._by_id.get(message.tool_call_id)
                if call and not call.answered:
                    self.answer(turn, call, readable(message), failed=is_error(message))
