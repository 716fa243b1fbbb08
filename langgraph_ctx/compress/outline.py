"""What a digest is written from: a bounded account of every message that has left the window.

It is folded forward one message at a time, so a boundary costs the same at step 10,000 as at step 100.
"""

import re
import string
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from langgraph_ctx.compress.views import SHORTENED
from langgraph_ctx.compress.working_set import WorkingSet
from langgraph_ctx.search.words import is_substantive, keywords
from langgraph_ctx.support.text import printable, two_ends
from langgraph_ctx.window.ledger import Entry
from langgraph_ctx.window.messages import body_of, calls, role, text_of, to_json
from langgraph_ctx.window.schemas import OUR_TOOLS

MAX_ACTIONS = 400
MAX_SAYINGS = 200
MAX_RULES = 200
MAX_SAYING = 12_000  # characters; the archive has the rest

_SENTENCES = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
_ORDER = re.compile(
    r"(?:^|[,;:–—-]\s|\b(?:and|but|so|also|please)\s)\W{0,4}"
    r"(?:always|never|do not|don['’]?t|only|avoid|make sure|ensure|be sure|remember|keep|stop|call me|stick to|no more"
    r"|use|answer|reply|respond)\b(?! (?:up|going|it up|worry|knew|been|had|thought|felt|good|great|nice)\b)",
    re.IGNORECASE,
)
_STANDING = re.compile(
    r"\b(?:from now on|going forward|under no circumstances|at all times|whatever (?:you do|happens)|no matter what"
    r"|must(?! (?:be|have|feel) (?:so|been|really|great|tough|hard))|mustn['’]t"
    r"|(?:should|may|shall) (?:never|not|always|only)"
    r"|shouldn['’]t|not allowed|forbidden|off[- ]limits|(?:i|we) (?:prefer|require|insist|can['’]?t have|only want)"
    r"|(?:i|we) (?:do not|don['’]?t|never) want|allergic|(?:no|not) more than|at most|(?:my|our) budget|deadline"
    r"|(?:rule|constraint|requirement|important|note|policy)s?:"
    r"|nunca|siempre|jamais|toujours|niemals|никогда|всегда)|不要|必须|禁止|永远|务必|絶対|必ず",
    re.IGNORECASE,
)
_ANNOUNCING = re.compile(
    r"\b(?:let['’]s|let me|I will|I['’]ll|I need to|I am going to|I should|I want to)\b", re.IGNORECASE
)
_EXIT = re.compile(r"(?:return|exit)[ _]?(?:code|status)\W{1,4}?(-?\d+)", re.IGNORECASE)
# A failure's word opens the text, and is no count of zero, no empty field and no part of a title.
_FAILURE = re.compile(r"\W{0,3}(?:error|exception|traceback|fatal|failed)\b", re.IGNORECASE)
_NONE_OF_THEM = re.compile(
    r"""["']?(?: \w+)?\s*[:=]\s*(?:(?:null|nil|none|false|0)\s*(?:[,;|)}\n]|$|\w+[:=])|""|''|\[]|\{})""", re.IGNORECASE
)
_AS_A_TOPIC = re.compile(
    r"[ -](?:handl(?:ing|ers?)|codes|messages|rates?|budgets?|reporting|tracking|boundar(?:y|ies)|types|classes"
    r"|hierarchy|safety|reference|guide|recovery|correction|analysis|logs|pages)\b"
    r"(?! (?:the|a|an|this|your)\b)[^:\n]*(?:\n|$|: *[\d.]+ ?%)",
    re.IGNORECASE,
)
_TROUBLE = re.compile(r"error|exception|fail|denied|not found|no such", re.IGNORECASE)
_MARKUP = re.compile(r"\s*(?:<[\w-]+>[\w-]{0,8}</[\w-]+>|</?[\w-]+>|\W*)\s*$")


@dataclass
class Saying:
    entry: Entry
    text: str

    @cached_property
    def subject(self) -> frozenset[str]:
        """Its words without their numbers; none for "yes, do it"."""
        return frozenset(word.strip(string.digits) for word in keywords(self.text) * is_substantive(self.text))


@dataclass
class Action:
    """One tool call with its outcome, or one reply in words."""

    entry: Entry  # the result, once there is one: that is what a handle should open
    tool: str
    summary: str
    outcome: str = ""
    failed: bool = False
    remark: str = ""  # what the agent concluded just before


