"""Choose parts of a text by their offsets, and show them verbatim with each gap marked."""

from collections.abc import Iterator, Sequence

from langgraph_ctx.compress.fitting import fullest, share_out
from langgraph_ctx.messages.tokens import MOST_CHARS_PER_TOKEN, Count

Span = tuple[int, int]
Sources = Sequence[tuple[float, Iterator[Span]]]  # each with its share of the room, and its best span first

_GAP_MARK_CHARS = 30
_LEAST_CHARS = 4  # what even a blank line is charged


def fill(text: str, sources: Sources, limit: int, count: Count, fewest: int = 1) -> str:
    """As many spans as fit `limit`, in the order of the text, or "" if not even `fewest` do."""
    spans = _by_turns(text, sources, limit)
    numbers = _line_numbers(text, spans)

    def render(n: int) -> str:
        return _render(text, spans[:n], numbers) if n >= fewest else ""

    return fullest(render, len(spans), limit, count)


def _by_turns(text: str, sources: Sources, limit: int) -> list[Span]:
    """Spans in the order in which they get room. What one source leaves, the others take."""
    taken = bytearray(len(text))
    chosen: list[Span] = []

    def take(span: Span) -> int:
        start, end = span
        if not (new := taken.count(0, start, end)):
            return 0
        opens_gap = start and not taken[start - 1] and not any(taken[end : end + 1])
        taken[start:end] = b"\1" * (end - start)
        chosen.append(span)
        return max(new, _LEAST_CHARS) + (_GAP_MARK_CHARS if opens_gap else 0)

    share_out(sources, take, limit * MOST_CHARS_PER_TOKEN)
    return chosen


def _line_numbers(text: str, spans: list[Span]) -> dict[int, int]:
    numbers, previous, line = {}, 0, 1
    for position in sorted({0, len(text), *(position for span in spans for position in span)}):
        line += text.count("\n", previous, position)
        numbers[position], previous = line, position
    return numbers


def _render(text: str, spans: list[Span], numbers: dict[int, int]) -> str:
    parts, done = [], 0
    for start, end in [*sorted(spans), (len(text), len(text))]:
        if start - done > _GAP_MARK_CHARS:
            parts.append(_gap(text, done, start, numbers))
            done = start
        parts.append(text[done:end])
        done = max(done, end)
    return "".join(parts)


def _gap(text: str, start: int, end: int, numbers: dict[int, int]) -> str:
    first, last = numbers[start], numbers[end] - (text[end - 1] == "\n")
    where = f"line {first}" if first == last else f"lines {first}-{last}"
    opens_line, closes_line = not start or text[start - 1] == "\n", end == len(text) or text[end - 1] == "\n"
    if opens_line and closes_line:
        return f"[… {where} left out]\n"
    return f"[… {end - start:,} characters of {where} left out]" + ("\n" if closes_line else " ")
