"""Finds what has left the window about the files, ids and errors that the newest steps turn to."""

from collections.abc import Collection, Iterator, Sequence

from langgraph_ctx.compress.digest.past import Past
from langgraph_ctx.compress.digest.units import Kind, Source, Unit

MOST_SOURCES = 12  # a name that stands in more points to nothing in particular, unless it is a record's own
MOST_FOR_A_NAME = 2  # sources, newest first
AFTER_AN_ERROR = 3  # sources that tell what was made of it


def turned_to(arrived: Sequence[Source], earlier_text: str) -> list[str]:
    """The names in the newest words, calls and errors that the steps before them in the window do not have."""
    found: list[str] = []
    for source in arrived:
        found += source.targets
        if source.heading and source.error:
            found += source.heading.names
        if source.speaker:
            found += (name for unit in source.units for name in unit.names)
    return [name for name in dict.fromkeys(found) if name not in earlier_text]


def about(past: Past, cues: Sequence[str], arrived: Sequence[Source]) -> Iterator[Unit]:
    """Best first: what followed the same error before, then what is known of the rarest names."""
    for error in {source.error for source in arrived if source.error}:
        yield from _after_error(past.sources, error)
    reread = {name for source in arrived if source.units and not source.changes for name in source.targets}
    for name in sorted((cue for cue in cues if cue in past.spread), key=past.spread.__getitem__):
        found = 0
        for source in reversed(past.sources):
            units = _about_name(source, name, name in reread, past.spread[name] <= MOST_SOURCES)
            yield from units
            found += bool(units)
            if found == MOST_FOR_A_NAME:
                break


def _after_error(sources: Sequence[Source], error: str) -> list[Unit]:
    at = next((at for at in reversed(range(len(sources))) if sources[at].error == error), None)
    if at is None:
        return []
    told = [source for source in sources[at + 1 : at + 1 + AFTER_AN_ERROR] if source.changes or source.speaker]
    return [source.everything[0] for source in (sources[at], *told)]


def _about_name(source: Source, name: str, reread: bool, is_rare: bool) -> list[Unit]:
    if source.heading is None:
        return []
    if name in source.targets:  # the call was about it
        if source.changes:
            return source.everything
        return [] if reread else [unit for unit in source.units if unit.kind is not Kind.ROUTINE]
    holding = [unit for unit in source.units if is_rare and name in unit.names and _is_record_of(unit, name)]
    return [unit for unit in source.units if unit in holding or _is_within(unit, holding)]


def _is_record_of(unit: Unit, name: str) -> bool:
    """A row, or a line that opens with the name, as in a table. Code that merely uses a name is not its record."""
    return unit.rows is not None or any(line.lstrip("|*- ").startswith(name) for line in unit.lines)


def _is_within(unit: Unit, records: Collection[Unit]) -> bool:
    return unit.parent is not None and unit.parent in records
