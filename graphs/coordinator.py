"""A coordinator whose workers search a folder of files.

LANGGRAPH_CTX_MODEL names the chat model, as PROVIDER:MODEL. LANGGRAPH_CTX_FOLDER is the folder; by default, docs/.
"""

import asyncio
import os
from functools import cache
from pathlib import Path
from typing import Any

from langchain.agents.middleware import FilesystemFileSearchMiddleware

from langgraph_ctx import ContextEngineer, ContextError
from langgraph_ctx.coordinator import create_coordinator_graph

engineer = ContextEngineer(max_tokens=12_000)  # it archives in the server's store
folder = os.environ.get("LANGGRAPH_CTX_FOLDER") or str(Path(__file__).parents[1] / "docs")
tools = FilesystemFileSearchMiddleware(root_path=folder).tools


@cache
def _build(model: str) -> Any:
    return create_coordinator_graph(model, tools, engineer)


async def graph() -> Any:
    if not (model := os.environ.get("LANGGRAPH_CTX_MODEL")):
        raise ContextError("Set LANGGRAPH_CTX_MODEL to a chat model's name, as PROVIDER:MODEL.")
    # The server calls this on its event loop, where it refuses to read files.
    return await asyncio.to_thread(_build, model)
