"""The inspector as one HTML file, which loads nothing and holds each distinct message once."""

import base64
import hashlib
import json
from collections.abc import Hashable
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from langgraph_ctx.errors import ContextError
from langgraph_ctx.inspector.inspection import Explained, Inspection, plain_json

_SCRIPTS = ("base.js", "chart.js", "messages.js", "views.js", "app.js")


class _Table:
    """Distinct values, which the rest of the page's data points at by their place."""

    def __init__(self) -> None:
        self.rows: list[Any] = []
        self._places: dict[Hashable, int] = {}

    def place(self, value: Any) -> int:
        identity = value if isinstance(value, tuple) else json.dumps(value, default=repr, skipkeys=True)
        if identity not in self._places:
            self._places[identity] = len(self.rows)
            self.rows.append(value)
        return self._places[identity]


def check_target(file: Path) -> None:
    """Before the work, so that a mistake costs neither the wait nor a store or transcript named by accident."""
    if not file.absolute().parent.is_dir():
        raise ContextError(f"The folder {file.parent} does not exist. Create it, or give another --html FILE.")
    if file.is_file() and file.stat().st_size and file.suffix.lower() not in (".html", ".htm"):
        raise ContextError(f"{file} exists and is no page, so it is left alone. Give --html a name ending in .html.")


def write_page(file: Path, inspection: Inspection, title: str, call: int | None = None, note: str = "") -> None:
    """`call` is the one that the page opens on."""
    messages, parts, tools = _Table(), _Table(), _Table()
    threads = [
        {**summary, **_thread(explained, messages, parts, tools)}
        for explained, summary in zip(inspection.threads, inspection.summary["threads"], strict=True)
    ]
    data = {
        **inspection.summary,
        "title": title,
        "note": note,
        "open": call,
        "threads": threads,
        "messages": messages.rows,
        "parts": parts.rows,
        "tools": tools.rows,
    }
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("page.css")
    page = Template(_asset("page.html")).substitute(
        data=plain_json(data, separators=(",", ":")).replace("<", "\\u003c"),  # no text can close the element
        script=script,
        style=style,
        script_hash=_hash(script),
        style_hash=_hash(style),
    )
    file.write_text(page, encoding="utf-8", newline="\n")


def _thread(explained: Explained, messages: _Table, parts: _Table, tools: _Table) -> dict[str, Any]:
    thread = explained.thread
    places = {key: messages.place(explained.message(key)) for key in sorted(thread.messages)}
    gone = messages.place(explained.message(""))
    schemas = {key: [tools.place(schema) for schema in listed] for key, listed in thread.tools.items()}
    named: dict[str, set[str]] = {}
    calls = []
    for number, (record, figures) in enumerate(zip(thread.records, explained.calls, strict=True), 1):
        sent = []
        for part in record.parts:
            named.setdefault(part.handle, set()).add(part.original or part.key)
            original = places.get(part.original, gone) if part.original else None
            row = (places.get(part.key, gone), original, part.section, part.kind, part.tokens, part.handle)
            sent.append(parts.place((*row, explained.why(number, part))))
        for event in record.events:
            named.setdefault(event.get("handle", ""), set()).add(event.get("key", ""))
        calls.append(
            {
                **figures,
                "parts": sent,
                "tools": record.tools,
                "events": [{**event, "key": places.get(event.get("key", ""))} for event in record.events],
                "changes": explained.changes(number),
                "reply": places.get(record.reply or ""),
            }
        )
    # Two branches may give one handle to different messages; a link would then be a guess.
    handles = [(name, places[key]) for name, (key, *others) in named.items() if name and not others and key in places]
    return {"calls": calls, "tools": schemas, "handles": handles}


def _asset(name: str) -> str:
    return files(__package__).joinpath("inspector", name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
