"""What lasts of old sources, as JSON. It is derived from the archive: raise `EDITION` when it is read another way."""

from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

from langgraph_ctx.compress.digest.past import what_lasts
from langgraph_ctx.compress.digest.units import Kind, Rows, Source, Unit, Versions
from langgraph_ctx.messages.entries import Entry

EDITION = (1, *(kind.name for kind in Kind))


def dump_outline(source: Source) -> list[Any]:
    written, units = what_lasts(source)
    trimmed = source.trimmed or (written, units) != (source.written, source.units)
    headings = [source.heading] if source.heading else []
    places = {unit: at for at, unit in enumerate((*headings, *written, *units))}
    versions = source.versions
    return [
        [source.entry.position, source.step, source.changes, source.ends_turn, trimmed, versions.rewrites],
        [source.speaker, source.tool, source.about, source.error, source.targets],
        [versions.call, versions.of, versions.replaces],
        [[_dump_unit(unit, places) for unit in part] for part in (headings, written, units)],
    ]


def _dump_unit(unit: Unit, places: Mapping[Unit, int]) -> list[Any]:
    parent = places.get(unit.parent) if unit.parent else None
    rows = astuple(unit.rows) if unit.rows else None
    return [unit.kind.value, unit.text, parent, rows, unit.part, unit.place, unit.listed]


def load_outline(stored: list[Any], entries: Mapping[int, Entry]) -> Source:
    """`entries` are those of its volume, by their place in the branch."""
    facts, (speaker, tool, about, error, targets), (call, of, replaces), parts = stored
    position, step, changes, ends_turn, trimmed, rewrites = facts
    source = Source(
        entries[position],
        speaker,
        tool,
        about,
        versions=Versions(call, tuple(of), tuple(replaces), rewrites),
        targets=tuple(targets),
        error=error,
        changes=changes,
        ends_turn=ends_turn,
        trimmed=trimmed,
        step=step,
    )
    loaded: list[Unit] = []  # a unit's parent stands before it
    headings, source.written, source.units = ([_load_unit(one, source, loaded) for one in part] for part in parts)
    source.heading = next(iter(headings), None)
    return source


def _load_unit(stored: list[Any], source: Source, earlier: list[Unit]) -> Unit:
    kind, text, parent, rows, part, place, listed = stored
    unit = Unit(Kind(kind), text, source, None if parent is None else earlier[parent], None, part, place, listed)
    if rows:
        label, header, bare, keyed = rows
        unit.rows = Rows(label, header, tuple(bare), tuple(keyed))
    earlier.append(unit)
    return unit
