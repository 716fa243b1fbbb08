"""Context engineering for LangGraph: every request fits its budget, the cache keeps hitting, and nothing is lost."""

from langgraph_ctx.engineer import ContextEngineer
from langgraph_ctx.settings import Budget, Compaction
from langgraph_ctx.state import ContextState
from langgraph_ctx.window.problems import BudgetError, ContextError, ContextWarning
from langgraph_ctx.window.record import Record, Request

__all__ = [
    "Budget",
    "BudgetError",
    "Compaction",
    "ContextEngineer",
    "ContextError",
    "ContextState",
    "ContextWarning",
    "Record",
    "Request",
]
