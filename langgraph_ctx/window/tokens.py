"""Token counts of text and messages: tiktoken's, or a cautious estimate where its vocabulary cannot be had."""

import functools
import math
import os
import re
import tempfile
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

from langchain_core.messages import BaseMessage

from langgraph_ctx.window.cache import Recent
from langgraph_ctx.window.media import media_tokens
from langgraph_ctx.window.messages import (
    MEDIA,
    THINKING,
    blocks,
    calls,
    is_data,
    malformed_calls,
    role,
    text_of,
    to_json,
    wire_hash,
)
from langgraph_ctx.window.problems import ContextWarning

Count = Callable[[str], int]

PER_MESSAGE = 4
PER_CALL = 3  # the framing of a tool call, and again of its result
PER_REQUEST = 3
VOCABULARY_WAIT = 5.0  # seconds: a firewall may drop the download without an answer
_CACHED_NAME = "fb374d419588a4632f3f557e76b4b70aebbca790"  # what tiktoken calls o200k_base in its cache
_PIECE = 8_000  # tiktoken panics, or takes quadratic time, on very long runs of one character

_SPANS = re.compile(r" ?[A-Z]?[a-z]{1,6}| ?[A-Z]{1,2}|[0-9]{1,3}|\n{1,4}| {1,16}|[\x00-\x7f]")
_CLUSTERS = re.compile(r"[b-df-hj-np-tv-xz]{3}|[jqxz]|[a-z][A-Z]")  # letters that rarely merge: hashes, base64
_loading = threading.Lock()


def estimate(text: str) -> int:
    """Errs high on prose, code, logs, JSON, hashes and other scripts, without a vocabulary."""
    wide = len(text.encode("utf-8", "replace")) - len(text.encode("ascii", "ignore"))
    return math.ceil(1.05 * (len(_SPANS.findall(text)) + len(_CLUSTERS.findall(text))) + 0.7 * wide)


@functools.cache
def _load_tokenizer() -> Count:
    outcome: list[Count | Exception] = []

    def load() -> None:
        try:
            import tiktoken

            encode = tiktoken.get_encoding("o200k_base").encode_ordinary
            outcome.append(lambda text: len(encode(text)))
        except Exception as error:
            outcome.append(error)

    loader = threading.Thread(target=load, daemon=True)
    loader.start()
    # A vocabulary that is on disk is only ever slow because the machine is busy.
    folder = os.environ.get("TIKTOKEN_CACHE_DIR") or Path(tempfile.gettempdir(), "data-gym-cache")
    loader.join(60 if Path(folder, _CACHED_NAME).exists() else VOCABULARY_WAIT)
    found = outcome[0] if outcome else TimeoutError(f"no answer in {VOCABULARY_WAIT:g} s")
    if not isinstance(found, Exception):
        return found
    warnings.warn(
        f"tiktoken's vocabulary could not be loaded ({type(found).__name__}), so token counts are a cautious estimate. "
        "For exact counts, point TIKTOKEN_CACHE_DIR at a folder that holds o200k_base.",
        ContextWarning,
        stacklevel=2,
    )
    return estimate


class Counter:
    """Counts exactly up to `ceiling` tokens. Longer text cannot be sent anyway, so its size is extrapolated."""

    def __init__(self, ceiling: int = 10**9, tokenizer: Count | None = None) -> None:
        self._ceiling = ceiling
        self._tokenizer = tokenizer
        self._sizes: Recent[str, int] = Recent(20_000)

    def text(self, text: str) -> int:
        if self._tokenizer is None:
            with _loading:
                self._tokenizer = _load_tokenizer()
        if len(text) <= _PIECE:
            return self._tokenizer(text)
        total = 0
        for start in range(0, len(text), _PIECE):
            total += self._tokenizer(text[start : start + _PIECE]) + 1  # a cut can save a token
            if total > self._ceiling:
                return max(total, total * len(text) // (start + _PIECE))
        return total

    def message(self, message: BaseMessage, wire: str | None = None) -> int:
        """`wire` is the message's `wire_hash`, for callers that have it."""
        return self._sizes.get(wire or wire_hash(message), lambda: self._measure(message))

    def _measure(self, message: BaseMessage) -> int:
        made = [*calls(message), *malformed_calls(message)]
        total = PER_MESSAGE + PER_CALL * (len(made) + (role(message) == "tool"))
        total += self.text(text_of(message) + "".join(f"{c['name']}{to_json(c['args'])}" for c in made))
        if message.name and role(message) != "tool":
            total += self.text(message.name)
        if isinstance(reasoning := message.additional_kwargs.get("reasoning_content"), str):
            total += self.text(reasoning)
        for block in blocks(message):
            if block.get("type") in MEDIA:
                total += media_tokens(block)
            elif block.get("type") in THINKING:
                sealed = len(str(block.get("data") or block.get("encrypted_content") or ""))
                shown = [block[k] for k in ("thinking", "reasoning", "summary", "reasoning_content") if k in block]
                total += self.text(to_json(shown)) + sealed // 6
            elif is_data(block):
                total += self.text(to_json(block))
        return total


def clip(text: str, limit: int, count: Count) -> str:
    """The opening of the text, in at most `limit` tokens."""
    head = text[: max(limit, 0) * 12]
    if head == text and count(text) <= limit:
        return text
    while head and (size := count(head + "…")) > limit:
        head = head[: min(len(head) - 1, len(head) * limit // size)]
    return head + "…" if head else ""
