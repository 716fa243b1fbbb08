"""The settings of a `ContextEngineer`, in a few groups with good defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from langgraph_ctx.window.problems import ContextError
from langgraph_ctx.window.sections import SECTIONS


@dataclass(frozen=True, kw_only=True)
class Budget:
    """How `max_tokens` is shared between sections. All values are tokens."""

    caps: Mapping[str, int] = field(default_factory=dict)
    """The most that a section may take, even when there is room."""
    minimums: Mapping[str, int] = field(default_factory=dict)
    """What a section gets before the surplus is shared, if it has that much to show."""
    reply: int | None = None
    """Room kept for the reply when the limit comes from `model=`. By default the model's own reply limit."""

    def __post_init__(self) -> None:
        for setting, values in (("caps", self.caps), ("minimums", self.minimums)):
            for section, tokens in values.items():
                if section not in SECTIONS:
                    raise ContextError(f"Budget {setting} has no section {section!r}. Use {', '.join(SECTIONS)}.")
                if not isinstance(tokens, int) or tokens < 0:
                    raise ContextError(f"Budget {setting}[{section!r}] is {tokens!r}. Give a whole number of tokens.")


@dataclass(frozen=True, kw_only=True)
class Compaction:
    """What a boundary keeps. Shares are of the room: the budget less the system prompt and tools."""

    recent: float = 0.1
    """The share kept as the newest whole steps."""
    digest: float = 0.35
    """The most that the digest takes."""
    keep_channel: bool = False
    """Leave the message channel whole, and change only what the model sees."""

    def __post_init__(self) -> None:
        if min(self.recent, self.digest) < 0 or self.recent + self.digest > 0.8:
            raise ContextError(
                f"Compaction(recent={self.recent}, digest={self.digest}) leaves the window no room to grow. "
                "Give shares from 0 that add up to at most 0.8."
            )
