"""Reads one step into sources: what was said, and each call with its result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from langgraph_ctx.compress.digest.effects import COMMAND_KEYS, Effect, ToolMarks, command_of, effect_of, split_heredocs
from langgraph_ctx.compress.digest.outcomes import (
    Outcome,
    answered_by_reviewer,
    last_line,
    outcome_of,
    replaced_by_reviewer,
    stated_outcome,
)
from langgraph_ctx.compress.digest.pieces import cut_output, cut_speech
from langgraph_ctx.compress.digest.records import is_simple, record_units, value_text
from langgraph_ctx.compress.digest.units import AGENT, NOTICE, USER, Kind, Source, Unit
from langgraph_ctx.compress.digest.versions import is_todo_list, versions_of
from langgraph_ctx.compress.digest.wording import standing_rules
from langgraph_ctx.compress.json_data import parse
from langgraph_ctx.compress.shrink import shrink
from langgraph_ctx.messages.content import body_of, is_error, is_kept, is_users_own, kind_of, media_of, text_of
from langgraph_ctx.messages.entries import Item
from langgraph_ctx.messages.steps import Step, all_calls
from langgraph_ctx.messages.tags import is_from_us, untagged
from langgraph_ctx.messages.tokens import CHARACTERS_A_TOKEN, Count
from langgraph_ctx.search.questions import ends_with_question_mark
from langgraph_ctx.search.words import names, words
from langgraph_ctx.support.nested import plain
from langgraph_ctx.support.text import one_line, printable, two_ends

# In characters
LONG_MESSAGE = 2_000  # of the user's: only its ends and its rules are taken for their own words
LONGEST_CALL, LONGEST_READ = 260, 140  # on a call's own line
LONGEST_ANSWER = 1_500  # of a person, through a tool
LONGEST_ABOUT = 48
SHORT_FINDING = 400
READ_WHOLE = 100_000  # a message of up to this is, whatever the budget

GAP = " … "

_ASKING = frozenset({"ask", "clarify", "clarification", "human", "confirm", "confirmation", "approval", "elicit"})
_INCIDENTAL = ("description", "timeout")  # beside a command
_HEADING_KINDS = {Effect.READ: Kind.READ, Effect.RUN: Kind.RUN, Effect.CHANGE: Kind.CHANGE}


@dataclass(frozen=True)
class Reader:
    marks: ToolMarks
    count: Count
    max_tokens: int

    def read(self, step: Step) -> list[Source]:
        lead = step.lead
        if step.role == "tool":
            return [self._call(lead, lead.message.name or "tool", {}, lead)]
        made = all_calls(lead.message)
        sources = [self._speech(lead, step.role, beside_calls=bool(made))]
        for position, call in enumerate(made):
            if call["name"] not in self.marks.ours:  # they only repeat what is shown or stored elsewhere
                sources.append(self._call(lead, call["name"], plain(call["args"]), step.results.get(position)))
        return [source for source in sources if source.everything]

    def _readable(self, message: BaseMessage) -> str:
        """The text, or as much of a huge one as a window could have shown."""
        text = body_of(message)
        if len(text) <= max(READ_WHOLE, CHARACTERS_A_TOKEN * self.max_tokens):
            return text
        return shrink(text, self.max_tokens // 2, self.count).text

    def _speech(self, item: Item, role: str, beside_calls: bool) -> Source:
        message = item.message
        text = printable(self._readable(message) if role == "user" else text_of(message)).strip() + _attachments(
            message
        )
        if is_from_us(message):  # another agent's digest
            source, kind, text = Source(item.entry, NOTICE), Kind.BINDING, untagged(text)
        elif role == "assistant":
            source, kind = Source(item.entry, AGENT, ends_turn=not beside_calls), Kind.REPLY
            if beside_calls:
                kind = Kind.THOUGHT
        elif is_users_own(message):
            source, kind = Source(item.entry, USER), Kind.SAID
        else:
            source, kind = Source(item.entry, NOTICE), Kind.PASTED
        if is_kept(message):
            kind = Kind.BINDING
        if kind is Kind.SAID and len(text) <= LONG_MESSAGE:
            source.units = [Unit(kind, text, source)] if text else []
            return source
        pieces = list(cut_speech(text))
        for at, piece in enumerate(pieces):
            own = kind
            if kind is Kind.SAID and 0 < at < len(pieces) - 1 and not standing_rules(piece.text):
                own = Kind.PASTED
            if piece.kind is not Kind.PROSE and own in (Kind.THOUGHT, Kind.PASTED):
                own = piece.kind
            source.units.append(Unit(own, piece.text, source, place=at))
        return source

    def _call(self, lead: Item, tool: str, arguments: Mapping[str, Any], result: Item | None) -> Source:
        text, remark = printable(self._readable(result.message)) if result else "", ""
        if replaced := replaced_by_reviewer(text):
            tool, arguments, text = replaced
            remark = ", as a reviewer changed it"
        effect = effect_of(tool, arguments, self.marks)
        source = Source((result or lead).entry, tool=printable(one_line(tool, LONGEST_ABOUT)))
        shown, long = _arguments(arguments, effect)
        outcome = _outcome(result, text, effect, runs=effect is Effect.RUN or bool(command_of(arguments)))
        document = plain(parse(outcome.output))
        if isinstance(document, dict) and not outcome.failed:
            outcome = stated_outcome(document, outcome, shown, effect is Effect.READ)

        binding = bool(remark) or (result is not None and self._binds(tool, arguments, effect, result.message, text))
        summary = outcome.text
        if not summary and effect is not Effect.READ and document is None:
            summary = f"… {last_line(outcome.output)}"
        heading = f"{source.tool}({shown}){remark}" + (f" → {summary}" if summary else "")
        kind = Kind.FAILURE if outcome.failed else _HEADING_KINDS[effect]
        if binding:
            kind = Kind.BINDING
        elif kind is Kind.READ and outcome.text and not outcome.output:
            kind = Kind.RUN
        source.heading = Unit(kind, heading + (_attachments(result.message) if result else ""), source)
        source.about = one_line(shown, LONGEST_ABOUT)
        source.targets = tuple(names(shown))
        source.error, source.changes = outcome.error, effect is Effect.CHANGE and not outcome.failed

        source.versions = versions_of(tool, arguments, effect, document, outcome.failed)
        if is_todo_list(arguments) and not outcome.failed:
            source.heading.text, source.heading.kind = f"{source.tool}({shown}){remark}", Kind.BINDING
            source.written, source.changes = list(_written(long, source, Kind.BINDING)), False
            return source
        thinks = effect is Effect.READ and not text.strip()
        source.written = list(_written(long, source, Kind.THOUGHT if thinks else Kind.WRITTEN))
        if outcome.output:
            source.units = _result_units(outcome.output, document, source, effect, binding and not remark)
        return source

    def _binds(self, tool: str, arguments: Mapping[str, Any], effect: Effect, result: BaseMessage, text: str) -> bool:
        """Whether the app marked the result, or it holds a person's answer."""
        if tool in self.marks.kept or is_kept(result) or answered_by_reviewer(result):
            return True
        if len(text) > LONGEST_ANSWER or effect is Effect.CHANGE:
            return False
        asks = any(isinstance(value, str) and ends_with_question_mark(value) for value in arguments.values())
        return not _ASKING.isdisjoint(words(tool)) or (asks and effect is Effect.RUN)


