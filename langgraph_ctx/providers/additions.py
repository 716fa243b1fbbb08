"""The system message that gives a model one more tool, and leaves the request's cached prefix as it is."""

from typing import Any

from langchain_core.messages import SystemMessage

from langgraph_ctx.messages.schemas import Tool
from langgraph_ctx.providers.table import Provider


def can_add(provider: Provider, tool: Tool) -> bool:
    """Only a plain function: an addition has no place for a tool's extras."""
    return provider.adds_tools is not None and "function" in tool.schema and not tool.extras


def addition(provider: Provider, tool: Tool) -> SystemMessage:
    function = tool.schema["function"]
    block: dict[str, Any]
    if provider.adds_tools == "additional_tools":
        block = {"role": "developer", "tools": [{"type": "function", **function}]}
    else:
        definition = {"name": tool.name, "description": function.get("description", "")}
        definition["input_schema"] = function.get("parameters", {"type": "object"})
        block = {"tool": {"type": "tool_definition", "definition": definition}}
    return SystemMessage([{"type": provider.adds_tools, **block}], id=f"ctx-{tool.hash}")
