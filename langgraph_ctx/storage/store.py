"""The LangGraph store that everything is kept in, and the conventions for its rows."""

import asyncio
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from langgraph.store.base import BaseStore, Item, Op, PutOp, Result

from langgraph_ctx.errors import ContextError, cause
from langgraph_ctx.support.stored import check_format
from langgraph_ctx.support.text import checksum

ROOT = "langgraph_ctx"
STORE_FORMAT = 1
STORE_FILE = "store.sqlite"
_BATCH = 500  # rows in one statement: databases limit its parameters
_STRUCTURE = frozenset({"id", "type", "tool_call_id", "base64", "signature"})

Redact = Callable[[str], str]


class StoreError(Exception):
    """The store failed, or lacks what the state points at."""


class DamagedRow(StoreError, ValueError):
    """A row is not as we write it."""


class _Opened(NamedTuple):
    connection: sqlite3.Connection
    store: BaseStore
    inode: int
    process: int


class FolderStore(BaseStore):
    """LangGraph's SQLite store in a folder, opened on first use. Any number of processes may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._opened: _Opened | None = None

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        # A call's record, and messages that the channel still has, need not wait for the disk. All else does.
        routine = any(isinstance(op, PutOp) and op.namespace[-1] == "records" and op.value for op in ops)
        with self._lock:
            opened = self._current()
            opened.connection.execute(f"PRAGMA synchronous={'NORMAL' if routine else 'FULL'}")
            return opened.store.batch(ops)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def scrub(self) -> None:
        """Deleted rows linger in the write-ahead log until it is emptied."""
        with self._lock:
            self._current().connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _current(self) -> _Opened:
        # Writes to a deleted file succeed and are lost, and a connection does not survive a fork.
        path, opened = self.folder / STORE_FILE, self._opened
        if opened is None or not path.exists() or (opened.inode, opened.process) != (path.stat().st_ino, os.getpid()):
            opened = self._opened = self._open(path)
        return opened

    def _open(self, path: Path) -> _Opened:
        from filelock import FileLock
        from langgraph.store.sqlite import SqliteStore

        if self._opened and self._opened.process == os.getpid():
            self._opened.connection.close()
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "setup.lock", timeout=60):  # two processes would race to create the tables
            if not path.exists():
                _create(path)
            connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None, timeout=30)
            connection.execute("PRAGMA secure_delete=ON")
            store = SqliteStore(connection)
            store.setup()
        return _Opened(connection, store, path.stat().st_ino, os.getpid())


class ReportingStore(BaseStore):
    """Raises whatever another store raises as a `StoreError`, so that an outage can be told from any other fault."""

    def __init__(self, store: BaseStore) -> None:
        self._store = store

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        with _reported():
            return self._store.batch(ops)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        with _reported():
            return await self._store.abatch(ops)

    def scrub(self) -> None:
        with _reported():
            _scrub(self._store)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each store has errors of its own
        raise StoreError(cause(error)) from error


def _scrub(store: BaseStore) -> None:
    if isinstance(store, FolderStore | ReportingStore):
        store.scrub()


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


def named_store(storage: str | os.PathLike[str] | BaseStore | None) -> BaseStore | None:
    """The store that a `storage` argument stands for."""
    if storage is None or isinstance(storage, BaseStore):
        return storage
    if not isinstance(storage, str | os.PathLike) or "://" in str(storage) or not str(storage):
        raise ContextError(
            f"storage is a {type(storage).__name__} that names no folder. Give a folder's path, or a LangGraph store "
            "such as PostgresStore."
        )
    folder = Path(storage).expanduser().absolute()
    if folder.is_file():
        raise ContextError(f"storage is the file {folder}. Give a folder; it is created if need be.")
    return FolderStore(folder)


def label(name: str) -> str:
    """A namespace label for any thread or user id: stores restrict the characters of labels."""
    return checksum(name.encode("utf-8", "backslashreplace").decode(), 16)


def put(namespace: tuple[str, ...], key: str, value: Any, **fields: str) -> PutOp:
    """The value goes in as JSON text, since stores refuse NUL and lone surrogates. `fields` can be filtered on."""
    text = json.dumps(value, separators=(",", ":"), default=str)
    return PutOp(namespace, key, {"format": STORE_FORMAT, "json": text, **fields}, index=False)


def value_of(item: Item) -> Any:
    check_format(item.value.get("format"), STORE_FORMAT, "The stored data")
    try:
        return json.loads(item.value["json"])
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedRow(f"row {item.key} cannot be read") from error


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
    _scrub(store)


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
