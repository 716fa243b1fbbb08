"""`langgraph-ctx prompts`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from langgraph_ctx.cli.options import JsonOption
from langgraph_ctx.errors import ContextError
from langgraph_ctx.support.json_file import load_document
from langgraph_ctx.support.text_file import FileError, read_text

MAX_TOKENS = 4_000
_VALUES_BYTES = 256 * 2**20
_VALUES_TOO_LARGE = f"it is over {_VALUES_BYTES // 2**20} MiB. Keep only the values that the prompt reads."
_VALUES = "KEY=VALUE, a JSON object or a JSON file. Can be repeated."


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Check and show prompt folders.")
    group.command()(check)
    group.command()(show)
    app.add_typer(group, name="prompts")


def check(
    sources: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="An agent's folder, a folder of them, or a Markdown file.")
    ],
    max_tokens: Annotated[int, typer.Option(min=1, metavar="N", help="The budget for a system prompt.")] = MAX_TOKENS,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Lint prompts. Exits with 1 on an error.

    Reports malformed files, a prompt over budget, missing layers, a persona longer than the task, rules buried in
    prose, and changing values in the cached part.
    """
    from langgraph_ctx.prompting import lint
    from langgraph_ctx.prompting.folder import locate
    from langgraph_ctx.reports.prompts import check_report, print_check
    from langgraph_ctx.reports.terminal import console

    paths = dict.fromkeys(path for source in sources for path in lint.find_prompts(locate(source)))
    report = check_report([lint.check(path, max_tokens, _count) for path in paths], max_tokens)
    if as_json:
        typer.echo(json.dumps(report, indent=2))
    else:
        print_check(console(), report)
    if report["errors"] or (strict and report["warnings"]):
        raise typer.Exit(1)


def show(
    source: Annotated[
        str, typer.Argument(metavar="DIR", help="An agent's folder, a Markdown file, or a shipped prompt's name.")
    ],
    state: Annotated[list[str] | None, typer.Option(metavar="VALUES", help=f"The graph's state: {_VALUES}")] = None,
    context: Annotated[list[str] | None, typer.Option(metavar="VALUES", help=f"The runtime context: {_VALUES}")] = None,
    step: Annotated[int, typer.Option(min=1, metavar="N", help="The number of the node's call.")] = 1,
    as_json: JsonOption = False,
) -> None:
    """Print the assembled prompt for a state.

    Also prints the rules in force, and tokens by layer.
    """
    from langgraph_ctx.prompting.folder import load_prompt
    from langgraph_ctx.reports.prompts import print_show, show_report
    from langgraph_ctx.reports.terminal import console

    report = show_report(load_prompt(source), _values("--state", state), _values("--context", context), step, _count)
    if as_json:
        typer.echo(json.dumps(report, indent=2))
    else:
        print_show(console(), report)


def _count(text: str) -> int:
    from langgraph_ctx.messages.tokens import TokenCounter

    return TokenCounter().text(text)


def _values(option: str, given: list[str] | None) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for text in given or ():
        key, equals, value = text.partition("=")
        if text.lstrip().startswith(("{", "[")):
            values |= _object(option, text)
        elif os.path.exists(text):
            values |= _object(text, read_text(Path(text), _VALUES_BYTES, _VALUES_TOO_LARGE, allow_pipe=True))
        elif equals and key.strip():
            *parents, name = key.strip().split(".")
            inner = values
            for parent in parents:
                inner[parent] = inner[parent] if isinstance(inner.get(parent), dict) else {}
                inner = inner[parent]
            inner[name] = _value(value)
        else:
            raise ContextError(f"{option} {text!r:.80} is no file. Give KEY=VALUE, a JSON object or a JSON file.")
    return values


def _object(where: str, text: str) -> dict[str, Any]:
    try:
        found = load_document(text, where)
    except FileError as error:
        place = f"{where}, line {error.line}," if "\n" in text and error.line else where
        raise ContextError(f'{place} {error.cause} Write {{"role": "admin"}}, or role=admin.') from None
    if not isinstance(found, dict):
        raise ContextError(f'{where} must be a JSON object, such as {{"role": "admin"}}.')
    return found


def _value(text: str) -> Any:
    try:
        return json.loads(text, parse_float=str)  # a version such as 1.10 keeps its spelling
    except (ValueError, RecursionError):
        return text
