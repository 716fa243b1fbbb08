"""Finds what has left the window about the files, ids and errors that the newest steps turn to."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice

from langgraph_ctx.compress.digest.past import Past
from langgraph_ctx.compress.digest.units import Kind, Source, Unit

MOST_HOLDERS = 12  # a name that more results have points to nothing in particular
MOST_FOR_A_NAME = 2  # sources, newest first. Of a file that was read in more parts, only a part that is named returns
AFTER_AN_ERROR = 6  # sources that tell what was made of it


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
    for error in sorted({source.error for source in arrived if source.error}):
        yield from _after_error(past.sources, error)
    reread = {name for source in arrived if source.units and not source.changes for name in source.targets}
    calls = [source for source in reversed(past.sources) if source.heading]
    for name in sorted(cues, key=past.holders.__getitem__):
        about_it = [source for source in calls if name in source.targets]
        yield from (source.everything[0] for source in about_it[:MOST_FOR_A_NAME] if source.changes)
        if name not in reread:
            yield from _findings(about_it, set(cues) - {name})
        if 0 < past.holders[name] <= MOST_HOLDERS:
            holding = filter(None, (_records(source, name) for source in calls))
            yield from chain.from_iterable(islice(holding, MOST_FOR_A_NAME))


def _after_error(sources: Sequence[Source], error: str) -> list[Unit]:
    """The first change that followed it, and what the agent said on the way."""
    at = next((at for at in reversed(range(len(sources))) if sources[at].error == error), len(sources))
    later = sources[at + 1 : at + 1 + AFTER_AN_ERROR]
    told = [unit for source in later if source.speaker for unit in source.units[:1]]
    tried = next((source for source in later if source.changes), None)
    if tried:
        told += [tried.everything[0], *tried.written[:1]]
    return [sources[at].everything[0], *told] if told else []


def _findings(about_it: Sequence[Source], other_cues: Collection[str]) -> list[Unit]:
    """What calls about one file or id wrote or found: the parts that have the other names, and if it is little, all."""
    units = [unit for source in about_it for unit in (*source.written, *source.units) if unit.kind is not Kind.ROUTINE]
    named = [unit for unit in units if any(name in other_cues for name in unit.names)]
    return named + units if len(about_it) <= MOST_FOR_A_NAME else named


def _records(source: Source, name: str) -> list[Unit]:
    """The records that hold the name, with those within them."""
    holding = [unit for unit in source.units if name in unit.names and _is_record_of(unit, name)]
    return [unit for unit in source.units if unit in holding or unit.parent in holding] if holding else []


def _is_record_of(unit: Unit, name: str) -> bool:
    """A row, a paragraph, or a table's line. Code that merely uses a name is not its record."""
    if unit.rows or unit.kind is Kind.PROSE:
        return True
    is_id = any(map(str.isdigit, name)) and not name.replace(".", "").isdigit()
    return is_id and unit.kind in (Kind.LINES, Kind.ROUTINE)
