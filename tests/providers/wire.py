"""A reply in each API's format: whole, and as a stream of events."""

import json
from typing import Any, NamedTuple


class Reply(NamedTuple):
    model: str
    number: int
    text: str
    calls: list
    signature: str | None
    seen: Any


def messages(reply):
    content = [{"type": "thinking", "thinking": "Hm.", "signature": reply.signature}] if reply.signature else []
    content += [{"type": "text", "text": reply.text}] if reply.text else []
    content += [{"type": "tool_use", "id": id, "name": "look", "input": args} for id, args in reply.calls]
    total, cached = reply.seen.tokens, reply.seen.cached
    written = total - cached if reply.seen.marked else 0
    usage = {"input_tokens": total - cached - written, "output_tokens": 5}
    usage |= {"cache_read_input_tokens": cached, "cache_creation_input_tokens": written}
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
    head = {"id": f"msg_{reply.number}", "type": "message", "role": "assistant", "model": reply.model, "usage": usage}
    events = [{"type": "message_start", "message": {**head, "content": []}}]
    for index, block in enumerate(content):
        if block["type"] == "tool_use":
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            empty = {key: "" for key in block if key != "type"}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in empty]
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return {**head, **stop, "content": content}, events


def completions(reply):
    calls = [
        {"index": n, "id": id, "type": "function", "function": {"name": "look", "arguments": json.dumps(args)}}
        for n, (id, args) in enumerate(reply.calls)
    ]
    message = {"role": "assistant", "content": reply.text, **({"tool_calls": calls} if calls else {})}
    usage = {"prompt_tokens": reply.seen.tokens, "completion_tokens": 5, "total_tokens": reply.seen.tokens + 5}
    head = {"id": f"chatcmpl-{reply.number}", "model": reply.model, "created": 0}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    events = [
        {**head, "choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]},
        {**head, "choices": [{**end, "delta": message}]},
        {**head, "choices": [], "usage": usage},
    ]
    return {**head, "choices": [{**end, "message": message}], "usage": usage}, events


def _opening(model, number):
    head = {"id": f"resp_{number}", "object": "response", "model": model, "created_at": 0, "output": []}
    return head, {"type": "response.created", "response": {**head, "status": "in_progress"}}


def responses(reply):
    head, created = _opening(reply.model, reply.number)
    output, events = [], [created]
    for at, (id, args) in enumerate(reply.calls):
        call = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": "look", "arguments": json.dumps(args)}
        output.append(call)
        events.append({"type": "response.output_item.added", "output_index": at, "item": call})
    if reply.text:
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        output.append({"type": "message", "id": f"msg_{reply.number}", "role": "assistant", "content": [text]})
        place = {"output_index": 0, "content_index": 0, "item_id": output[0]["id"]}
        events.append({"type": "response.output_text.delta", **place, "delta": reply.text})
    usage = {"input_tokens": reply.seen.tokens, "output_tokens": 5, "total_tokens": reply.seen.tokens + 5}
    whole = {**head, "status": "completed", "output": output, "usage": usage}
    return whole, [*events, {"type": "response.completed", "response": whole}]


def failed_response(model, error):
    """The Responses API opens the stream before it finds the input too long."""
    return [_opening(model, 0)[1], {"type": "error", "error": error}]