def _attachments(message: BaseMessage) -> str:
    kinds = [kind_of(block) for block in media_of(message)]
    return f" [not shown: {', '.join(kinds)}]" if kinds else ""


def _outcome(result: Item | None, text: str, effect: Effect, runs: bool) -> Outcome:
    if result is None:
        return Outcome("no result; it may not have run", "", failed=True)
    if answered_by_reviewer(result.message):
        return Outcome("NOT RUN. The reviewer's answer:", text, failed=True)
    return outcome_of(text, is_error(result.message), effect is Effect.READ, runs)


def _arguments(arguments: Mapping[str, Any], effect: Effect) -> tuple[str, dict[str, Any]]:
    """Those that fit on the call's line, and the long ones by name."""
    most = LONGEST_READ if effect is Effect.READ else LONGEST_CALL
    if command := printable(command_of(arguments)):
        commands, fed = split_heredocs(command)
        others = {name: value for name, value in arguments.items() if name not in (*COMMAND_KEYS, *_INCIDENTAL)}
        where, rest = _listed(others, most, named=True)
        if len(commands) > most:
            commands, fed = two_ends(commands, most // 2, GAP), [("", command)]
        rest |= {opening if len(fed) > 1 else "": text for opening, text in fed}
        return f"{commands}, {where}" if where else commands, rest
    # A word that is looked up speaks for itself. A part in a change needs its name.
    return _listed(arguments, most, named=effect is not Effect.READ and len(arguments) > 1)


def _listed(arguments: Mapping[str, Any], most: int, named: bool) -> tuple[str, dict[str, Any]]:
    shown, long, left = [], {}, most
    for name, value in arguments.items():
        text = value_text(value) if is_simple(value) else ""
        if not text or len(text) > left:
            long[name] = value
            continue
        plain = isinstance(value, str) and not named
        shown.append(printable(value) if plain else f"{value_text(name)}={text}")
        left -= len(text)
    return ", ".join([*shown, "…"] if long else shown), long


def _written(long: Mapping[str, Any], source: Source, kind: Kind) -> Iterator[Unit]:
    for name, value in long.items():
        yield from record_units(value, source, kind, printable(one_line(name, LONGEST_READ)))


def _result_units(output: str, document: Any, source: Source, effect: Effect, binding: bool) -> list[Unit]:
    if document:
        return record_units(document, source, Kind.BINDING if binding else Kind.RECORD)
    units = []
    for text, kind in cut_output(output):
        if binding:
            kind = Kind.BINDING
        elif kind is Kind.LINES and (effect is not Effect.READ or len(output) <= SHORT_FINDING):
            kind = Kind.OUTPUT
        units.append(Unit(kind, text, source, source.heading))
    return units
