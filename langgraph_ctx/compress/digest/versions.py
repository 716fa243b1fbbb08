"""Says what a call's result is a version of, and which earlier versions it replaces. In doubt it replaces nothing."""

import re
from collections.abc import Mapping
from typing import Any

from langgraph_ctx.compress.digest.effects import Effect, command_of, overwritten
from langgraph_ctx.compress.digest.units import Versions
from langgraph_ctx.messages.content import to_json
from langgraph_ctx.search.words import names, words
from langgraph_ctx.support.text import checksum

RECORD_KEYS = 4  # two records with the same id are versions of each other if so many of their first keys agree

_WRITING_ANEW = frozenset({"write", "create", "save"})
_ADDING = frozenset({"add", "append", "create", "insert", "post", "send"})
_TODO_LISTS = frozenset({"todos", "plan"})
_PATH = re.compile(r"\w\.\w|/")


def versions_of(tool: str, arguments: Mapping[str, Any], effect: Effect, document: Any, failed: bool) -> Versions:
    call = checksum(tool + to_json(arguments))
    command = command_of(arguments)
    if is_todo_list(arguments):
        return Versions(call, (tool,), () if failed else (tool,))

    subjects: list[str] = []
    # A tool that is called again may do its thing again, or give the next of something. A failed read says nothing new.
    if (command and effect is Effect.RUN) or (arguments and effect is Effect.READ and not failed):
        subjects.append(call)
    if not failed:
        subjects += _record(tool, arguments, effect, document)
    if effect is Effect.READ:
        read = [f"file {name}" for name in names(command or " ".join(_paths(arguments)))]
        return Versions(call, (*subjects, *read) if len(read) == 1 else tuple(subjects), tuple(subjects))
    written = [f"file {path}" for path in _written_anew(tool, arguments)] if effect is Effect.CHANGE else []
    if not failed:
        subjects += written
    return Versions(call, tuple(subjects), tuple(subjects), rewrites=bool(written))


def is_todo_list(arguments: Mapping[str, Any]) -> bool:
    """The call sets the agent's whole list, as `write_todos` and `update_plan` do."""
    return any(isinstance(arguments.get(name), list) for name in _TODO_LISTS)


def _record(tool: str, arguments: Mapping[str, Any], effect: Effect, document: Any) -> list[str]:
    """A record that was fetched by its id alone, or returned by a change to it."""
    if isinstance(document, dict) and len(document) == 1:  # {"order": {...}}
        document = next(iter(document.values()))
    if not isinstance(document, dict) or len(document) < RECORD_KEYS or not _ADDING.isdisjoint(words(tool)):
        return []
    first, given = next(iter(document.values())), list(arguments.values())
    is_id = type(first) is int or (isinstance(first, str) and names(first) == [first])
    is_its_own = given == [first] or (effect is Effect.CHANGE and first in given)
    return [f"record {first} {list(document)[:RECORD_KEYS]}"] if is_id and is_its_own else []


def _paths(arguments: Mapping[str, Any]) -> list[str]:
    paths = (value for name, value in arguments.items() if "path" in name or name in ("file", "filename"))
    return [path for path in paths if isinstance(path, str) and _PATH.search(path)]


def _written_anew(tool: str, arguments: Mapping[str, Any]) -> list[str]:
    if command := command_of(arguments):
        files = overwritten(command)
        return files if len(files) == 1 else []
    appends = arguments.get("append") or str(arguments.get("mode", "")).startswith("a")
    anew = not _WRITING_ANEW.isdisjoint(words(f"{tool} {arguments.get('command', '')}"))
    return _paths(arguments) if anew and not appends else []
