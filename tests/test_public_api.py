"""public_api.txt lists the documented names, so that a change to them shows in a diff.

After adding or removing one on purpose, run `python -m tests.reference` and then `python -m tests.test_public_api`.
"""

import functools
import pkgutil
import re
from pathlib import Path

import typer

from langgraph_ctx import ContextEngineer
from langgraph_ctx.cli import app
from tests.reference import DOCS, FROM_AN_ENGINEER, commands

LIST = Path(__file__).with_name("public_api.txt")


def sections(text, level):
    """Each heading of that level, with the text below it."""
    _, *parts = re.split(rf"^{'#' * level} (.*)\n", text, flags=re.MULTILINE)
    return zip(parts[::2], parts[1::2], strict=True)


def documented():
    api, cli = ((DOCS / page).read_text(encoding="utf-8") for page in ("api.md", "cli.md"))
    for module, entries in sections(api, 2):
        for heading, entry in sections(entries, 3):
            name = heading if heading in FROM_AN_ENGINEER else f"{module}.{heading}"
            members = re.findall(r"(?:^- `\.|Async:\s+`)(\w+)", entry, re.MULTILINE)
            yield from (name, *(f"{name}.{member}" for member in members))
    yield from (f"tool {name}" for name in re.findall(r"^- `(ctx_\w+)\(", api, re.MULTILINE))
    yield from (f"langgraph-ctx {words}" for words in re.findall(r"^##+ (.*)", cli, re.MULTILINE))


@functools.cache
def tools_and_commands():
    tools = {f"tool {tool.name}" for tool in ContextEngineer(1000).tools}
    return tools | {name for name, _ in commands("langgraph-ctx", typer.main.get_command(app))}


def resolves(name):
    if " " in name:
        return name in tools_and_commands()
    for source, cls in FROM_AN_ENGINEER.items():
        name = name.replace(source, f"{cls.__module__}.{cls.__name__}")
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def test_every_listed_name_resolves():
    assert [name for name in LIST.read_text().splitlines() if not resolves(name)] == []


def test_the_list_is_what_the_docs_show():
    assert LIST.read_text().splitlines() == sorted(documented())


if __name__ == "__main__":
    LIST.write_text("".join(f"{name}\n" for name in sorted(documented())))
