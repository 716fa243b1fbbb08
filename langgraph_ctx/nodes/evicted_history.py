"""Keeps a thread's `Past` in step with what has left its window.

A process that has none reads only the newest messages. The rest it has from the outlines that were stored by volume.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from langgraph_ctx.compress.digest.effects import ToolMarks
from langgraph_ctx.compress.digest.outlines import dump_outline, load_outline
from langgraph_ctx.compress.digest.past import MOST_SOURCES, Past, lasts
from langgraph_ctx.compress.digest.reading import Reader
from langgraph_ctx.compress.digest.units import Kind, Source
from langgraph_ctx.memory.thread_index import talk_ops
from langgraph_ctx.messages.content import role
from langgraph_ctx.messages.entries import Entry, Item
from langgraph_ctx.messages.steps import Step, all_calls, group
from langgraph_ctx.nodes.draft import Call
from langgraph_ctx.storage.history import History
from langgraph_ctx.storage.volumes import LASTING, OUTLINE, SIZE, Volume, VolumeRows, number_of, volumes_of
from langgraph_ctx.support.batches import batches
from langgraph_ctx.support.nested import map_strings
from langgraph_ctx.thread.reconcile import Branch

FOLLOWING = 8  # messages read at a time, to find the results of a volume's last step


def past_of(call: Call, branch: Branch) -> Past:
    """The cached one, with what has left since; restored after a fork or an edit. Hold the cache's lock."""
    thread, cache = call.thread, call.thread.cache
    known, cache.past = cache.past, None
    with thread.guard():
        past = _PastReader(call, thread.history(branch), thread.volumes()).caught_up(known)
    if thread.unreachable:  # it goes by what the channel has, and starts again next time
        return _PastReader(call, thread.history(branch), thread.volumes()).caught_up(None)
    cache.past = past
    return past


@dataclass(frozen=True)
class _PastReader:
    call: Call
    history: History
    rows: VolumeRows

    def caught_up(self, past: Past | None) -> Past:
        evicted = self.history.evicted
        new = _added(past.entries, evicted) if past else None
        if past is None or new is None or len(new) > 2 * SIZE:
            past = self._restored(volumes_of(evicted))
        elif new:
            past.add(sources_of(self.call, group(self._items(new))))
            self._store_closed(past, evicted, new)
        past.entries = evicted
        return past

    def _restored(self, volumes: Sequence[Volume]) -> Past:
        """Newest first: in full while the reach lasts, then outlines, then only what lasts."""
        past, older = Past(self.call.thread.settings.max_tokens), list(reversed(volumes))
        stored = dict(self._stored(older))
        read: list[list[Source]] = []
        size = 0
        while older and (size <= past.reach or not older[0].is_closed):
            volume = older.pop(0)
            read.append(self._read(volume, store=volume.number not in stored))
            size += sum(source.size for source in read[-1])

        for volume, outlines in self.rows.read(OUTLINE, older[:]):
            if sum(map(len, read)) >= MOST_SOURCES:
                break
            older.pop(0)
            is_stored = outlines is not None and volume.number in stored
            read.append(_loaded(outlines if is_stored else self._outlines(volume), volume))

        for volume in reversed(older):
            calls, outlines = stored.get(volume.number) or _lasting(self._read(volume, store=True))
            past.forgotten.update(dict(calls))
            read.append(_loaded(outlines, volume))
        past.whole_from = (older[0].number + 1) * SIZE if older else 0
        past.add(source for sources in read for source in sources)
        return past

    def _stored(self, volumes: Sequence[Volume]) -> Iterable[tuple[int, Any]]:
        closed = [volume for volume in volumes if volume.is_closed]
        return ((volume.number, value) for volume, value in self.rows.read(LASTING, closed) if value is not None)

    def _outlines(self, volume: Volume) -> list[Any]:
        return list(map(dump_outline, self._read(volume, store=True)))

    def _read(self, volume: Volume, store: bool) -> list[Source]:
        """A step belongs to the volume in which it begins."""
        items = self._items(volume.entries)
        own = items
        if volume.number:
            first_reply = next((at for at, item in enumerate(items) if role(item.message) == "assistant"), len(items))
            own = [item for at, item in enumerate(items) if at >= first_reply or role(item.message) != "tool"]
        steps = group([*own, *self._rest_of_last_step(own, volume.following)])
        sources = sources_of(
            self.call, (step for step in steps if number_of(step.lead.entry.position) == volume.number)
        )
        if store:
            self._store(volume, sources, items)
        return sources

    def _rest_of_last_step(self, items: Sequence[Item], following: Sequence[Entry]) -> list[Item]:
        replies = [item for item in items if role(item.message) == "assistant"]
        if not (replies and all_calls(replies[-1].message)):
            return []
        rest: list[Item] = []
        for batch in batches(following, FOLLOWING):
            for item in self._items(batch):
                if role(item.message) == "assistant":
                    return rest
                rest.append(item)
        return rest

    def _items(self, entries: Sequence[Entry]) -> list[Item]:
        return [Item(entry, message, "") for entry, message in self.history.load(entries)]

    def _store_closed(self, past: Past, evicted: Sequence[Entry], new: Sequence[Entry]) -> None:
        """The volumes that these entries have closed, or have changed by leaving late."""
        before = number_of(past.entries[-1].position) if past.entries else 0
        late = {number_of(entry.position) - back for entry in new for back in (0, 1)}
        for volume in volumes_of(evicted, start=min(before - 1, *late)):
            is_due = volume.number >= before - 1 or volume.number in late
            if is_due and volume.is_closed and self.rows.archive and volume.number * SIZE >= past.whole_from:
                sources = [source for source in past.sources if number_of(source.step) == volume.number]
                spoken = {
                    source.entry.position for source in sources if source.speaker and Kind.THOUGHT not in source.kinds
                }
                self._store(
                    volume, sources, self._items([entry for entry in volume.entries if entry.position in spoken])
                )

    def _store(self, volume: Volume, sources: Sequence[Source], items: Sequence[Item]) -> None:
        archive, rows = self.rows.archive, self.rows
        if archive is None or not volume.is_closed:
            return
        outlines, lasting = list(map(dump_outline, sources)), _lasting(sources)
        if archive.redact:  # reading JSON may have laid bare what its escapes hid
            outlines, lasting = map_strings([outlines, lasting], archive.redacted)
        talk = talk_ops(rows, volume, self.history, [(item.entry, item.message) for item in items])
        self.call.thread.write([*rows.ops(OUTLINE, volume, outlines), *rows.ops(LASTING, volume, lasting), *talk])


