"""The whole conversation of a thread, put together from the archive and the channel."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langgraph_ctx.adapters.site import as_messages
from langgraph_ctx.errors import ContextError
from langgraph_ctx.nodes import intake
from langgraph_ctx.nodes.call import Call, Inputs, Site
from langgraph_ctx.nodes.services import Services


def transcript(services: Services, graph: Any, config: RunnableConfig, values: Mapping[str, Any]) -> list[BaseMessage]:
    key, thread = services.messages_key, str(config["configurable"]["thread_id"])
    site = Site("", key, thread, store=services.store or graph.store)
    call = Call(services, site, Inputs(as_messages(values.get(key, [])), values.get("ctx") or {}, {}))
    intake.read(call)
    if call.unreachable:
        raise ContextError(
            f"The first {call.ledger.sealed} messages of thread {thread!r} are in an archive that cannot be read. "
            "Pass the same `storage` that the thread ran with."
        )
    history = call.history
    return [message for _, message in history.load(history.entries())]