@dataclass
class Outline:
    our_tools: Collection[str] = OUR_TOOLS
    sayings: list[Saying] = field(default_factory=list)
    rules: dict[str, Entry] = field(default_factory=dict)
    actions: dict[int, Action] = field(default_factory=dict)  # by a number that rises with time
    earlier: Counter[str] = field(default_factory=Counter)  # tools of the actions that no longer fit above
    working_set: WorkingSet = field(default_factory=WorkingSet)
    _waiting: dict[str, list[int]] = field(default_factory=dict)
    _uses: Counter[str] = field(default_factory=Counter)
    _number: int = 0

    def fold(self, entry: Entry, message: BaseMessage, mine: bool = True) -> None:
        """`mine` is false for messages too old to add to the working set, which is the costly part."""
        if isinstance(message, ToolMessage):
            self._result(entry, message, mine)
        elif role(message) == "assistant":
            self._reply(entry, message, mine)
        elif role(message) == "user":
            self._saying(entry, printable(text_of(message)).strip(), mine)

    def _saying(self, entry: Entry, text: str, mine: bool) -> None:
        text = two_ends(text, MAX_SAYING, gap="\n…\n")
        self.sayings = [s for s in self.sayings[-MAX_SAYINGS:] if s.text != text] + [Saying(entry, text)] * bool(text)
        for rule in standing_rules(text):
            self.rules[rule] = entry
        if len(self.rules) > MAX_RULES:  # the first rules and the latest matter most
            del self.rules[list(self.rules)[MAX_RULES // 2]]
        if mine:
            self.working_set.said(self._add(Action(entry, "", "", "user")), text)

    def _reply(self, entry: Entry, message: BaseMessage, mine: bool) -> None:
        text, self._waiting = printable(text_of(message)), {}
        numbers = [] if calls(message) else [self._add(Action(entry, "", one_line(text, 140)))]
        for call in calls(message):
            numbers.append(self._add(Action(entry, call["name"], _call_summary(call["args"]), "no result")))
            self._waiting.setdefault(call["id"], []).append(numbers[-1])
            if mine and call["name"] not in self.our_tools:
                self.working_set.used(numbers[-1], call["args"])
        if calls(message):
            self.actions[numbers[-1]].remark = _remark(text)
        if mine:
            self.working_set.mentioned(numbers[0], text)

    def _result(self, entry: Entry, message: ToolMessage, mine: bool) -> None:
        waiting = self._waiting.get(message.tool_call_id)
        number = waiting.pop(0) if waiting else self._add(Action(entry, message.name or "tool", ""))
        if action := self.actions.get(number):
            text = printable(body_of(message))
            text = text.partition("\n")[2] if text.startswith(SHORTENED) else text
            action.entry = entry
            action.failed, action.outcome = outcome(text, message.status == "error")
            if action.tool in self.our_tools:  # recalled text is never taken for something new
                action.outcome = "failed" if action.failed else "ok"
            elif mine:
                self.working_set.saw(number, text, action.failed, self._uses[action.tool])
            self._uses[action.tool] += 1

    def _add(self, action: Action) -> int:
        self._number += 1
        self.actions[self._number] = action
        if len(self.actions) > MAX_ACTIONS and (oldest := self.actions.pop(next(iter(self.actions)))).tool:
            self.earlier[oldest.tool] += 1
        return self._number


def standing_rules(text: str) -> list[str]:
    """Sentences that tell the agent what to do or avoid from here on, by their wording."""
    sentences = (sentence.strip() for sentence in _SENTENCES.split(text))
    return [
        s for s in sentences if 5 < len(s) < 500 and not s.endswith("?") and (_ORDER.search(s) or _STANDING.search(s))
    ]


def outcome(text: str, errored: bool = False) -> tuple[bool, str]:
    """Whether a result reports a failure, and a few words that say how the call went."""
    code = _EXIT.search(text[:200]) or _EXIT.search(text[-100:])
    failed = errored or (code[1] != "0" if code else reports_failure(text))
    sample = text if len(text) < 8_000 else two_ends(text, 6_000, head=2_000)
    lines = [line for line in sample.splitlines() if not _MARKUP.fullmatch(line[:60])]
    if failed:
        why = next((line for line in reversed(lines) if _TROUBLE.search(line)), lines[-1] if lines else "")
        return True, f"FAILED {one_line(why, 90)}".strip()
    if len(lines) <= 2 and 0 < sum(map(len, lines)) <= 80:
        return False, one_line(" ".join(lines), 80)
    return False, "ok"


def reports_failure(text: str) -> bool:
    word = _FAILURE.match(text)
    if word is None or text.startswith("# "):  # a document's heading
        return False
    return not (_NONE_OF_THEM.match(text, word.end()) or _AS_A_TOPIC.match(text, word.end()))


def _remark(text: str) -> str:
    """The first sentence that states something, rather than announces the call that follows."""
    sentences = (sentence.strip() for sentence in _SENTENCES.split(text[:1_500].partition("```")[0]))
    stated = (s for s in sentences if len(s) > 20 and not _ANNOUNCING.search(s) and not s.endswith((":", "?")))
    return one_line(next(stated, ""), 200)


def one_line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[:limit].rsplit(" ", 1)[0] + "…"


def _call_summary(arguments: dict[str, Any]) -> str:
    texts = {name: value if isinstance(value, str) else to_json(value) for name, value in arguments.items()}
    if len(texts) == 1:
        first, _, more = next(iter(texts.values())).strip().partition("\n")
        return printable(one_line(first + " …" * bool(more), 90))
    # A short word or an id speaks for itself; a number or a flag needs its name.
    shown = (
        one_line(text, 50) if isinstance(arguments[name], str) else f"{name}={one_line(text, 30)}"
        for name, text in texts.items()
    )
    return printable(one_line(", ".join(shown), 120))
