"""Sets the chosen units out in the order in which they came, with every gap marked."""

import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import groupby

from langgraph_ctx.compress.digest.story import Story
from langgraph_ctx.compress.digest.units import USER, Rows, Source, Unit
from langgraph_ctx.messages.entries import Entry, Handle
from langgraph_ctx.messages.tags import defuse

GAP = "[…]"
INDENT = "  "
HEADER_REACH = 4_000  # characters, after which a table's header is given again
LEAST_MERGED = 3  # calls: a shorter gap shows in the handles
MOST_TOOLS, MOST_ABOUT = 4, 3  # named in a merged line
MERGED_SHARE, MERGED_AT_LEAST = 0.07, 160  # for all merged lines: of the other lines, and in characters


class Detail(IntEnum):
    CHANGES = 0  # only the gaps in which something was changed
    COUNTS = 1
    SUBJECTS = 2


class Listing:
    """One rendering. Every line of a source after its first is indented, so no text can pass for another source."""

    def __init__(self, story: Story, chosen: Collection[Unit], handle: Handle) -> None:
        self._story, self._chosen, self._handle = story, chosen, handle
        self._shown = {unit.source for unit in chosen}
        self._rows = Counter(unit.rows.header for unit in chosen if unit.rows for _ in unit.rows.bare)
        self._headers: dict[str, tuple[Source, int]] = {}  # where each was last given
        self._borrowed: set[Source] = set()  # whose headers the source being written uses
        self._length = 0
        self._last: Source | None = None

    def sources_alone(self) -> str:
        return defuse("\n".join(self._source(source) for source in self._story.outside if source in self._shown))

    def whole(self, places: Mapping[Entry, str], forgotten: Counter[str]) -> str:
        """`places` has a line for each step in the window whose place in the order must be known."""
        ordered: list[tuple[Entry, Source | str]] = [*places.items()]
        ordered += [(source.entry, source) for source in self._story.outside]
        lines: list[str | list[Source]] = [f"Before these, not shown: {_counted(forgotten, {})}"] if forgotten else []
        gap: list[Source] = []
        for entry, one in sorted(ordered, key=lambda pair: pair[0].position):
            if isinstance(one, str):
                lines.append(f"{self._handle(entry)} {one}")
            elif one in self._shown:
                lines.append(self._source(one))
            else:
                if one.tool and self._last and one.tool != self._last.tool:
                    self._last = None
                if not (lines and isinstance(lines[-1], list)):
                    lines.append(gap := [])
                gap.append(one)
        return defuse("\n".join(self._with_merged(lines)))

    def _with_merged(self, lines: Sequence[str | list[Source]]) -> Iterator[str]:
        """What was skipped is summed up in as much detail as its share allows."""
        gaps = [line for line in lines if isinstance(line, list)]
        allowed = max(MERGED_SHARE * self._length, MERGED_AT_LEAST)
        merged = [self._merged(skipped, Detail.CHANGES) for skipped in gaps]
        for detail in (Detail.COUNTS, Detail.SUBJECTS):
            fuller = [self._merged(skipped, detail) for skipped in gaps]
            if sum(map(len, fuller)) > allowed:
                break
            merged = fuller
        for line in lines:
            if text := (merged.pop(0) if isinstance(line, list) else line):
                yield text

    def _merged(self, skipped: Sequence[Source], detail: Detail) -> str:
        calls = [source for source in skipped if source.tool]
        said = sum(source.speaker == USER for source in skipped)
        if not any(source.changes for source in calls):
            if detail is Detail.CHANGES or len(calls) + said < LEAST_MERGED:
                return ""
        elif detail is Detail.CHANGES:
            calls = [source for source in calls if source.changes]
        about: dict[str, dict[str, None]] = {}
        for source in calls if detail is Detail.SUBJECTS else ():
            about.setdefault(source.tool, {})[source.about] = None
        parts = [_counted(Counter(source.tool for source in calls), about)] if calls else []
        if failed := sum(bool(source.error) for source in calls):
            parts.append(f"{failed} failed")
        if said:
            parts.append(f"{said} of the user's messages")
        span = "–".join(dict.fromkeys(self._handle(source.entry) for source in (skipped[0], skipped[-1])))
        return f"{span} not shown: {'; '.join(parts)}"

    def _source(self, source: Source) -> str:
        self._borrowed = set()
        if source.heading is None:
            text = f"{self._speaker(source)}: {self._body(source.units, source).lstrip()}"
        else:
            text = self._call(source, source.heading)
        first, *rest = f"{self._handle(source.entry)} {text}".splitlines()
        self._length += len(text)
        self._last = source
        return "\n".join([first, textwrap.indent("\n".join(rest), INDENT)]).rstrip()

    def _speaker(self, source: Source) -> str:
        ending = self._story.endings.get(source)
        if ending and ending not in self._shown and ending not in self._story.staying:
            return f"{source.speaker} (answered)"
        return source.speaker

    def _call(self, source: Source, heading: Unit) -> str:
        parts = [self._body(units, source) for units in (source.written, source.units)]
        if source.written and parts[1]:
            parts.insert(1, "output:")
        borrowed = sorted(self._borrowed, key=lambda one: one.entry.position)
        columns = f", columns as in {', '.join(self._handle(one.entry) for one in borrowed)}" if borrowed else ""
        change = None if source.changes or not parts[-1] else self._story.changed_later(source)
        stale = f", before the change in {self._handle(change.entry)}" if change else ""
        line = heading.text + stale + columns
        if borrowed and self._last and self._last.tool == source.tool and not source.changes:
            line = (
                f"the same for {heading.text.removeprefix(source.tool)}{stale}"  # one table runs on over several calls
            )
        return "\n".join(filter(None, [line, *parts]))

    def _body(self, units: Sequence[Unit], source: Source) -> str:
        """Empty if none of the units is chosen."""
        if not any(unit in self._chosen for unit in units):
            return ""
        parts, named = [], None
        for (chosen, part, rows), run in groupby(units, key=self._run_of):
            alike = list(run)
            if not chosen:
                parts.append(GAP)
            elif rows:
                parts.append(textwrap.indent(self._table(alike, source), INDENT * _depth(alike[0])))
            else:
                text = (f"\n{GAP}\n" if source.trimmed else "").join(unit.text for unit in alike).strip("\n").rstrip()
                parts.append(f"{part}:\n{text}" if part and part != named else text)
                named = part
        if source.trimmed and parts[-1] != GAP:
            parts.append(GAP)
        return "\n".join(parts)

    def _run_of(self, unit: Unit) -> tuple[bool, str, object]:
        if unit not in self._chosen:
            return False, "", None
        return True, unit.part, unit.rows and (unit.rows.label, unit.rows.header, unit.parent)

    def _table(self, units: Sequence[Unit], source: Source) -> str:
        tables: list[Rows] = [unit.rows for unit in units if unit.rows]
        label, header = tables[0].label, tables[0].header
        opening = f"{label}: " if label else ""
        if self._rows[header] == 1:
            return opening + tables[0].keyed[0]
        owner, at = self._headers.get(header, (None, 0))
        if owner is None or self._length - at > HEADER_REACH:
            self._headers[header] = (source, self._length)
            opening = f"{label or 'columns'} [{header}]:\n"
        elif owner is not source:
            self._borrowed.add(owner)
        return opening + "\n".join(unit.text for unit in units)


def _depth(unit: Unit) -> int:
    """How many records it lies within."""
    depth, parent = 0, unit.parent
    while parent and parent.rows:
        depth, parent = depth + 1, parent.parent
    return depth


def _counted(tools: Counter[str], about: Mapping[str, Collection[str]]) -> str:
    listed = []
    for tool, times in tools.most_common(MOST_TOOLS):
        subjects = [subject for subject in about.get(tool, ()) if subject]
        named = "; ".join(subjects[:MOST_ABOUT]) + ("; …" if len(subjects) > MOST_ABOUT else "")
        listed.append(tool + (f" ×{times}" if times > 1 else "") + (f" ({named})" if named else ""))
    return ", ".join(listed) + (", …" if len(tools) > MOST_TOOLS else "")
