"""Find stack traces: Python, Java, Node, .NET and Go, also where a logger has put a header on each of their lines."""

import heapq
import re
from collections.abc import Iterator

_LONGEST_HEADER = 200
_LONGEST_LINE = 2_000
# A text that is nothing but openings of traces must not cost a Python step for each.
_MOST_OPENINGS = 50_000

# Each pattern opens with a literal, which the regex engine finds far faster than an alternation.
_PYTHON = re.compile(r"Traceback \(most recent call last\):\r?\n")
_FRAME = re.compile(r"at (?<=[ \t]at )(?:async |new )?[\w$.<>/:@\\-]{1,200}+(?: ?\(| \[as |(?<=\d)\r?$)", re.M)
_GO = re.compile(r"goroutine \d{1,12} \[[^\]\n]{1,80}\]:\r?\n")

_PYTHON_CHAIN = ("During handling of the above", "The above exception was the direct", "Traceback (most recent")
_FRAME_GOES_ON = re.compile(r"\s+at \S|\s*(?:Caused by: |Suppressed: |\.\.\. \d+ |--- End of |---> |\[cause\]: )")
_FRAME_PLACE = re.compile(r"\.\w{1,6}:(?:line )?\d+|\((?:Native|Unknown|<anon)|\w\.\w+\(|node:")
_GO_GOES_ON = re.compile(r"\t|created by |\.\.\.|\S+\(.*\)\s*$")
_CLOCK = re.compile(r"\d:\d\d:\d\d")


def find_traces(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each trace, in order, as whole lines that include the error's own message."""
    patterns = (_PYTHON, _FRAME, _GO)
    openings = [(found.start(), i) for i, pattern in enumerate(patterns) if (found := pattern.search(text))]
    heapq.heapify(openings)
    done = 0
    for _ in range(_MOST_OPENINGS):
        if not openings:
            return
        at, i = heapq.heappop(openings)
        if at >= done and (span := _trace_at(text, at, patterns[i])):
            yield max(span[0], done), span[1]
            done = span[1]
        if found := patterns[i].search(text, max(done, _line_end(text, at))):
            heapq.heappush(openings, (found.start(), i))


def _trace_at(text: str, at: int, pattern: re.Pattern[str]) -> tuple[int, int] | None:
    start = text.rfind("\n", max(at - _LONGEST_HEADER, 0), at) + 1
    if at - start > _LONGEST_HEADER:
        return None
    before, end = text[start:at], _line_end(text, at)
    # The first line may be the only one with a header; `_lines` looks at each.
    header = len(before) if _CLOCK.search(before) else 0
    if pattern is _PYTHON:
        return start, _python_end(text, end, header)
    if pattern is _GO:
        return _go_start(text, start), _run_end(text, end, header, _GO_GOES_ON)
    indented = before.endswith(("\t", "  ")) and (header or before.isspace())
    if not indented or not _FRAME_PLACE.search(text, at, min(end, at + _LONGEST_LINE)):
        return None
    return _line_before(text, start), _run_end(text, end, header and len(before.rstrip()), _FRAME_GOES_ON)


def _python_end(text: str, end: int, header: int) -> int:
    in_frames = True
    for line, line_end in _lines(text, end, header):
        if line.startswith(_PYTHON_CHAIN):
            if line.startswith("Traceback") and not in_frames:
                break
            in_frames, end = True, line_end
        elif not line.strip():
            continue
        elif in_frames:
            # The first line that is not indented names the exception.
            in_frames, end = line[0] in " \t", line_end
        else:
            break
    return end


def _go_start(text: str, start: int) -> int:
    earlier = start
    for _ in range(4):
        earlier = _line_before(text, earlier)
        if any(word in text[earlier : earlier + _LONGEST_HEADER].partition("\n")[0] for word in ("panic", "fatal")):
            return earlier
    return start


def _run_end(text: str, end: int, header: int, goes_on: re.Pattern[str]) -> int:
    for line, line_end in _lines(text, end, header):
        if not goes_on.match(line):
            break
        end = line_end
    return end


def _lines(text: str, start: int, header: int) -> Iterator[tuple[str, int]]:
    while start < len(text):
        end = _line_end(text, start)
        line = text[start : min(end, start + _LONGEST_LINE)]
        yield (line[header:] if header and _CLOCK.search(line, 0, header) else line), end
        start = end


def _line_end(text: str, at: int) -> int:
    return text.find("\n", at) + 1 or len(text)


def _line_before(text: str, start: int) -> int:
    if not start:
        return 0
    earlier = text.rfind("\n", max(start - _LONGEST_LINE, 0), start - 1) + 1
    return earlier if start - earlier <= _LONGEST_LINE else start
