"""Small operations on any text."""

import hashlib


def checksum(text: str, size: int = 8) -> str:
    """A hash of `size` bytes, in hexadecimal."""
    # A checkpointer turns a lone surrogate into "?", and that must not look like an edit.
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[: 2 * size]


def printable(text: str) -> str:
    """The text without lone surrogates, which serializers and SQLite refuse."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def two_ends(text: str, most: int, gap: str = "\n", head: int | None = None) -> str:
    """A text of over `most` characters as its two ends, where long texts state their point.

    `head` characters come from its start, by default half, and the rest from its end.
    """
    if len(text) <= most:
        return text
    if head is None:
        head = most // 2
    return f"{text[:head]}{gap}{text[head - most :]}"


def one_line(text: str, most: int) -> str:
    """The opening of the text on one line, cut after a word if it has over `most` characters."""
    line = " ".join(text.lstrip()[: 4 * most].split())
    return line if len(line) <= most else line[:most].rsplit(" ", 1)[0] + "…"
