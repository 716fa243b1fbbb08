"""The errors and warnings that users see."""

import warnings


class ContextError(ValueError):
    """Something the app must fix. The message names the cause and the fix."""


class BudgetError(ContextError):
    """What may never shrink does not fit. `sections` has the tokens by section."""

    def __init__(self, message: str, sections: dict[str, int] | None = None) -> None:
        super().__init__(message)
        self.sections = sections or {}


class ContextWarning(UserWarning):
    """The run goes on with less than was configured."""


class Once:
    """Gives each kind of warning one time, so that a long run does not repeat it on every call."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def warn(self, kind: str, message: str) -> None:
        if kind not in self._given:
            self._given.add(kind)
            warnings.warn(message, ContextWarning, stacklevel=2)


def cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error)[:300]}"


def check_format(found: object, supported: int, what: str) -> None:
    """Refuse data from a later release, which this one would misread or overwrite."""
    if isinstance(found, int) and found > supported:
        raise ContextError(
            f"{what} has format {found}, and this release reads up to {supported}. Upgrade langgraph-ctx."
        )
