"""One thread's part of the store: messages by content hash, the segments that order them, and records."""

import base64
import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, messages_from_dict
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore, GetOp, PutOp

from langgraph_ctx.errors import cause
from langgraph_ctx.storage.store import (
    ROOT,
    DamagedRow,
    Redact,
    StoreError,
    delete,
    label,
    put,
    redacted,
    run,
    scan,
    value_of,
)
from langgraph_ctx.support.stored import Fields
from langgraph_ctx.support.text import checksum
from langgraph_ctx.window.formats import dump_record, load_record
from langgraph_ctx.window.ledger import Entry, RecordLink
from langgraph_ctx.window.record import Record, Request

THREADS = (ROOT, "threads")
USERS = (ROOT, "user-threads")
FORGOTTEN = (ROOT, "forgotten")
MANY = "many"  # marks text that quotes any number of messages, such as a digest
GONE = "[This message is no longer in the archive.]"


class MissingSegment(StoreError):
    """The state points at history that this store does not have."""


class Unstorable(Exception):
    """The store is sound, but something could not be made ready for it."""


@dataclass(frozen=True)
class Archive:
    store: BaseStore
    thread: str
    redact: Redact | None = None

    def _space(self, *kind: str) -> tuple[str, ...]:
        return (ROOT, "thread", label(self.thread), *kind)

    # Messages

    def message_op(self, key: str, message: BaseMessage, quotes: str = "") -> PutOp:
        """`quotes` is the key of the message whose text this one repeats, so that both can be deleted together."""
        with _preparing():
            return put(self._space("messages"), key, _encode(message, self.redact), quotes=quotes)

    def redacted(self, text: str) -> str:
        with _preparing():
            return self.redact(text) if self.redact else text

    def write(self, ops: Sequence[PutOp], user: str | None = None) -> None:
        """Each write also says when the thread was last used, and by whom, for `forget` and the time to live."""
        index = [put(THREADS, label(self.thread), {"thread": self.thread, "time": time.time()})]
        if user is not None:
            index.append(put((*USERS, label(user)), label(self.thread), {"thread": self.thread}))
        run(self.store, [*index, *ops])

    def messages(self, keys: Iterable[str]) -> dict[str, BaseMessage]:
        values = self._get("messages", keys)
        try:
            return {key: _decode(value) for key, value in values.items()}
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DamagedRow("a message cannot be read") from error

    def _get(self, kind: str, keys: Iterable[str]) -> dict[str, Any]:
        space = self._space(kind)
        rows = run(self.store, [GetOp(space, key, refresh_ttl=False) for key in dict.fromkeys(keys)])
        return {row.key: value_of(row) for row in rows if row is not None}

    def erase(self, entries: Sequence[Entry], own_segments: Collection[str], node: str, call: int) -> None:
        """Deletes versions that the app edited away, unless another branch has no other copy of one.

        That is so when it evicted or shrank the message. Its records show in having got past this branch's `call`.
        """
        elsewhere = {
            Entry.load(entry).key
            for row in scan(self.store, self._space("segments"))
            if row.key not in own_segments
            for entry in value_of(row)["entries"]
        }
        ahead = (r for r in self.records() if r.node == node and r.call >= call + bool(r.error))
        elsewhere |= {part.original for record in ahead for part in record.parts}
        doomed = [entry for entry in entries if entry.key not in elsewhere]
        space = self._space("messages")
        quoted = [entry.key for entry in doomed] + [MANY] * any(entry.out for entry in doomed)
        copies = [row.key for key in quoted for row in scan(self.store, space, quotes=key)]
        if doomed:
            delete(self.store, [(space, key) for key in (*copies, *(entry.key for entry in doomed))])

    # Segments

    def segment_op(self, parent: str, entries: Sequence[Entry]) -> PutOp:
        value = {"parent": parent, "entries": [entry.dump() for entry in entries]}
        return put(self._space("segments"), checksum(json.dumps(value)), value)

    def segment(self, key: str) -> tuple[str, list[Entry]]:
        """A segment's parent and its entries."""
        value = self._get("segments", [key]).get(key)
        if value is None:
            raise MissingSegment(f"the store has no segment {key} for thread {self.thread!r}")
        with Fields(value, "This thread's archive") as row:
            return row.required("parent"), [Entry.load(entry) for entry in row.required("entries")]

    def was_forgotten(self, segment: str) -> bool:
        row = self.store.get(FORGOTTEN, label(self.thread), refresh_ttl=False)
        return row is not None and segment in value_of(row)

    def forget(self) -> None:
        """Leaves only the hashes of its segments, so that a deleted archive can be told from a lost one."""
        name = label(self.thread)
        rows = [(row.namespace, row.key) for row in scan(self.store, self._space())]
        if segments := [key for space, key in rows if space[-1] == "segments"]:
            earlier = self.store.get(FORGOTTEN, name)
            run(self.store, [put(FORGOTTEN, name, [*(value_of(earlier) if earlier else ()), *segments])])
        delete(self.store, [*rows, (THREADS, name)])

    # Records

    def tools_op(self, key: str, schemas: Sequence[Mapping[str, Any]]) -> PutOp:
        return put(self._space("tools"), key, schemas)

    def record_op(self, record: Record, key: str, extends: RecordLink | None) -> PutOp:
        if record.error:
            record = replace(record, error=self.redacted(record.error))
        return put(self._space("records"), key, dump_record(record, extends))

    def record(self, key: str) -> Record | None:
        """One that extends no other."""
        value = self._get("records", [key]).get(key)
        return None if value is None else load_record(value, {})

    def records(self) -> list[Record]:
        found: dict[str, Record] = {}
        for row in sorted(scan(self.store, self._space("records")), key=lambda row: row.key):
            found[row.key] = load_record(value_of(row), found)
        return sorted(found.values(), key=lambda record: (record.time, record.call))

    def exists(self) -> bool:
        return self.store.get(THREADS, label(self.thread), refresh_ttl=False) is not None

    def request(self, record: Record) -> Request:
        found = self.messages(part.key for part in record.parts)
        messages = [found.get(part.key) or HumanMessage(GONE) for part in record.parts]
        return Request(messages, self._get("tools", [record.tools]).get(record.tools, []))


