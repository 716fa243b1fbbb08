"""The lines of a record that say what was done to a request, and why. Nothing is ever decided from them."""

from typing import Any, NamedTuple

from langgraph_ctx.window.ledger import Entry, Handle


class Event(NamedTuple):
    action: str
    why: str
    entry: Entry | None = None  # the message that it is about
    name: str = ""  # or else a section, a rule or a memory
    tokens: int = 0

    def recorded(self, handle: Handle) -> dict[str, Any]:
        return {
            "action": self.action,
            "handle": handle(self.entry) if self.entry else self.name,
            "key": self.entry.key if self.entry else "",
            "why": self.why,
            "tokens": self.tokens,
        }
