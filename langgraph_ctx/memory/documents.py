"""Folders of Markdown and text, cut into passages by heading. The files themselves are the source of truth."""

import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from langgraph_ctx.errors import Warnings, cause
from langgraph_ctx.search.passages import split
from langgraph_ctx.support.front_matter import split_front_matter
from langgraph_ctx.support.text import checksum, printable
from langgraph_ctx.support.text_file import FileError, decode

MARKDOWN, PLAIN = (".md", ".markdown", ".mdx"), (".txt", ".text", ".rst")
MAX_FILE, MAX_TOTAL = 5_000_000, 100_000_000  # bytes
PASSAGE = 1_200  # characters
MAX_HEADING = 120
RESCAN = 2.0  # seconds between looks at the folders
_FRONT_MATTER_ROWS = re.compile(r"(?:[\w# \t-][^\n]*\n|\n){1,200}")
_TITLE = re.compile(r"^title:(.*)$", re.MULTILINE)
_FIELD = re.compile(r"^[\w-]+:", re.MULTILINE)


@dataclass(frozen=True)
class Section:
    source: str  # "payments/restart.md > Restart > Rollback"
    text: str
    searched: str  # the text under its source, since a heading often has words that its text does not repeat

    @cached_property
    def version(self) -> str:
        return checksum(self.searched, 4)


def sections(name: str, text: str) -> list[Section]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    found = []
    for headings, body in _by_heading(text) if name.lower().endswith(MARKDOWN) else [([], text)]:
        source = " > ".join([name, *(" ".join(heading.split())[:MAX_HEADING] for heading in headings if heading)])
        pieces = (piece.strip() for piece in split(body.strip(), PASSAGE))
        found += [Section(source, piece, f"{source}\n{piece}") for piece in pieces if piece]
    return found


def _by_heading(text: str) -> Iterator[tuple[list[str], str]]:
    from markdown_it import MarkdownIt

    title, text = _title_and_body(text)
    path = {} if title is None else {1: title}
    lines, at = text.split("\n"), 0
    tokens = MarkdownIt("commonmark").disable("inline").parse(text)
    for place, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            depth, heading = int(token.tag[1]), tokens[place + 1].content
            if not 0 < len(heading) <= MAX_HEADING:  # such as a paragraph above a rule: it stays text
                continue
            yield _section(path, lines[at : token.map[0]], depth)
            path = {**{level: above for level, above in path.items() if level < depth}, depth: heading}
            at = token.map[1]
    yield _section(path, lines[at:], 0)


def _title_and_body(text: str) -> tuple[str | None, str]:
    """Only a block that looks like YAML is front matter: anything else between two rules stays text."""
    front = split_front_matter(text)
    if front is None or front.body is None or not text.startswith("---"):
        return None, text
    if not (_FRONT_MATTER_ROWS.fullmatch(front.text) and _FIELD.search(front.text)):
        return None, text
    if title := _TITLE.search(front.text):
        return title[1].strip(" \t\"'"), front.body
    return None, front.body


def _section(path: dict[int, str], lines: list[str], following: int) -> tuple[list[str], str]:
    """A heading with nothing under it is its own text."""
    body, depth = "\n".join(lines), max(path, default=0)
    return list(path.values()), body if body.strip() or not path or following > depth else path[depth]


class Documents:
    """Reads a file again only when its size or time has changed."""

    def __init__(self, folders: Sequence[Path], warnings: Warnings) -> None:
        self.folders, self._warnings = folders, warnings
        self._files: dict[Path, tuple[tuple[int, int], list[Section]]] = {}
        self._sections: list[Section] = []
        self._scanned = float("-inf")
        self._lock = threading.Lock()

    def current(self, afresh: bool = False) -> list[Section]:
        """The same list for as long as nothing has changed."""
        with self._lock:
            if afresh or time.monotonic() - self._scanned >= RESCAN:
                files = dict(self._scan({} if afresh else self._files))
                if files != self._files:
                    self._files, self._sections = files, [s for _, found in files.values() for s in found]
                self._scanned = time.monotonic()
            return self._sections

    def _scan(
        self, known: dict[Path, tuple[tuple[int, int], list[Section]]]
    ) -> Iterator[tuple[Path, tuple[tuple[int, int], list[Section]]]]:
        total = 0
        for folder in self.folders:
            for path in self._walk(folder):
                try:
                    status = path.stat()
                    stamp = (status.st_mtime_ns, status.st_size)
                    if status.st_size > MAX_FILE:
                        raise ValueError(f"it is over {MAX_FILE // 10**6} MB; split it")
                    if (total := total + status.st_size) > MAX_TOTAL:
                        problem = (
                            f"The documents are over {MAX_TOTAL // 10**6} MB, so those from {path} on are left out."
                        )
                        self._warnings.warn("documents", f"{problem} Serve them through Retrieval(retrievers=...).")
                        return
                    if path in known and known[path][0] == stamp:
                        yield path, known[path]
                        continue
                    name = path.relative_to(folder.parent if len(self.folders) > 1 else folder).as_posix()
                    yield path, (stamp, sections(printable(name), decode(path.read_bytes(), path)))
                except (OSError, ValueError) as error:
                    self._skip(path, error)

    def _walk(self, folder: Path) -> Iterator[Path]:
        for root, inner, names in os.walk(folder, onerror=lambda error: self._skip(error.filename, error)):
            inner[:] = sorted(name for name in inner if not name.startswith(".") and name != "node_modules")
            for path in (Path(root, name) for name in sorted(names) if not name.startswith(".")):
                if path.suffix.lower() not in MARKDOWN + PLAIN or not path.is_file():
                    continue
                if path.is_symlink() and not any(path.resolve().is_relative_to(f) for f in self.folders):
                    self._skip(path, ValueError("it links to a file outside the folder; name that folder too"))
                else:
                    yield path

    def _skip(self, path: object, error: Exception) -> None:
        if isinstance(error, FileError):
            why = error.cause.removesuffix(".")
        elif type(error) is ValueError:
            why = str(error)
        else:
            why = cause(error)
        self._warnings.warn(f"document {path}", f"{path} is left out of the documents: {why}.", error)
