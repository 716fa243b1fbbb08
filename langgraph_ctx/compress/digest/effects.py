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
cat ls ll dir grep egrep rg ag find head tail sed nl wc less more tree pwd cd echo printf which type file stat du df
sort uniq cut tr diff cmp jq ps true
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
# Where another program starts: after an operator, in a substitution, or as an action of find.
_CLAUSES = re.compile(r"[;|\n`]|(?<![<>])&(?!>)|[$<>]\(| -(?:exec|ok)(?:dir)? ")
_SUBSTITUTION = re.compile(r"\$\(|(?<!\\)`")
# What only starts the program after it. An option that is not known here is taken for an unknown program.
_LAUNCHERS = re.compile(r"(?:(?:sudo|env|xargs|time|nohup|-[0r]|-[nIP] ?\S+|\w+=\S*)(?:\s+|$))*")
_WRITES = re.compile(
    r"(?<![\d&<>=-])>>?\s*(?!/dev/|[&=>])\S"
    r"|^(?:rm|mv|cp|mkdir|rmdir|touch|chmod|chown|ln|tee|patch|kill)\b"
    r"|^(?:sed|perl) (?:\S+ )*(?:-\w*i|--in-place)\b|^sort (?:\S+ )*(?:-\w*o|--output)\b"
    r"| -delete\b| -X ?(?:POST|PUT|PATCH|DELETE)\b"
)
_REDIRECTS = re.compile(r">\s*(?!/dev/|[&=>])\S")  # any stream to a file
_CHANGING_SUBCOMMAND = re.compile(
    r"[\w-]+ (?:-\S+ )*(?:add|apply|checkout|commit|create|delete|deploy|install|merge|push|rebase|remove"
    r"|reset|restart|restore|revert|rm|scale|stash|stop|uninstall|upgrade)\b"
)
_READING_SUBCOMMAND = re.compile(
    r"(?:git|hg|svn|kubectl|helm|docker|systemctl|pip3?|npm|conda) "
    r"(?:diff|log|logs|show|status|grep|blame|get|describe|list)(?!\S)"
)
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
    named = _of_name(tool)
    if command := command_of(arguments):
        return named if named is Effect.CHANGE else _of_command(command)
    if any(isinstance(value, str) and _CHANGING_SQL.match(value) for value in arguments.values()):
        return Effect.CHANGE
    # A tool with several operations is named for all of them, so the operation decides: str_replace_editor's "view".
    operation = _of_name(" ".join(arguments[key] for key in _OPERATION_KEYS if isinstance(arguments.get(key), str)))
    return named if operation is Effect.RUN else operation


def _of_name(name: str) -> Effect:
    """A changing verb outweighs a reading one, wherever it stands: find_and_replace."""
    said = words(name)
    if not _CHANGING_VERBS.isdisjoint(said):
        return Effect.CHANGE
    return Effect.RUN if _READING_VERBS.isdisjoint(said) else Effect.READ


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
    """A command is a read only if every program that it runs is known to read."""
    clauses = (clause.strip() for clause in _CLAUSES.split(_unquoted(command)))
    effects = [_of_clause(clause) for clause in clauses if clause and clause[0] != "#"]
    if any(quoted[0] == '"' and _SUBSTITUTION.search(quoted) for quoted in _QUOTED.findall(command)):
        effects.append(Effect.RUN)
    return max(effects, default=Effect.RUN)


def _of_clause(clause: str) -> Effect:
    call = _LAUNCHERS.sub("", clause, count=1)
    if _WRITES.search(call):
        return Effect.CHANGE
    if not call or call.split()[0] in _LOOKING_PROGRAMS or _READING_SUBCOMMAND.match(call):
        return Effect.CHANGE if _REDIRECTS.search(call) else Effect.READ
    return Effect.CHANGE if _CHANGING_SUBCOMMAND.match(call) else Effect.RUN
