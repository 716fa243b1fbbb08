"""The `langgraph-ctx` command. Each subcommand is a module, which imports LangChain only inside its function."""

import importlib
import pkgutil
from collections.abc import Sequence

import typer

from langgraph_ctx.cli.problems import plain_problems
from langgraph_ctx.cli.replay import replay

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(replay)
for _found in pkgutil.iter_modules(__path__):
    if _register := getattr(importlib.import_module(f"{__name__}.{_found.name}"), "register", None):
        _register(app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("langgraph-ctx"))
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    """Context engineering for LangGraph."""


def main(args: Sequence[str] | None = None) -> None:
    with plain_problems():
        app(args, prog_name="langgraph-ctx")
