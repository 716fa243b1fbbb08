"""Tells calls that change something from those that only look, where the app has not said which they are."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from langgraph_ctx.search.words import words

_READING = """
get list ls search find read fetch look lookup view show query describe grep glob browse retrieve inspect count
calculate think scan load extract crawl status cat
"""
_CHANGING = """
write edit create update delete remove set send post put patch add insert append move rename copy cancel book refund
pay charge transfer deploy publish apply commit push merge replace save upload migrate restart rollback drop submit
modify assign install undo mark close reserve
"""
_READING_PROGRAMS = """
cat ls ll dir grep egrep rg ag find fd head tail sed awk nl wc less more tree pwd cd echo printf which type file stat du
df sort uniq cut tr diff cmp jq ps env xargs true
"""
_READING_VERBS, _CHANGING_VERBS = frozenset(_READING.split()), frozenset(_CHANGING.split())
_LOOKING_PROGRAMS = frozenset(_READING_PROGRAMS.split())

COMMAND_KEYS = ("command", "cmd", "script")
_OPERATION_KEYS = ("command", "action", "operation", "method", "mode")
_HEREDOC = re.compile(
    r"^([^\n]{0,200}?<<-? ?['\"]?([A-Za-z_]\w{0,30})['\"]?[^\n]*)\n(.*?)(?:^[ \t]*\2$|\Z)", re.DOTALL | re.MULTILINE
)
_COMMENT = re.compile(r"^[ \t]*(?:#.*)?\n", re.MULTILINE)  # or a blank line
_QUOTED = re.compile(r"'[^']*'|\"(?:[^\"\\]|\\.)*+\"", re.DOTALL)
_CLAUSES = re.compile(r"&&|\|\||[;|\n]")
_WRITES = re.compile(
    r"(?<![\d&<>=-])>>?\s*(?!/dev/|[&=>])\S"
    r"|^(?:sudo |xargs )?(?:rm|mv|cp|mkdir|rmdir|touch|chmod|chown|ln|tee|patch|kill|(?:sed|perl) (?:-\w+ )*-\w*i)\b"
    r"| -delete\b| -X ?(?:POST|PUT|PATCH|DELETE)\b"
    r"|^(?:sudo )?[\w-]+ (?:-\S+ )*(?:add|apply|checkout|commit|create|delete|deploy|install|merge|push|rebase|remove"
    r"|reset|restart|restore|revert|rm|scale|stash|stop|uninstall|upgrade)\b"
)
_LOOKS = re.compile(r"[\w-]+ (?:diff|log|logs|show|status|grep|blame|get|describe|list)\b")
_CHANGING_SQL = re.compile(
    r"\s{0,20}(?:insert into|delete from|update \S+ set"
    r"|(?:drop|alter|create|truncate) (?:table|index|database|view))\b",
    re.IGNORECASE,
)
_OVERWRITTEN = re.compile(r"(?<![\d&<>=-])>\s*([\w./~-]+)")


class Effect(IntEnum):
    READ = 0
    RUN = 1  # such as a test or a build, or a tool of which nothing is known: how it went is what matters
    CHANGE = 2


@dataclass(frozen=True)
class ToolMarks:
    """What is known of tools, by name."""

    ours: frozenset[str] = frozenset()
    kept: frozenset[str] = frozenset()
    changing: frozenset[str] = frozenset()
    reading: frozenset[str] = frozenset()


def effect_of(tool: str, arguments: Mapping[str, Any], marks: ToolMarks) -> Effect:
    if tool in marks.changing:
        return Effect.CHANGE
    if tool in marks.reading:
        return Effect.READ
    if command := command_of(arguments):
        return _of_command(command)
    if any(isinstance(value, str) and _CHANGING_SQL.match(value) for value in arguments.values()):
        return Effect.CHANGE
    operations = [arguments[key] for key in _OPERATION_KEYS if isinstance(arguments.get(key), str)]
    for word in words(" ".join([*operations, tool])):
        if word in _CHANGING_VERBS:
            return Effect.CHANGE
        if word in _READING_VERBS:
            return Effect.READ
    return Effect.RUN


def command_of(arguments: Mapping[str, Any]) -> str:
    """The shell command among the arguments, if there is one. One word beside other arguments names an operation."""
    for key in COMMAND_KEYS:
        value = arguments.get(key)
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            value = " ".join(value)
        if isinstance(value, str) and (len(arguments) == 1 or " " in value.strip()):
            return value.strip()
    return ""


def split_heredocs(command: str) -> tuple[str, list[tuple[str, str]]]:
    """The commands without comments, and each text that they are fed, with the line that opens it."""
    fed = [(found[1], found[3]) for found in _HEREDOC.finditer(command)]
    return _COMMENT.sub("", _HEREDOC.sub(r"\1 …", command)).strip(), fed


def overwritten(command: str) -> list[str]:
    """The files that a command writes anew."""
    return [path for path in _OVERWRITTEN.findall(_unquoted(command)) if not path.startswith("/dev/")]


def _unquoted(command: str) -> str:
    return _QUOTED.sub("_", split_heredocs(command)[0])


def _of_command(command: str) -> Effect:
    clauses = (clause.strip() for clause in _CLAUSES.split(_unquoted(command)))
    return max((_of_clause(clause) for clause in clauses if clause and clause[0] != "#"), default=Effect.RUN)


def _of_clause(clause: str) -> Effect:
    looks = clause.split()[0] in _LOOKING_PROGRAMS
    writes = _WRITES.search(clause)
    if writes and not (looks and writes[0].split()[-1] in _CHANGING_VERBS):  # `grep delete` deletes nothing
        return Effect.CHANGE
    return Effect.READ if looks or _LOOKS.match(clause) else Effect.RUN
