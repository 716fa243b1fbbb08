"""Observation masking: older tool results become a placeholder, and the calls that asked for them stay."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage, ToolMessage

PLACEHOLDER = "[cleared]"
RECENT_SHARE = 1 / 6  # of the room: the newest steps, whose results stay
REFILL_SHARE = 0.6  # of the room: what a full window is brought down to


@dataclass
class Masking:
    """It acts only when the room is full, and then frees much of it, so that most requests extend the last."""

    room: int
    count: Callable[[Sequence[BaseMessage]], int]
    first_kept: int = 1  # the first request, before it, always stays
    first_whole: int = 1

    def __call__(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        if self.count(self._window(messages)) > self.room:
            self._mask_older_results(messages)
            self._drop_oldest_steps(messages)
        return self._window(messages)

    def _window(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        older = map(_masked, messages[self.first_kept : self.first_whole])
        return [messages[0], *older, *messages[self.first_whole :]]

    def _mask_older_results(self, messages: Sequence[BaseMessage]) -> None:
        while self.count(messages[self.first_whole :]) > self.room * RECENT_SHARE:
            self.first_whole = _next_step(messages, self.first_whole)

    def _drop_oldest_steps(self, messages: Sequence[BaseMessage]) -> None:
        while self.first_kept < self.first_whole and self.count(self._window(messages)) > self.room * REFILL_SHARE:
            self.first_kept = _next_step(messages, self.first_kept)


def _next_step(messages: Sequence[BaseMessage], start: int) -> int:
    later = (at for at in range(start + 1, len(messages)) if not isinstance(messages[at], ToolMessage))
    return next(later, len(messages))


def _masked(message: BaseMessage) -> BaseMessage:
    return message.model_copy(update={"content": PLACEHOLDER}) if isinstance(message, ToolMessage) else message
