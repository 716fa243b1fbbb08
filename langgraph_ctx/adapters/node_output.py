"""A node that returns `state["messages"] + [reply]` hands the window back. The channel must not get it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, Send

from langgraph_ctx.adapters.site import can_edit, field_of
from langgraph_ctx.nodes.call import Call
from langgraph_ctx.support import private_api
from langgraph_ctx.window.messages import wire_hash


@dataclass
class Echo:
    call: Call
    given: Sequence[BaseMessage]
    config: RunnableConfig
    overwrites: bool = False  # the output replaces the channel, with our rewrites already in it

    def removed_from(self, output: Any, elsewhere: bool = False) -> Any:
        key = self.call.services.messages_key
        if isinstance(output, list | tuple):
            return [self.removed_from(one) for one in output]
        if isinstance(output, Command):
            return replace(output, update=self.removed_from(output.update, output.graph == Command.PARENT))
        messages = None if isinstance(output, Send) else field_of(output, key)
        if isinstance(messages, Overwrite):
            self.overwrites = True
            return with_field(output, key, Overwrite(self._restored(list(messages.value), whole=True)))
        if not isinstance(messages, list):
            return output
        # A parent graph has not seen this graph's messages, so a handoff carries them all.
        whole = elsewhere or isinstance(private_api.channels(self.config).get(key), LastValue)
        return with_field(output, key, self._restored(messages, whole))

    def _restored(self, returned: list[Any], whole: bool) -> list[Any]:
        channel = self.call.inputs.messages
        identities = {id(message) for message in self.given}
        copies = {(message.id, wire_hash(message)) for message in self.given if message.id}
        unreal = {message.id for message in self.given} - {message.id for message in channel} - {None}

        def is_echo(message: Any) -> bool:
            if not isinstance(message, BaseMessage):
                return False
            return id(message) in identities or (message.id, wire_hash(message)) in copies

        echoed = [message for message in returned if is_echo(message)]
        new = [message for message in returned if not is_echo(message) and getattr(message, "id", None) not in unreal]
        resets = any(getattr(message, "id", None) == REMOVE_ALL_MESSAGES for message in new)
        if echoed and (whole or resets):
            # What the node meant to keep is put back as the channel has it.
            dropped = {message.id for message in self.given} - {message.id for message in echoed} - {None}
            rewritten = {message.id: message for message in self.call.rewrites}
            now = (rewritten.get(message.id, message) for message in channel if message.id not in dropped)
            return [*new[:resets], *(message for message in now if message.type != "remove"), *new[resets:]]
        editable = can_edit(self.config, self.call.services.messages_key)
        return new if editable or len(echoed) in (0, len(self.given)) else returned


def with_field(state: Any, key: str, value: Any) -> Any:
    if isinstance(state, Mapping):
        return {**state, key: value}
    changed = copy.copy(state)
    object.__setattr__(changed, key, value)  # frozen dataclasses and Pydantic models too
    return changed
