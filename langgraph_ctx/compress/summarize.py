"""The summarizing strategy."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import HumanMessage

from langgraph_ctx.compress.shrink import shrink
from langgraph_ctx.compress.side_call import ask, input_room
from langgraph_ctx.compress.strategy import Job
from langgraph_ctx.compress.text import excerpt
from langgraph_ctx.errors import log
from langgraph_ctx.prompting.library import library_prompt
from langgraph_ctx.providers.usage import model_name
from langgraph_ctx.window.messages import readable, role
from langgraph_ctx.window.schemas import Schemas
from langgraph_ctx.window.tags import defuse, quoted, tagged
from langgraph_ctx.window.tokens import TokenCounter, clip

MAX_CHUNKS = 12


@dataclass(frozen=True)
class Summarize:
    """A model writes a running summary. For history it is added to the digest, which stands if the model fails."""

    model: Any
    focus: str = ""
    timeout: float = 60.0
    """Seconds for all the calls of one summary."""

    def compress(self, job: Job) -> str:
        deadline = time.monotonic() + self.timeout
        focus = defuse(clip(" ".join(f"{self.focus} {job.focus}".split()), min(200, job.max_tokens // 20), job.count))
        instruction = library_prompt("summary", focus=focus or "the user's task", limit=job.limit * 2 // 3)
        room = input_room(self.model, job.max_tokens) - job.count(instruction) - 40
        if job.cached and same_model(self.model, job.model) and _size(job) <= room:
            # The same tools and messages as the last call, so nearly all of it is read from the provider's cache.
            model = self.model.bind_tools(job.cached.tools) if job.cached.tools else self.model
            try:
                return ask(model, [*job.cached.messages, HumanMessage(instruction)], self.timeout)
            except ValueError:
                log.warning("The summarizer gave no summary, so it is asked again without the tools.", exc_info=True)
        summary, carried = job.previous, min(job.limit, room // 3)
        for chunk in _chunks(job, room - carried):
            earlier = tagged("summary", excerpt(defuse(summary), carried, job.count)) + "\n" if summary else ""
            request = HumanMessage(f"{earlier}{tagged('conversation', chunk)}\n{instruction}")
            summary = ask(self.model, [request], deadline - time.monotonic())
        return summary


def same_model(one: Any, other: Any) -> bool:
    name = model_name(one)
    return one is other or (type(one) is type(other) and name is not None and name == model_name(other))


def _size(job: Job) -> int:
    messages, tools = job.cached or ((), ())
    counter = TokenCounter(tokenizer=job.count)
    return sum(map(counter.message, messages)) + sum(t.tokens for t in Schemas(counter).of(tools))


def _chunks(job: Job, size: int) -> Iterator[str]:
    """The messages in pieces that the model can take. A flood of them is shrunk first, to bound the calls."""
    if size < 50:
        raise ValueError(f"a budget of {job.max_tokens} tokens leaves no room to summarize in")
    each = max(MAX_CHUNKS * size // (2 * max(len(job.messages), 1)), 20)
    lines: list[str] = []
    left = size
    recent = slice(-MAX_CHUNKS * size // 30, None)
    for handle, message in zip(job.handles[recent], job.messages[recent], strict=True):
        text = shrink(readable(message), min(each, size * 3 // 4), job.count, job.focus).text
        line = clip(quoted(f"{handle} {role(message)}", text), size - 1, job.count)
        if (tokens := job.count(line) + 1) > left:
            yield "\n".join(lines)
            lines, left = [], size
        lines.append(line)
        left -= tokens
    if lines:
        yield "\n".join(lines)
