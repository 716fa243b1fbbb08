"""Pins the public API: programs written against a release must keep working.

After adding to it on purpose, run `python -m tests.test_public_api` and review the diff. Lines may only be added.
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import typer

from langgraph_ctx import ContextEngineer
from langgraph_ctx.adapters.thread_access import RunningThread
from langgraph_ctx.cli import app

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = ["", ".strategies", ".testing", ".coordinator", ".evaluation", ".incident", ".incident.sources"]
MODULES += [".incident.analysis", ".incident.evidence", ".incident.synthetic"]
DATA_TYPES = ["Alert", "Brief", "Change", "LogLine", "Period", "Series"]  # what users' own sources give and get


def parameters(name, function):
    yield name
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "" if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) else f"{at}: "
        default = parameter.default
        shown = (
            ""
            if default is parameter.empty
            else f"={default!r}"
            if isinstance(default, int | float | str | None)
            else "=..."
        )
        if parameter.name != "self":
            yield f"{name}({place}{parameter.name}{shown})"


def members(name, value):
    if inspect.isfunction(value):
        yield from parameters(name, value)
    elif inspect.isclass(value):
        own = dataclasses.is_dataclass(value) or "__init__" in vars(value) or hasattr(value, "_fields")
        yield from parameters(name, value) if own else [name]
        for key, member in vars(value).items():
            if not key.startswith(("_", "model_")) and (inspect.isfunction(member) or isinstance(member, property)):
                yield from members(f"{name}.{key}", member)
    else:
        yield name


def commands(name, command):
    yield name
    yield from (f"{name} {option}" for parameter in command.params for option in parameter.opts)
    for key, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {key}", inner)


def surface():
    for module in (importlib.import_module(f"langgraph_ctx{suffix}") for suffix in MODULES):
        for name in getattr(module, "__all__", None) or DATA_TYPES:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    engineer = ContextEngineer(1000)
    yield from members("engineer.memory", type(engineer.memory))
    yield from members("engineer.thread()", RunningThread)
    yield from (f"tool {tool.name}({argument})" for tool in engineer.tools for argument in tool.args)
    yield from commands("langgraph-ctx", typer.main.get_command(app))


def pinned():
    # These objects are had from an engineer, never constructed.
    return sorted({line for line in surface() if not re.match(r"engineer\.(memory|thread\(\))\(", line)})


def test_the_public_api_is_as_pinned():
    assert pinned() == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(pinned()) + "\n")
