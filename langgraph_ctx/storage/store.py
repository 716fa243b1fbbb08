"""The LangGraph store that everything is kept in, and the conventions for its rows."""

import asyncio
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from langgraph.store.base import BaseStore, Item, Op, PutOp, Result

from langgraph_ctx.support.stored import check_format
from langgraph_ctx.support.text import checksum

ROOT = "langgraph_ctx"
STORE_FORMAT = 1
STORE_FILE = "store.sqlite"
_BATCH = 500  # rows in one statement: databases limit its parameters
_STRUCTURE = frozenset({"id", "type", "tool_call_id", "base64", "signature"})

Redact = Callable[[str], str]


class FolderStore(BaseStore):
    """LangGraph's SQLite store in a folder, opened on first use. Any number of processes may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._store: Any = None
        self._opened: tuple[int, int] | None = None

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        # A call's record, and messages that the channel still has, need not wait for the disk. All else does.
        routine = any(isinstance(op, PutOp) and op.namespace[-1] == "records" and op.value for op in ops)
        with self._lock:
            store = self._current()
            store.conn.execute(f"PRAGMA synchronous={'NORMAL' if routine else 'FULL'}")
            results: list[Result] = store.batch(ops)
            return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def scrub(self) -> None:
        """Deleted rows linger in the write-ahead log until it is emptied."""
        with self._lock:
            self._current().conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _current(self) -> Any:
        # Writes to a deleted file succeed and are lost, and a connection does not survive a fork.
        path = self.folder / STORE_FILE
        if not path.exists() or self._opened != (path.stat().st_ino, os.getpid()):
            self._store = self._open(path)
            self._opened = (path.stat().st_ino, os.getpid())
        return self._store

    def _open(self, path: Path) -> Any:
        from filelock import FileLock
        from langgraph.store.sqlite import SqliteStore

        if self._opened and self._opened[1] == os.getpid():
            self._store.conn.close()
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "setup.lock", timeout=60):  # two processes would race to create the tables
            if not path.exists():
                _create(path)
            connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None, timeout=30)
            connection.execute("PRAGMA secure_delete=ON")
            store = SqliteStore(connection)
            store.setup()
        return store


def _create(path: Path) -> None:
    """Builds the tables aside: the store's own set-up cannot be resumed if the process dies halfway through it."""
    from langgraph.store.sqlite import SqliteStore

    draft = path.with_suffix(".new")
    for stale in (*path.parent.glob(f"{draft.name}*"), *path.parent.glob(f"{path.name}-*")):
        stale.unlink()
    connection = sqlite3.connect(draft, isolation_level=None)
    try:
        SqliteStore(connection).setup()
        connection.execute("PRAGMA journal_mode=WAL")
    finally:
        connection.close()
    draft.replace(path)


def label(name: str) -> str:
    """A namespace label for any thread or user id: stores restrict the characters of labels."""
    return checksum(name.encode("utf-8", "backslashreplace").decode(), 16)


def put(namespace: tuple[str, ...], key: str, value: Any, **fields: str) -> PutOp:
    """The value goes in as JSON text, since stores refuse NUL and lone surrogates. `fields` can be filtered on."""
    text = json.dumps(value, separators=(",", ":"), default=str)
    return PutOp(namespace, key, {"format": STORE_FORMAT, "json": text, **fields}, index=False)


def value_of(item: Item) -> Any:
    check_format(item.value.get("format"), STORE_FORMAT, "The stored data")
    return json.loads(item.value["json"])


def run(store: BaseStore, ops: Sequence[Op]) -> list[Any]:
    return [result for start in range(0, len(ops), _BATCH) for result in store.batch(ops[start : start + _BATCH])]


def scan(store: BaseStore, namespace: tuple[str, ...], **fields: str) -> Iterator[Item]:
    """Every row under a namespace, from one query: stores give pages no stable order."""
    size = 1_000
    while len(rows := store.search(namespace, filter=fields or None, limit=size, refresh_ttl=False)) == size:
        size *= 16
    return iter(rows)


def delete(store: BaseStore, rows: Iterable[tuple[tuple[str, ...], str]]) -> None:
    run(store, [PutOp(namespace, key, None) for namespace, key in rows])
    if isinstance(store, FolderStore):
        store.scrub()


def redacted(value: Any, redact: Redact | None) -> Any:
    """Nested JSON with `redact` run on every string but those that hold a message together."""
    if redact is None:
        return value
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        # Within a call's arguments or an artifact, a key such as "id" is the user's data like any other.
        return {
            k: v if k in _STRUCTURE else _all_redacted(v, redact) if k in ("args", "input", "artifact")
            else redacted(v, redact)
            for k, v in value.items()
        }  # fmt: skip
    return [redacted(v, redact) for v in value] if isinstance(value, list | tuple) else value


def _all_redacted(value: Any, redact: Redact) -> Any:
    if isinstance(value, dict):
        return {k: _all_redacted(v, redact) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_all_redacted(v, redact) for v in value]
    return value if isinstance(value, int | float | None) else redact(str(value))
