"""Reads and writes stored JSON by explicit names, so that a stored format never depends on a name in the code."""

from collections.abc import Mapping
from typing import Any

from langgraph_ctx.errors import ContextError

_UPGRADE = "Upgrade langgraph-ctx."


def check_format(found: object, supported: int, what: str) -> None:
    """Refuse data from a later release, which this one would misread or overwrite."""
    if isinstance(found, int) and found > supported:
        raise ContextError(f"{what} has format {found}, and this release reads up to {supported}. {_UPGRADE}")


class Fields:
    """A stored object, to be read in a `with` block. A field that the block did not take came from a later release."""

    def __init__(self, stored: Mapping[str, Any], what: str) -> None:
        self._left, self._what = dict(stored), what

    def __enter__(self) -> "Fields":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._left and failure is None:
            unknown = next(iter(self._left))
            raise ContextError(f"{self._what} has a field {unknown!r:.60} that this release does not know. {_UPGRADE}")

    def required(self, name: str) -> Any:
        return self._left.pop(name)

    def optional(self, name: str, default: Any = None) -> Any:
        return self._left.pop(name, default)

    def prefixed(self, prefix: str) -> dict[str, Any]:
        """Every field whose name has this prefix, by the rest of its name."""
        names = [name for name in self._left if name.startswith(prefix)]
        return {name.removeprefix(prefix): self._left.pop(name) for name in names}


def without_defaults(stored: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in stored.items() if value != defaults[name]}
