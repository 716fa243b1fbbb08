"""A prebuilt graph that investigates an incident, reports with evidence, and acts only when a person approves."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from langgraph_ctx.incident.actions import Actions as Actions
    from langgraph_ctx.incident.actions import Namespace as Namespace
    from langgraph_ctx.incident.config import load_incident_graph as load_incident_graph
    from langgraph_ctx.incident.graph import create_incident_graph as create_incident_graph
    from langgraph_ctx.incident.sources import Sources as Sources

# Loaded on first use, so that the sources and the first pass can be had without importing LangGraph.
_HOMES = {
    "Actions": "actions",
    "Namespace": "actions",
    "Sources": "sources",
    "create_incident_graph": "graph",
    "load_incident_graph": "config",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
