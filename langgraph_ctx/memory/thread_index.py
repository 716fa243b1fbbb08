"""Brings a thread's word index up to date. Of old volumes only the talk is indexed, and that is stored ready."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from langchain_core.messages import BaseMessage
from langgraph.store.base import PutOp

from langgraph_ctx.messages.entries import Entry
from langgraph_ctx.search.passages import MAX_BULK, MAX_PROSE, Passages, Said, said_in
from langgraph_ctx.storage.history import History
from langgraph_ctx.storage.store import run
from langgraph_ctx.storage.volumes import SIZE, TALK, Volume, VolumeRows, number_of, volumes_of

MOST_READ = 16  # volumes. Older tool traffic is left to `ctx_recall`, however little there is of it.

Loaded = Iterable[tuple[Entry, BaseMessage]]


def update_index(passages: Passages, history: History, rows: VolumeRows, entries: Mapping[str, Entry]) -> None:
    """`entries` are all of the branch's, by key. Hold the index's lock."""
    if len(entries.keys() - passages.known) > 2 * SIZE:
        volumes = [volume for volume in volumes_of(history.evicted) if volume.entries]
        _restore(passages, history, rows, [one for one in volumes if one.entries[-1].key not in passages.known])
    unknown = sorted((entries[key] for key in entries.keys() - passages.known), key=attrgetter("position"))
    passages.add(_said(history, history.load(unknown)), (entry.key for entry in unknown))


def _restore(passages: Passages, history: History, rows: VolumeRows, volumes: Sequence[Volume]) -> None:
    """Reads from the newest back, and no further than the index would keep."""
    older, read = list(reversed(volumes)), list[list[Said]]()
    bulk = talk = 0
    while older and (not older[0].is_closed or (bulk < MAX_BULK and len(read) < MOST_READ)):
        read.append(_said(history, history.load(older.pop(0).entries)))
        bulk += sum(len(said.text) for said in read[-1] if not said.prose)
        talk += sum(len(said.text) for said in read[-1] if said.prose)
    for volume, stored in rows.read(TALK, older):
        if talk >= MAX_PROSE:
            break
        if stored is None:
            stored = _talk(history, history.load(volume.entries))
            if rows.archive:
                run(rows.archive.store, rows.ops(TALK, volume, stored))
        read.append([Said(key, speaker, text, prose=True) for key, speaker, text in stored])
        talk += sum(len(said.text) for said in read[-1])

    keys = [entry.key for volume in volumes for entry in volume.entries]
    passages.add([said for volume_read in reversed(read) for said in volume_read], keys)
    indexed = {said.key for volume_read in read for said in volume_read}
    passages.partial.update(entry.key for volume in older for entry in volume.entries if entry.key not in indexed)


def store_talk(history: History, rows: VolumeRows, since: int) -> list[PutOp]:
    """The rows of the volumes that have closed since the message at this position left the window."""
    if rows.archive is None:
        return []
    closed = [volume for volume in volumes_of(history.evicted, start=number_of(since) - 1) if volume.is_closed]
    return [op for volume in closed for op in rows.ops(TALK, volume, _talk(history, history.load(volume.entries)))]


def _talk(history: History, messages: Loaded) -> list[tuple[str, str, str]]:
    return [(said.key, said.speaker, said.text) for said in _said(history, messages) if said.prose]


def _said(history: History, messages: Loaded) -> list[Said]:
    found = (said_in(entry.key, message) for entry, message in messages if not history.is_ours(message))
    return [said for said in found if said]
