"""The digest's account of what was done, in order, with the working set beneath the steps that it came from."""

import functools
from collections import Counter
from collections.abc import Iterable

from langgraph_ctx.compress.outline import Action, Outline, one_line
from langgraph_ctx.compress.working_set import Fact
from langgraph_ctx.search.words import names
from langgraph_ctx.window.ledger import Handle
from langgraph_ctx.window.tags import defuse
from langgraph_ctx.window.tokens import Count

RECENT_SHARE = 0.05  # for the newest steps, whether or not anything is kept from them
REMARK_SHARE = 0.06  # for the agent's own latest conclusions
MERGED_LINE = 12  # tokens that a line for merged steps takes
MAX_MISSES = 60
MAX_CANDIDATES = 2_000


class StepLog:
    def __init__(self, outline: Outline, count: Count, handle: Handle, shown: str) -> None:
        """`shown` is the text that stays in the window, which need not be repeated."""
        self._outline, self._count, self._handle = outline, functools.cache(count), handle
        self._shown = shown
        self._lines: dict[int, str] = {}
        self._facts: list[Fact] = []
        self._remarks: set[int] = set()
        self._covered = set(names(shown))
        self._left = 0

    def write(self, limit: int) -> str:
        actions = self._outline.actions
        self._left = int(limit * RECENT_SHARE)
        # Failed steps go first: only the last few are still worth a line.
        for age, number in enumerate(n for n in reversed(actions) if actions[n].outcome != "user"):
            if (age < 3 or not actions[number].failed) and not self._take([number], 0):
                break
        self._left += int(limit * REMARK_SHARE)
        for number in (n for n in reversed(actions) if actions[n].remark):
            if not self._take([number], self._count(actions[number].remark) + 6):
                break
            self._remarks.add(number)
        self._left += limit - int(limit * RECENT_SHARE) - int(limit * REMARK_SHARE) - MERGED_LINE
        self._choose_facts()
        # What is left goes to further steps, but not to more of the agent's own replies.
        for number in reversed(actions):
            if actions[number].tool and not actions[number].failed and not self._take([number], 0):
                break
        text = self._text()
        while (over := self._count(text) - limit) > 0 and (self._facts or self._lines):
            if self._facts:
                del self._facts[-1 - over // 8 :]
            else:
                del self._lines[min(self._lines)]
            text = self._text()
        return text if over <= 0 else ""

    def _choose_facts(self) -> None:
        actions, misses = self._outline.actions, 0
        keys: set[tuple[int, str]] = set()
        now = max(actions, default=0)
        scored = [
            (fact.priority(now), fact) for fact in self._outline.working_set.facts.values() if fact.action in actions
        ]
        ranked = sorted(scored, key=lambda pair: -pair[0])[:MAX_CANDIDATES]
        # A step's own line costs as much as several facts, so a lone fact must be worth more than one of many.
        company = Counter(fact.action for _, fact in ranked[: self._left // 8])
        toll = {n: 1 if n in self._lines else 1 + 1 / (1 + company[n]) for n in actions}
        ranked.sort(key=lambda pair: -pair[0] / toll[pair[1].action])
        for fact in (fact for priority, fact in ranked if priority):
            if fact.text in self._covered or (fact.is_line and fact.text in self._shown):
                continue
            line = self._lines.get(fact.action) or self._line(fact.action)
            inline = fact.text in line
            text = "" if inline else _clause(fact) or fact.text
            key = (fact.action, "" if fact.used else fact.label)
            cost = self._count(f" {text}") + 2 * fact.is_line + (0 if key in keys else self._count(key[1]) + 1)
            if self._take([fact.action], cost if text else 0):
                keys.add(key)
                self._covered.update(names(text))
                self._facts += [] if inline else [fact]
            elif (misses := misses + 1) > MAX_MISSES:
                break

    def _take(self, numbers: list[int], extra: int) -> bool:
        """Shows these steps, and the later ones that acted on the same names, if they fit along with `extra`."""
        lines: dict[int, str] = {}
        clauses: list[Fact] = []
        while numbers:
            if (number := numbers.pop()) in self._lines or number in lines:
                continue
            lines[number] = self._line(number)
            for name in names(self._outline.actions[number].summary):
                later = self._outline.working_set.facts.get(name)
                if later and later.used and later.action > number and later.action in self._outline.actions:
                    numbers.append(later.action)
                    if name not in self._outline.actions[later.action].summary and later not in clauses:
                        clauses.append(later)
        clauses = [fact for fact in clauses if fact not in self._facts]
        cost = extra + sum(self._count(text) + 2 for text in (*lines.values(), *map(_clause, clauses)))
        if cost > self._left:
            return False
        self._left -= cost
        self._lines.update(lines)
        self._facts[:0] = clauses
        self._covered.update(names("\n".join(lines.values())))
        return True

    def _line(self, number: int) -> str:
        action = self._outline.actions[number]
        handle = self._handle(action.entry)
        if action.tool:
            return f"{handle} {one_line(action.tool, 80)}({action.summary}) → {action.outcome}"
        return f"{handle} the user named:" if action.outcome == "user" else f"{handle} you said: {action.summary}"

    def _text(self) -> str:
        beneath: dict[int, list[Fact]] = {}
        for fact in sorted(self._facts, key=lambda fact: fact.place):
            beneath.setdefault(fact.action, []).append(fact)
        lines: list[str] = []
        skipped: list[Action] = []
        earlier = self._outline.earlier
        for number, action in self._outline.actions.items():
            if number in self._lines:
                lines += self._merged(skipped, earlier)
                lines += [f"you said: {action.remark}"] * (number in self._remarks)
                lines += [self._lines[number], *_listed(beneath.get(number, ()))]
                skipped, earlier = [], Counter()
            elif action.tool:
                skipped.append(action)
        return defuse("\n".join(lines + self._merged(skipped, earlier)))

    def _merged(self, actions: list[Action], earlier: Counter[str]) -> list[str]:
        """Short gaps need no line: the handles show them."""
        tools = earlier + Counter(action.tool for action in actions)
        if tools.total() < 4 or not actions:
            return []
        start = "…" if earlier else self._handle(actions[0].entry)
        failed = sum(action.failed for action in actions)
        listed = ", ".join(f"{one_line(tool, 80)} ×{times}" for tool, times in tools.most_common(4))
        more = ", …" * (len(tools) > 4) + (f" ({failed} failed)" if failed else "")
        return [f"{start}–{self._handle(actions[-1].entry)} {listed}{more}"]


def _clause(fact: Fact) -> str:
    """For a name that a command acted on, the part of the command that says how."""
    if not fact.used or fact.label == fact.text:
        return ""
    label = " ".join(fact.label.split())
    return label if len(label) <= len(fact.text) + 30 else f"{one_line(label, 16)} {fact.text}"


def _listed(facts: Iterable[Fact]) -> list[str]:
    lines, values, keys = [], [], set[str]()
    for fact in facts:
        if fact.is_line or _clause(fact):
            lines.append(_clause(fact) or fact.text)
        elif fact.label and not fact.used and fact.label not in keys:
            values.append(f"{one_line(fact.label, 40)}={fact.text}")
            keys.add(fact.label)
        else:
            values.append(fact.text)
    body = "\n".join(lines)
    values = [value for value in values if value not in body]
    return [f"  {part}" for line in dict.fromkeys((*lines, " ".join(values))) for part in line.splitlines()]
