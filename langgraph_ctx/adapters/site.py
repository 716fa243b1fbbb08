"""Reads from a running node's config where it stands, and what the pipeline may do from there."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from langgraph_ctx.errors import ContextError
from langgraph_ctx.nodes.call import Site
from langgraph_ctx.nodes.services import Services
from langgraph_ctx.support import private_api
from langgraph_ctx.support.cache import Recent

_EDITABLE: Recent[Any, bool] = Recent(64)


def locate(services: Services, config: RunnableConfig, name: str | None = None, may_rewrite: bool = True) -> Site:
    conf = config.get("configurable", {})
    *parents, here = str(conf.get("checkpoint_ns", "")).split("|")
    path = "".join(f"{part.partition(':')[0]}/" for part in parents if not part.isdigit())
    thread = None if conf.get("thread_id") is None else str(conf["thread_id"])
    store = services.store or getattr(private_api.runtime(config), "store", None)
    if store is not None and services.store is None:
        services.graph_store = store
    detached = private_api.is_sent(config)
    # A subgraph's removals do not reach its parent while its overwrites do, so only a root graph is rewritten.
    rewrite = may_rewrite and not (parents or detached or services.compaction.keep_channel)
    if rewrite and (obstacle := _obstacle(services, config, thread, store)):
        rewrite = False
        services.warnings.warn(
            "channel",
            f"{obstacle[0]}, so the message channel is the archive: it stays whole, and only what the model sees "
            f"shrinks. To keep checkpoints small, {obstacle[1]}. To keep it so without this warning, "
            "pass compaction=Compaction(keep_channel=True).",
        )
    return Site(
        node=path + (name or here.partition(":")[0]),
        scope=path + services.messages_key,
        thread=thread,
        user=user_of(services, config),
        store=store,
        rewrite=rewrite,
        detached=detached,
        nested=bool(parents),
        instance="|".join(parents),
    )


def user_of(services: Services, config: RunnableConfig) -> str | None:
    scope = services.retrieval.scope
    user = scope(config) if scope else config.get("configurable", {}).get("user_id")
    return None if user in (None, "") else str(user)


def _obstacle(
    services: Services, config: RunnableConfig, thread: str | None, store: BaseStore | None
) -> tuple[str, str] | None:
    saver = private_api.checkpointer(config)
    if store is None:
        return "There is no store", "pass storage=FOLDER"
    if thread is None or not saver:
        return "The run has no checkpointer or no thread_id", "compile with a checkpointer and pass a thread_id"
    if isinstance(store, InMemoryStore) and not isinstance(saver, InMemorySaver):
        return "The store is in memory but the checkpoints outlive it", "pass storage=FOLDER or a durable store"
    if not can_edit(config, services.messages_key):
        return f"The reducer of {services.messages_key!r} cannot remove messages", "use add_messages"
    return None


def can_edit(config: RunnableConfig, key: str) -> bool:
    channel = private_api.channels(config).get(key)
    reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
    return channel is not None and _EDITABLE.get((type(channel), reducer), lambda: private_api.edits_by_id(channel))


def field_of(state: Any, key: str) -> Any:
    return state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)


def messages_of(state: Any, key: str) -> list[BaseMessage]:
    messages = field_of(state, key)
    if messages is None:
        raise ContextError(
            f"The node's state has no {key!r}. If its messages are under another key, pass messages_key=... "
            "to ContextEngineer."
        )
    return as_messages(messages)


def as_messages(value: Any) -> list[BaseMessage]:
    values = value if isinstance(value, list) else [value]
    return [m if isinstance(m, BaseMessage) else convert_to_messages([m])[0] for m in values]


def whole_state(services: Services, config: RunnableConfig, state: Any) -> Any:
    """What prompts and rules read: the graph's state, also where a node's input has only some of its keys."""
    if not (services.rules or services.prompt) or not isinstance(state, Mapping | list):
        return state
    keys = [key for key in private_api.channels(config) if ":" not in key and not key.startswith("__")]
    return {**private_api.read(config, keys), **(state if isinstance(state, Mapping) else {})}


def our_state(config: RunnableConfig) -> dict[str, Any]:
    """The keywords of `Inputs` that come from our own channels."""
    values = private_api.read(config, ["ctx", "ctx_notes"])
    context = getattr(private_api.runtime(config), "context", None)
    return {"saved": values.get("ctx") or {}, "notes": values.get("ctx_notes") or {}, "context": context}
