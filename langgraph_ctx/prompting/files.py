"""A prompt file as text and front matter. Whatever is wrong with it is reported with its path and line."""

import codecs
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langgraph_ctx.errors import ContextError

LARGEST_FILE = 5_000_000  # bytes
LARGEST_FRONT_MATTER = 100_000  # characters
DEEPEST = 40

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_OPENS = re.compile(r"\s*---[ \t]*\n")
_CLOSES = re.compile(r"^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.MULTILINE)
_KEY = re.compile(r"""["']?([\w-]+)["']?[ \t]*:""")


class PromptError(ContextError):
    def __init__(self, path: Path | str, line: int, cause: str) -> None:
        super().__init__(path, line, cause)
        self.path, self.line, self.cause = str(path), line, cause

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.cause}" if self.line else f"{self.path}: {self.cause}"


@dataclass(frozen=True)
class Document:
    body: str
    line: int = 1  # where the body starts
    front: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)  # of each key of the front matter


def read_text(path: Path) -> str:
    """With line ends as \\n, so that a checkout on Windows has the same prompt and the same hash."""
    try:
        if not path.is_file():
            raise PromptError(path, 0, "is not a file that can be read. Is it a folder, or a broken link?")
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise PromptError(path, 0, f"cannot be read: {error.strerror}.") from None
    if len(data) > LARGEST_FILE:
        raise PromptError(path, 0, f"is over {LARGEST_FILE // 10**6} MB. Move reference material out of the prompt.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise PromptError(path, data.count(b"\n", 0, error.start) + 1, "is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise PromptError(path, line_at(text, text.index("\0")), "has a NUL byte. Save it as UTF-8 text.")
    return text


def line_at(text: str, offset: int, first: int = 1) -> int:
    return first + text.count("\n", 0, offset)


def split_document(path: Path, text: str, only: Collection[str] | None = None) -> Document:
    """With `only`, other keys belong to other tools and are not parsed: Cursor's `globs: **/*.py` is not YAML."""
    opens = _OPENS.match(text)
    if not opens:
        return Document(text)
    closes = _CLOSES.search(text, opens.end())
    first = line_at(text, opens.end())
    rows = text[opens.end() : closes.start() if closes else None].split("\n")
    content = [row for row in rows if row.strip() and not row.lstrip().startswith("#")]
    if only is not None and (not _KEY.match(content[0].lstrip()) if content else any(rows)):
        return Document(text)  # a horizontal rule
    if not closes:
        raise PromptError(path, first - 1, "the front matter is never closed. End it with a line of ---.")
    if only is not None:
        rows = _own_rows(rows, only)
    front, lines = _parse(path, "\n".join(rows).replace("\xa0", " "), first)  # as pasted from a web page
    return Document(text[closes.end() :], line_at(text, closes.end()), front, lines)


def _own_rows(rows: list[str], keys: Collection[str]) -> list[str]:
    kept, ours = [], True
    for row in rows:
        if key := _KEY.match(row):
            ours = key[1] in keys
        kept.append(row if ours else "")
    return kept


def _parse(path: Path, text: str, first: int) -> tuple[dict[str, Any], dict[str, int]]:
    import yaml

    def fail(mark: Any, cause: str) -> PromptError:
        return PromptError(path, first + mark.line, cause)

    def build(node: Any, verbatim: bool) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [build(item, verbatim) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value, verbatim)
        built: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise fail(key.start_mark, "a key must be a name. Put a value that starts with { in quotes.")
            if key.value in built:
                raise fail(key.start_mark, f"{key.value!r} is given twice. Keep one.")
            built[key.value] = build(value, verbatim or (node is root and key.value == "variables"))
        return built

    if len(text) > LARGEST_FRONT_MATTER:
        raise PromptError(path, first, f"the front matter is over {LARGEST_FRONT_MATTER:,} characters.")
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > DEEPEST:
                raise fail(event.start_mark, f"the front matter is nested over {DEEPEST} deep.")
            # Dropped in silence, the ! of `role: !admin` would turn a permission around.
            if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None):
                raise fail(event.start_mark, "put a value that starts with * or ! in quotes. To negate, use `not:`.")
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        if error.problem_mark and "block" in (error.context or ""):
            mark = error.problem_mark
        raise fail(mark, f"the front matter is not YAML: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        raise PromptError(path, line_at(text, error.position, first), "has a control character. Remove it.") from None
    except PromptError:
        raise
    except (ValueError, OverflowError) as error:  # an escape beyond Unicode
        raise PromptError(path, first, f"the front matter is not YAML: {error}.") from None
    if root is None:
        return {}, {}
    if not isinstance(root, yaml.MappingNode):
        raise fail(root.start_mark, "the front matter must be lines of `key: value`.")
    return build(root, False), {key.value: first + key.start_mark.line for key, _ in root.value}


def _scalar(text: str, verbatim: bool) -> Any:
    """As in YAML 1.2, where NO, 12:30 and a date are text. A variable's default keeps its spelling, such as 1.10."""
    if text.lower() in ("", "~", "null"):
        return None
    if verbatim:
        return text
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if number := re.fullmatch(r"[-+]?(?:0|[1-9][0-9]{0,30})(\.[0-9]+)?", text):
        return float(text) if number[1] else int(text)
    return text
