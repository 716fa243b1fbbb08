"""What deserves room when not everything can stay: the query's words, and words that report trouble."""

import re

from langgraph_ctx.support.text import two_ends

TROUBLE = (
    "error", "fail", "fatal", "panic", "exception", "denied", "refused", "timeout", "timed out", "crash", "killed",
    "backoff", "unhealthy", "unavailable", "unreachable", "notready", "evicted", "pending", "corrupt", "warn",
)  # fmt: skip

_MOST_TERMS = 24
_LONGEST_QUERY = 8_000
_TERM = re.compile(r"[^\W\u3040-\u9fff]{3,60}+(?:[-.]\w{1,60}+){0,5}|[\u3040-\u9fff]{2}")
_COMMON = frozenset(
    re.findall(
        r"\w+",
        """the and for are but not you all any can had has was one our out its how why what when where which who with
        this that these those there then than them they from have been were will would should could does did into
        about also just only some something such your please tell show find look read give get use using make need
        want like more most other each very after before true false null none command""",
    )
)


def query_terms(query: str) -> list[str]:
    """The words worth searching for, in lower case. Identifiers come first, and so does the end of a long query."""
    words = _TERM.findall(two_ends(query, _LONGEST_QUERY, gap=" "))[::-1]
    words += [part for word in words if "." in word for part in word.split(".") if len(part) > 3]
    words.sort(key=lambda word: word.isalpha() and word[1:] == word[1:].lower())
    return [word for word in dict.fromkeys(map(str.lower, words)) if word not in _COMMON][:_MOST_TERMS]


def is_trouble(text: str) -> bool:
    lowered = text.lower()
    return any(word in lowered for word in TROUBLE)
