"""Turns messages and tools, as OpenAI, Anthropic and LangChain save them, into LangChain's.

Only what a model is sent is taken. Recorded usage would calibrate the counter to requests that the replay never makes,
and a repeated message id would replace the earlier message.
"""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from langgraph_ctx.support.json_file import parse
from langgraph_ctx.window.messages import CALL_BLOCKS, blocks, to_json

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_CALL_ITEMS = ("function_call", "custom_tool_call")
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")


class Malformed(ValueError):
    """What is wrong with one message or tool. The reader adds where it is."""


class Messages:
    """The messages of one conversation. Some formats spread a reply over several entries, or join several in one."""

    def __init__(self) -> None:
        self.found: list[BaseMessage] = []
        self._reply_is_open = False

    def add(self, saved: Any) -> None:
        if not isinstance(saved, dict):
            raise Malformed(f'it is {describe(saved)}. Give an object such as {{"role": "user", "content": "..."}}.')
        kind, was_open = saved.get("type"), self._reply_is_open
        self._reply_is_open = False
        if kind in _RESULT_ITEMS:
            self.found.append(_result(saved.get("output"), saved.get("call_id")))
        elif kind in _CALL_ITEMS:
            arguments = {"input": saved.get("input")} if kind == "custom_tool_call" else saved.get("arguments")
            self._add_reply(_reply("", [{**saved, "arguments": arguments}]), join=True)
            self._reply_is_open = True
        elif kind == "reasoning" or (isinstance(kind, str) and kind.endswith("_call")):  # run by the provider
            self._add_reply(AIMessage([saved]), join=was_open)
            self._reply_is_open = True
        else:
            self._add_message(*_unwrapped(saved), join=was_open)

    def _add_message(self, role: str, fields: dict[str, Any], join: bool) -> None:
        if "content" not in fields and (role != "assistant" or not (_calls(fields, "") or fields.get("refusal"))):
            raise Malformed(f'it has no "content", only {describe(fields)}.')
        name = _text(fields, "name") or None
        if role == "tool":
            call_id = _text(fields, "tool_call_id") or self._legacy_id()
            self.found.append(_result(fields["content"], call_id, name, fields.get("status") == "error"))
            return
        content = _content(fields.get("content") or fields.get("refusal"))
        if role == "system":
            self.found.append(SystemMessage(content))
        elif role == "user":
            self.found += _user(content, name)
        else:
            reply = _reply(content, _calls(fields, content), f"call_saved_{len(self.found)}")
            reasoning = fields.get("reasoning_content") or _extras(fields).get("reasoning_content")
            reply.name, reply.additional_kwargs = name, {"reasoning_content": reasoning} if reasoning else {}
            self._add_reply(reply, join)

    def _add_reply(self, reply: AIMessage, join: bool) -> None:
        last = self.found[-1] if self.found else None
        if join and isinstance(last, AIMessage):
            if reply.content:
                last.content = [*blocks(last), *blocks(reply)]
            last.tool_calls += reply.tool_calls
            last.invalid_tool_calls += reply.invalid_tool_calls
        else:
            self.found.append(reply)

    def _legacy_id(self) -> str:
        """A result with no id, as `function_call` had, answers the first open call of the reply before it."""
        for answered, message in enumerate(reversed(self.found[-1_000:])):
            if isinstance(message, AIMessage):
                made: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
                return str(made[answered]["id"]) if answered < len(made) else ""
        return ""


def tool_schema(saved: Any) -> dict[str, Any]:
    """Any provider's tool as an OpenAI function. A built-in tool's real schema is not saved, so it counts as a name."""
    spec = saved.get("function", saved) if isinstance(saved, dict) else None
    if not isinstance(spec, dict) or not (name := _text(spec, "name") or _text(spec, "type")):
        raise Malformed(f'it is {describe(saved)}. Give a schema with a "name".')
    parameters = spec.get("parameters") or spec.get("input_schema") or {"type": "object", "properties": {}}
    if not isinstance(parameters, dict):
        raise Malformed(f"its parameters are {describe(parameters)}. Give a JSON schema.")
    function = {"name": name, "description": _text(spec, "description"), "parameters": parameters}
    return {"type": "function", "function": function}


def describe(value: Any) -> str:
    """A few words on a value, short enough for an error's one line."""
    if isinstance(value, dict):
        keys = ", ".join(to_json(key[:30]) for key in list(value)[:6])
        return f"an object with {keys}" if keys else "an empty object"
    return "a list" if isinstance(value, list) else to_json(value)[:60]


