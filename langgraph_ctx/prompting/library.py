"""The library's own prompts, which are files like any other."""

from functools import cache
from typing import Any

from langgraph_ctx.prompting.folder import Prompt, load_prompt, shipped


def library_prompt(name: str, /, **variables: Any) -> str:
    """prompts/library/`name`.md, assembled. A variable that is None or empty takes its default."""
    return _load(name).system({key: value for key, value in variables.items() if value != ""})


@cache
def _load(name: str) -> Prompt:
    return load_prompt(shipped() / "library" / f"{name}.md")
