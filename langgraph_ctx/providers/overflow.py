"""Recognizes a server's refusal of a request as too long, and reads the numbers in it."""

import re
from dataclasses import dataclass
from typing import Any

from langchain_core.exceptions import ContextOverflowError

from langgraph_ctx.providers.dialects import members

# Clients raise ContextOverflowError for only some of these, and for none from llama.cpp or vLLM.
_WORDING = re.compile(
    r"exceed_context_size_error|exceeds the available context size|context_length_exceeded|maximum context length"
    r"|exceeds? (?:the )?context (?:window|limit)|(?:prompt|input) is too long|exceed the configured limit"
    r"|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
_NUMBERS = {
    "tokens": (
        r"n_prompt_tokens\W+(\d+)",  # llama.cpp
        r"request \((\d+) tokens\)",
        r"too long: (\d+) tokens",  # Anthropic
        r"context limit: (\d+) \+",
        r"resulted in (\d+) tokens",  # OpenAI and vLLM
        r"\((\d+) in (?:the|your) (?:messages|prompt)",
        r"has (\d+) input tokens",
        r"input token count \((\d+)\)",  # Gemini
    ),
    "limit": (
        r"n_ctx\W+(\d+)",
        r"context size \((\d+) tokens\)",
        r"> (\d+)",
        r"(?:context length is|configured limit of) (\d+)",
        r"tokens allowed \(?(\d+)",
    ),
    "reply": (r"context limit: \d+ \+ (\d+)", r"(\d+) (?:in|for) the completion"),
}


@dataclass(frozen=True)
class Overflow:
    """In the server's tokens. What it did not say is 0."""

    tokens: int = 0  # of the request
    limit: int = 0
    reply: int = 0  # what it sets aside from the limit

    def __str__(self) -> str:
        counted = f" at {self.tokens:,} tokens" if self.tokens else ""
        window = f" for its window of {self.limit:,}" if self.limit else ""
        return f"the server refused the request{counted} as too long{window}"

    def room(self, model: Any) -> int:
        """What the window leaves for a request once the reply has its share."""
        wanted = getattr(members(model)[0][0], "max_tokens", None) or self.limit // 10
        return self.limit - (self.reply or min(wanted, self.limit // 4))


def overflow_of(error: BaseException) -> Overflow | None:
    text = f"{str(error)[:4_000]} {str(getattr(error, 'body', ''))[:4_000]}"
    refused = getattr(error, "status_code", None) in (None, 400, 413, 422)  # not a rate limit that speaks of tokens
    if not isinstance(error, ContextOverflowError) and not (refused and _WORDING.search(text)):
        return None
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)

    def number(patterns: tuple[str, ...]) -> int:
        return next((int(found[1]) for pattern in patterns if (found := re.search(pattern, text))), 0)

    return Overflow(**{name: number(patterns) for name, patterns in _NUMBERS.items()})
