"""Reads what a database holds as data. No class of the app's is imported, and no pickle is opened."""

import base64
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde import jsonplus

from langgraph_ctx.errors import ContextError
from langgraph_ctx.messages.content import to_json
from langgraph_ctx.replay.formats import Messages
from langgraph_ctx.replay.sources.entries import MAX_MESSAGES, field
from langgraph_ctx.storage.archive import MESSAGES, Archive
from langgraph_ctx.storage.message_rows import PACKED
from langgraph_ctx.support.json_file import parse

_PLAIN_KINDS = ("null", "bytes", "bytearray", "json", "msgpack")


class DataOnly(jsonplus.JsonPlusSerializer):
    """By default, LangGraph's serializer calls whatever a value names. This one builds only its listed safe types."""

    def __init__(self) -> None:
        super().__init__(pickle_fallback=False, allowed_msgpack_modules=None)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] not in _PLAIN_KINDS:
            raise ContextError(
                f"it is stored as {data[0]!r}, and nothing pickled or encrypted is opened. "
                "Save its messages from your app as JSON."
            )
        with _quiet(jsonplus.logger):  # it advises allowing each of the app's classes
            return super().loads_typed(data)


@contextmanager
def _quiet(logger: logging.Logger) -> Iterator[None]:
    def drop(record: logging.LogRecord) -> bool:
        return False

    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)


def archived(archive: Archive, keys: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The fields of those messages that the archive has."""
    rows = archive.get(MESSAGES, keys)
    return {key: {name: _unpacked(value) for name, value in fields.items()} for key, fields in rows.items()}


def _unpacked(value: Any) -> Any:
    if field(value, PACKED) is None:
        return value
    kind, packed = value[PACKED]
    return DataOnly().loads_typed((kind, base64.b64decode(packed)))


def as_sent(stored: Sequence[BaseMessage | dict[str, Any]]) -> list[BaseMessage]:
    """The messages as they would be read from a file: without ids, usage or artifacts."""
    if len(stored) > MAX_MESSAGES:
        raise ContextError(f"it has more than {MAX_MESSAGES:,} messages.")
    messages = Messages()
    for message in stored:
        fields = {name: value for name, value in dict(message).items() if name != "artifact"}
        messages.add(parse(to_json(fields)))
    return messages.found