def _added(known: Sequence[Entry], now: Sequence[Entry]) -> list[Entry] | None:
    """None if any that was known is gone."""
    if now[: len(known)] == known:
        return list(now[len(known) :])
    new = set(now).difference(known)
    return [entry for entry in now if entry in new] if len(now) == len(known) + len(new) else None


def _lasting(sources: Sequence[Source]) -> list[Any]:
    """How often each tool was called in the sources that do not last, and the outlines of those that do."""
    calls = Counter(source.tool for source in sources if source.tool and not lasts(source))
    return [list(calls.items()), [dump_outline(source) for source in sources if lasts(source)]]


def _loaded(outlines: Iterable[list[Any]], volume: Volume) -> list[Source]:
    entries = {entry.position: entry for entry in (*volume.entries, *volume.following)}
    return [load_outline(outline, entries) for outline in outlines]


def sources_of(call: Call, steps: Iterable[Step]) -> list[Source]:
    """A step of the window is read when it arrives, and that reading serves until it has left."""
    thread, sources = call.thread, []
    reader, known = Reader(tool_marks(call), thread.count, thread.settings.max_tokens), thread.cache.read
    for step in steps:
        is_as_archived = thread.redact is None
        key = (
            (reader.marks, *((item.entry.key, item.entry.position) for item in step.items)) if is_as_archived else None
        )
        has_left = step.lead.entry.evicted
        read = known.pop(key) if has_left else known.peek(key)
        if read is None:
            read = []
            with thread.services.warnings.surviving("A message could not be digested", "Its handle still opens it."):
                read = reader.read(step)
            if key and not has_left:
                known.put(key, read)
        entries = {item.entry.key: item.entry for item in step.items}
        for source in read:
            source.entry, source.step = entries[source.entry.key], step.lead.entry.position
        sources += read
    return sources


def tool_marks(call: Call) -> ToolMarks:
    """From the settings, and from the hints that MCP servers give their tools."""
    settings = call.thread.settings
    hints = {
        tool.name: tool.metadata["readOnlyHint"]
        for tool in call.inputs.tools
        if "readOnlyHint" in (getattr(tool, "metadata", None) or ())
    }
    return ToolMarks(
        ours=settings.our_tools,
        kept=frozenset(settings.compaction.kept_tools),
        changing=frozenset((*settings.compaction.changing_tools, *(name for name in hints if hints[name] is False))),
        reading=frozenset(name for name in hints if hints[name]),
    )
