"""What a digest is made of: whole units, each from one source."""

import sys
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cached_property

from langgraph_ctx.compress.digest.wording import standing_rules
from langgraph_ctx.messages.entries import Entry
from langgraph_ctx.search.words import keywords, names

TELLING_LINE = 16  # characters: a shorter line, such as `else:`, turns up anywhere


class Kind(IntEnum):
    BINDING = auto()  # a to-do list, a person's answer that came through a tool, or what the app marked
    SAID = auto()  # by the user
    PASTED = auto()  # the inside of a long message of theirs
    REPLY = auto()  # to the user
    THOUGHT = auto()  # beside a call
    CHANGE = auto()  # these four are a call with its outcome
    FAILURE = auto()
    RUN = auto()
    READ = auto()
    WRITTEN = auto()  # a part of a call's long arguments
    RECORD = auto()  # these five are parts of a result
    OUTPUT = auto()  # of something that was run, or a short answer to a search: it cannot just be read again
    LINES = auto()
    PROSE = auto()
    ROUTINE = auto()  # lines that differ from very many others only in a name or a number


OWN_WORDS = frozenset({Kind.BINDING, Kind.SAID, Kind.REPLY, Kind.THOUGHT, Kind.WRITTEN})


@dataclass(frozen=True)
class Rows:
    """JSON records with the same fields. They can be written with their keys, or under a header."""

    label: str  # the key that they were filed under
    header: str
    bare: tuple[str, ...]
    keyed: tuple[str, ...]


@dataclass(eq=False)
class Unit:
    """Shown whole or not at all."""

    kind: Kind
    text: str  # an exact slice of its message, unless it is a heading or rows
    source: "Source"
    parent: "Unit | None" = None  # what it means nothing without
    rows: Rows | None = None
    part: str = ""  # names the argument or field that it is a slice of
    place: int = 0  # among the paragraphs of a message, or the rows of a list
    listed: bool = False  # one of the rows that a whole result consists of, as a search's does
    tokens: int | None = None  # counted when first needed

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """Its words and its names."""
        return tuple(dict.fromkeys((*map(sys.intern, keywords(self.text)), *self.names)))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(sys.intern, names(self.text)))

    @cached_property
    def lines(self) -> tuple[str, ...]:
        """Those by which the same content is known again, wherever it is quoted."""
        stripped = (line.strip() for line in self.text.splitlines())
        return tuple(line for line in stripped if len(line) >= TELLING_LINE)

    @cached_property
    def is_rule(self) -> bool:
        return self.kind is Kind.SAID and bool(standing_rules(self.text))

    def stands_in(self, text: str) -> bool:
        """Whether the text has it as a digest would write it."""
        if self.rows:
            return self.text in text or self.rows.keyed[0] in text
        return all(line in text for line in self.lines or [self.text.strip()])


@dataclass(frozen=True)
class Versions:
    call: str = ""  # a hash of the tool and its arguments
    of: tuple[str, ...] = ()  # the calls, records or files of which this is a version
    replaces: tuple[str, ...] = ()
    rewrites: bool = False  # it writes a file anew


@dataclass(eq=False)
class Source:
    """What one speaker said, or one call with its result."""

    entry: Entry  # for a call its result, since that is what a handle should open
    speaker: str = ""  # empty for a call
    tool: str = ""
    about: str = ""  # a call's arguments in a few words
    heading: Unit | None = None  # a call with its outcome
    written: list[Unit] = field(default_factory=list)
    units: list[Unit] = field(default_factory=list)  # of the words, or of the result
    versions: Versions = field(default_factory=Versions)
    targets: tuple[str, ...] = ()  # the files and ids that a call acted on
    error: str = ""  # the line that says why a call failed
    changes: bool = False
    ends_turn: bool = False  # a reply with no call
    trimmed: bool = False  # it is so old that only what lasts is left of it
    step: int = 0  # the place in the branch of the message that began it

    def trim(self, written: list[Unit], units: list[Unit]) -> None:
        self.written, self.units, self.trimmed = written, units, True
        for derived in ("size", "kinds", "used"):
            vars(self).pop(derived, None)

    @property
    def everything(self) -> list[Unit]:
        return [*([self.heading] if self.heading else ()), *self.written, *self.units]

    @cached_property
    def size(self) -> int:
        """In characters."""
        return sum(len(unit.text) for unit in self.everything)

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple({unit.kind for unit in self.everything})

    @cached_property
    def used(self) -> tuple[str, ...]:
        """The names and lines that were said or written here, and so were taken from somewhere."""
        own = [unit for unit in self.everything if unit.kind in OWN_WORDS or self.speaker]
        return (*self.targets, *(text for unit in own for text in (*unit.names, *unit.lines)))


USER, AGENT, NOTICE = "user", "you", "notice"