def threads(store: BaseStore) -> dict[str, float]:
    """Every thread in the store, with the time of its last call."""
    return {value["thread"]: value["time"] for value in map(value_of, scan(store, THREADS))}


def release_user(store: BaseStore, user: str) -> Iterator[str]:
    """Yields the user's threads, then deletes the list of them: an interrupted `forget` can be run again."""
    rows = list(scan(store, (*USERS, label(user))))
    yield from (value_of(row)["thread"] for row in rows)
    delete(store, [(row.namespace, row.key) for row in rows])


@contextmanager
def _preparing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the app's `redact`, or a value that cannot be serialized
        raise Unstorable(f"A message could not be redacted or serialized for the archive ({cause(error)}).") from error


def _encode(message: BaseMessage, redact: Redact | None) -> dict[str, Any]:
    data = {k: v for k, v in message if k == "content" or not (v is None or (isinstance(v, dict | list) and not v))}
    data = redacted(data, redact)
    for name in ("artifact", "additional_kwargs", "response_metadata", "content"):
        if not isinstance(data.get(name), str | None):
            try:
                json.dumps(data[name])
            except (TypeError, ValueError):
                data[name] = _pack(data[name])
    return dict(data)


def _pack(value: Any) -> Any:
    """What is not JSON is stored as a checkpointer would store it."""
    try:
        kind, packed = JsonPlusSerializer().dumps_typed(value)
    except (TypeError, ValueError):
        return json.loads(json.dumps(value, default=repr, skipkeys=True))
    return {"ctx_packed": [kind, base64.b64encode(packed).decode()]}


def _decode(data: dict[str, Any]) -> BaseMessage:
    for name, value in data.items():
        if isinstance(value, dict) and list(value) == ["ctx_packed"]:
            kind, packed = value["ctx_packed"]
            data[name] = JsonPlusSerializer().loads_typed((kind, base64.b64decode(packed)))
    return messages_from_dict([{"type": data["type"], "data": data}])[0]
