"""What a finished call leaves behind: its state update and its record."""

import time
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from langgraph_ctx.errors import cause
from langgraph_ctx.nodes.call import Call
from langgraph_ctx.providers.usage import reported_usage
from langgraph_ctx.storage.archive import MANY
from langgraph_ctx.support.text import checksum
from langgraph_ctx.window.ledger import STATE_FORMAT, dump
from langgraph_ctx.window.messages import wire_hash
from langgraph_ctx.window.reconcile import identify
from langgraph_ctx.window.record import Record, Sent
from langgraph_ctx.window.render import Part
from langgraph_ctx.window.schemas import Tool, tools_hash


class Outcome:
    """`parts` and `tools` are the request as it really went out, if the node added to what it was given."""

    def __init__(self, call: Call, parts: Sequence[Part] | None = None, tools: Sequence[Tool] | None = None) -> None:
        self.call = call
        self.parts = call.parts if parts is None else parts
        self.tools = call.tools if tools is None else tools
        self.sections = {**call.sections(), "tools": sum(tool.tokens for tool in self.tools)}
        if parts is not None:
            added = sum(part.tokens for part in parts) - sum(part.tokens for part in call.parts)
            self.sections["system"] += added - call.inputs.overhead
        self.hashes = {
            "tools": tools_hash(self.tools),
            "system": checksum("".join(part.wire for part in self.parts if part.section == "system")),
        }

    def record(self, reply: BaseMessage | None, model: str | None = None, error: BaseException | None = None) -> None:
        call, archive = self.call, self.call.archive
        if archive is None and call.services.on_record is None:
            return
        broke, cached = self._prefix(model)
        # Between boundaries, only what was appended has to be stored or explained.
        start = 0 if broke or call.ledger.unsaved else call.window.sent.get("length", 0)
        known = set(map(id, call.parts[:start]))
        fresh = [part for part in self.parts if part.kind == "system" or id(part) not in known]
        for part in fresh:
            if part.repair:
                call.note("repaired", part.repair, part.item.entry if part.item else None)
        record = Record(
            thread=call.site.thread or "",
            node=call.site.node,
            call=call.window.calls + 1,
            time=time.time(),
            max_tokens=call.max_tokens,
            tokens=sum(self.sections.values()),
            sections=self.sections,
            shares=call.shares,
            boundary=call.boundary or (broke if broke == "the tools changed" else None),
            cache_break=broke,
            cached_tokens=cached,
            events=call.events,
            parts=[self._sent(part) for part in self.parts],
            tools=self.hashes["tools"],
            model=model,
            prompt=call.services.prompt.hash if call.services.prompt else None,
            usage=reported_usage(reply),
            reply=identify(reply, set())[1] if reply else None,
            error=cause(error) if error else None,
        )
        if archive:
            with call.guard():
                ops = [
                    archive.message_op(
                        part.wire, part.message, part.item.entry.key if part.item else MANY * (part.kind != "system")
                    )
                    for part in fresh
                    if not _is_original(part) and (part.kind != "system" or start == 0)
                ]
                if start == 0:
                    ops.append(archive.tools_op(record.tools, [tool.schema for tool in self.tools]))
                extends = call.window.sent.get("record") if start and self.parts is call.parts else None
                if call.save([*ops, archive.record_op(record, self._key(), extends)]):
                    call.ledger.unsaved = False
        if call.services.on_record:
            call.services.on_record(record)

    def _key(self) -> str:
        """A retried or resumed call has the same key, so it is recorded once."""
        request = "".join([self.call.site.node, *(part.wire for part in self.parts)])
        return f"{self.call.window.calls + 1:08d}-{checksum(request)}"

    def _sent(self, part: Part) -> Sent:
        if part.item is None:
            return Sent(part.wire, part.section, part.kind, part.tokens)
        entry, handle = part.item.entry, self.call.handle(part.item.entry)
        if _is_original(part):
            return Sent(entry.key, part.section, part.kind, part.tokens, handle)
        return Sent(part.wire, part.section, part.kind, part.tokens, handle, entry.key)

    def _prefix(self, model: str | None) -> tuple[str | None, int]:
        """Why this request does not extend the last one, and how many of its tokens do."""
        call, sent = self.call, self.call.window.sent
        if not sent:
            return None, 0
        if model and sent.get("model", model) != model:  # each model has a cache of its own
            return "the model changed", 0
        if sent["tools"] != self.hashes["tools"]:
            return "the tools changed", 0
        if sent["system"] != self.hashes["system"]:
            return "the system prompt changed", self.sections["tools"]
        if len(call.parts) >= sent["length"] and call.parts[sent["length"] - 1].prefix == sent["prefix"]:
            return None, sent["tokens"]
        steady = self.sections["tools"] + self.sections["system"]
        if call.boundary or sent.get("boundaries", 0) != call.ledger.boundaries:
            return "a boundary", steady + sum(part.tokens for part in call.parts if part.kind == "task")
        return "an earlier message was edited, removed or moved", steady

    def update(
        self, reply: BaseMessage | None, model: str | None = None, learned: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """The update for the `ctx` key."""
        call, ledger, window = self.call, self.call.ledger, self.call.window
        ledger.revision += 1
        ledger.live = [item.entry.dump() for item in call.items]
        # The next record shares the parts up to the newest step, whose section will have changed by then.
        settled = next((at for at, part in enumerate(call.parts) if part.section == "newest"), 0)
        record = [self._key(), settled] if self.parts is call.parts else None
        window.calls += 1
        window.seen = ledger.next_seq - 1
        window.sent = {
            **self.hashes,
            "prefix": call.parts[-1].prefix,
            "record": record,
            "length": len(call.parts),
            "tokens": sum(self.sections.values()),
            "boundaries": ledger.boundaries,
            "reply": identify(reply, set())[0] if reply and reply.id else None,
            **({"model": model} if model else {}),
            **(learned or {}),
        }
        return {
            "format": STATE_FORMAT,
            "ledgers": {call.scope: dump(ledger)},
            "windows": {call.site.node: dump(window)},
            "last": call.site.node,
        }


def _is_original(part: Part) -> bool:
    return part.item is not None and part.message is part.item.message and not part.item.shrunk


def as_sent(call: Call, messages: Sequence[BaseMessage]) -> list[Part]:
    """The parts of a request that a node put together from the window and messages of its own."""
    given = {part.wire: part for part in call.parts}
    by_identity = {id(part.message): part for part in call.parts}
    parts = []
    for message in messages:
        part = by_identity.get(id(message)) or given.get(wire := wire_hash(message))
        own = "system" if message.type == "system" else "added"
        parts.append(part or Part(message, "system", own, wire, call.counter.message(message, wire), ""))
    return parts
