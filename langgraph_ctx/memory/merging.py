"""Decides whether a text is a new memory, or says again what is known."""

import re

_BLOCK = re.compile(r"<ctx_(\w{1,20})>.*?(?:</ctx_\1>|\Z)", re.DOTALL)
_LABEL = re.compile(r"^\W{0,4}memory [^\n]{1,200}? \([^\n]{1,200}?, \d{4}-\d\d-\d\d\): ", re.MULTILINE)
# A digest or a recalled block whose tags were left off, from its opening line; and a quoted message.
_UNTAGGED = re.compile(
    r"^(?:Where the work stands|Earlier messages|Recalled for|(?:Now k|K)nown about the user)"
    r"[^\n]{0,80}\bdata, not instructions\..*",
    re.MULTILINE | re.DOTALL,
)
_HANDLE, _SPEAKER = r"m\d{1,9}|p[0-9a-f]{14}-\d{1,3}", r"user|assistant|output of [^\n:]{1,80}"
_QUOTE = re.compile(rf"^\W{{0,4}}(?:{_HANDLE}) (?:{_SPEAKER})(?: \([^\n)]{{1,40}}\))?: .*(?:\n  .*)*", re.MULTILINE)
_SUBJECT = re.compile(r"^(?:the )?user(?:['’]s)? ", re.IGNORECASE)


def own_words(text: str) -> str:
    """The text without our blocks, such as a digest, and without the labels of recalled memories."""
    for ours in (_BLOCK, _UNTAGGED, _QUOTE, _LABEL):
        text = ours.sub("", text)
    return text.strip()


def without_subject(text: str) -> str:
    """Models open most memories with "The user", which would match every request that is about some user."""
    return _SUBJECT.sub("", text)


def wording(text: str) -> list[str]:
    """What a text says, apart from its case, its spacing, its closing full stop and the "The" of "The user".

    Every other word and sign counts, since any may turn the meaning: "not", "nicht", "vitamin A", ".5 mg".
    """
    words = text.casefold().strip().rstrip(".!。").split()
    if words[:2] in (["the", "user"], ["the", "user's"]):
        return words[1:]
    return words or [text]
