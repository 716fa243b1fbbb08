"""Tool schemas as a request carries them."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.utils.function_calling import convert_to_openai_tool

from langgraph_ctx.errors import ContextError
from langgraph_ctx.support.cache import Recent
from langgraph_ctx.support.text import checksum
from langgraph_ctx.window.tokens import TokenCounter

RECALL_TOOL, NOTE_TOOL, REMEMBER_TOOL = "ctx_recall", "ctx_note", "ctx_remember"
COMPACT_TOOL, FIND_TOOL = "ctx_compact", "ctx_find_tools"
OUR_TOOLS = (RECALL_TOOL, NOTE_TOOL, REMEMBER_TOOL, COMPACT_TOOL, FIND_TOOL)
MAX_TOOLS = 5_000  # whose schemas are cached
_SENTENCE_END = re.compile(r"(?<=[.。])\s|\n")


@dataclass(frozen=True, eq=False)
class Tool:
    source: Any  # what is passed to `bind_tools`
    schema: dict[str, Any]
    counter: TokenCounter

    @cached_property
    def name(self) -> str:
        return str(self.schema.get("function", self.schema).get("name") or self.schema.get("type"))

    @cached_property
    def text(self) -> str:
        return json.dumps(self.schema, separators=(",", ":"), ensure_ascii=False, default=str)

    @cached_property
    def tokens(self) -> int:
        return self.counter.text(self.text)

    @cached_property
    def hash(self) -> str:
        return checksum(self.text)

    @cached_property
    def short(self) -> "Tool":
        """With its first sentence, every parameter, and the descriptions of the required ones."""
        if "function" not in self.schema:  # a provider's built-in tool
            return self
        function = dict(self.schema["function"])
        function["description"] = _SENTENCE_END.split(function.get("description", "").strip())[0]
        if "parameters" in function:
            function["parameters"] = _bare(function["parameters"])
        schema = {**self.schema, "function": function}
        return self if schema == self.schema else Tool(schema, schema, self.counter)


def _bare(node: Any, described: bool = True) -> Any:
    if not isinstance(node, dict):
        return node
    kept = {key: value for key, value in node.items() if described or key != "description"}
    if isinstance(node.get("properties"), dict):
        required = node.get("required") or ()
        kept["properties"] = {name: _bare(value, name in required) for name, value in node["properties"].items()}
    return kept


class Schemas:
    """Converts each tool once: building a schema from a function takes milliseconds."""

    def __init__(self, counter: TokenCounter) -> None:
        self._counter = counter
        self._known: Recent[Any, Tool] = Recent(MAX_TOOLS)

    def of(self, tools: Sequence[Any]) -> list[Tool]:
        return [self._one(tool) for tool in tools]

    def _one(self, tool: Any) -> Tool:
        def convert() -> Tool:
            try:
                return Tool(tool, convert_to_openai_tool(tool), self._counter)
            except ValueError:
                if not isinstance(tool, dict):
                    raise
                return Tool(tool, tool, self._counter)  # a provider's own kind of tool

        # A cached Tool holds its source, so the id cannot be reused while it is a key.
        return self._known.get(repr(tool) if isinstance(tool, dict) else id(tool), convert)


def check_names(theirs: Iterable[str], ours: Collection[str]) -> None:
    if clash := sorted(name for name in theirs if name in ours):
        raise ContextError(
            f"The app has its own tool named {', '.join(clash)}, and so has langgraph-ctx. "
            "Rename the app's tool, or switch ours off with ContextEngineer(tools=False)."
        )


def tools_size(tools: Iterable[Tool]) -> int:
    return sum(tool.tokens for tool in tools)


def tools_hash(tools: Sequence[Tool]) -> str:
    return checksum("".join(tool.hash for tool in tools))