def _unwrapped(saved: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The role and the fields. LangChain's constructor form is read as data: nothing that it names is imported."""
    kind, fields = saved.get("type"), saved
    if kind == "constructor" and isinstance(saved.get("kwargs"), dict):
        path = saved.get("id")
        kind, fields = path[-1] if isinstance(path, list) and path else None, saved["kwargs"]
    elif isinstance(saved.get("data"), dict) and "content" not in saved:
        fields = saved["data"]
    named = fields.get("role") or kind
    if not isinstance(named, str):
        raise Malformed(f'it has no "role" or "type": it is {describe(saved)}.')
    role = _ROLES.get(named.lower().removesuffix("chunk").removesuffix("message"))
    if role is None and kind not in ("chat", "ChatMessage"):  # a ChatMessage may have any role
        raise Malformed(f"its role is {describe(named)}. Use system, developer, user, assistant, tool or function.")
    return role or "user", fields


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if isinstance(value, dict | list):
        raise Malformed(f'its "{key}" is {describe(value)}. Give text.')
    return "" if value is None else str(value)


def _extras(fields: dict[str, Any]) -> dict[str, Any]:
    extras = fields.get("additional_kwargs")
    return extras if isinstance(extras, dict) else {}


def _content(saved: Any) -> str | list[Any]:
    """Text or blocks. Anything else, such as a tool's result saved as JSON, is sent to a model as its text."""
    if saved is None or isinstance(saved, str):
        return saved or ""
    if isinstance(saved, list) and all(isinstance(b, str) or _is_block(b) for b in saved):
        return [_block(block) for block in saved] or ""
    return to_json(saved)


def _is_block(saved: Any) -> bool:
    return isinstance(saved, dict) and isinstance(saved.get("type"), str)


def _block(saved: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(saved, str):
        return {"type": "text", "text": saved}
    if saved["type"] in _TEXT_BLOCKS and isinstance(saved.get("text"), str):
        return {"type": "text", "text": saved["text"]}
    if saved["type"] == "text":  # a row of a tool's data that only looks like a block
        return {"type": "text", "text": to_json(saved)}
    return saved


def _result(content: Any, call_id: Any, name: str | None = None, failed: bool = False) -> ToolMessage:
    status = "error" if failed else "success"
    return ToolMessage(_content(content), tool_call_id=str(call_id or ""), name=name, status=status)


def _user(content: str | list[Any], name: str | None) -> list[BaseMessage]:
    """Anthropic's results are blocks of a user message."""
    if isinstance(content, str):
        return [HumanMessage(content, name=name)]
    results = [
        _result(block.get("content"), block.get("tool_use_id"), failed=bool(block.get("is_error")))
        for block in content
        if block["type"] == "tool_result"
    ]
    rest = [block for block in content if block["type"] != "tool_result"]
    return [*results, *([HumanMessage(rest, name=name)] if rest else [])]


def _calls(fields: dict[str, Any], content: str | list[Any]) -> list[Any]:
    """A saved reply may hold its calls in several forms at once, so only the first form found counts."""
    for source in (fields, _extras(fields)):
        made = []
        for key in ("tool_calls", "invalid_tool_calls"):
            if not isinstance(listed := source.get(key) or [], list):
                raise Malformed(f'its "{key}" is {describe(listed)}. Give a list.')
            made += listed
        if made or source.get("function_call"):
            return made or [source["function_call"]]
    return [] if isinstance(content, str) else [block for block in content if block["type"] in CALL_BLOCKS]


def _reply(content: str | list[Any], made: list[Any], spare_id: str = "call_saved") -> AIMessage:
    valid, invalid = [], []
    for position, saved in enumerate(made):
        spec = saved.get("function", saved) if isinstance(saved, dict) else None
        if not isinstance(spec, dict) or not {"name", "args"} & spec.keys():
            raise Malformed(f'its tool call is {describe(saved)}. Give one with a "name" and arguments.')
        call = {
            "name": _text(spec, "name"),
            "id": _text(saved, "call_id") or _text(saved, "id") or f"{spare_id}_{position}",
        }
        arguments = spec.get("arguments") or spec.get("args") or spec.get("input") or {}
        parsed = parse(arguments) if isinstance(arguments, str) else arguments
        if isinstance(parsed, dict):
            valid.append({**call, "args": parsed})
        else:  # models do write broken arguments, and the conversation went on
            invalid.append({**call, "args": arguments if isinstance(arguments, str) else to_json(arguments)})
    if not isinstance(content, str):
        content = [block for block in content if block["type"] not in CALL_BLOCKS] or ""
    return AIMessage(content, tool_calls=valid, invalid_tool_calls=invalid)
