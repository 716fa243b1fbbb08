"""Finding a value by its dotted name in state or runtime context, each a dict or an object."""

from collections.abc import Mapping
from enum import Enum
from typing import Any


def find(key: str, *sources: Any) -> Any:
    """From the first source that has it. None stands for absent."""
    for source in sources:
        if (value := _walk(source, key)) is not None:
            return value.value if isinstance(value, Enum) else value
    return None


def scopes(state: Any, context: Any) -> dict[str, Any]:
    """A source in which `state.x` and `context.x` each look in one place only."""
    return {"state": state, "context": context}


def _walk(value: Any, key: str) -> Any:
    for name in key.split("."):
        if isinstance(value, Mapping):
            value = value.get(name)
        elif isinstance(value, list | tuple) and name.isascii() and name.isdigit() and len(name) < 10:
            value = value[int(name)] if int(name) < len(value) else None
        else:
            value = None if name.startswith("_") else getattr(value, name, None)
            if callable(value):
                return None
    return value
