"""The result of a replay, as JSON and as a table."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from langgraph_ctx.providers.billing import CACHE_MINIMUM, CACHE_READ, CACHE_WRITE, Bill
from langgraph_ctx.replay.demo import CAUSE, RULE, DemoWatcher
from langgraph_ctx.replay.runner import Replayed
from langgraph_ctx.reports.terminal import inert

DIGEST_LINES = (12, 14)  # shown from its start and from its end
_ROWS = {
    "Calls over budget": "over_budget",
    "Largest request": "largest_request",
    "Tokens per call": "tokens_per_call",
    "Tokens in all": "tokens",
    "Boundaries": "boundaries",
    "Messages shrunk": "shrunk",
    "Cache hits (of tokens)": "cache_hit_rate",
    "Cost per call": "cost_per_call",
    "Cost in all": "cost",
}
_COMPARED = ("largest_request", "tokens_per_call", "tokens", "cost_per_call", "cost")
_COST = (
    f"Cost is in plain input tokens under an ideal prefix cache: a read costs {CACHE_READ}, a write {CACHE_WRITE}, and "
    "nothing expires. Replies come from the recording, so this shows what a model would be sent, not how it acts."
)


def summary(results: Sequence[Replayed], max_tokens: int) -> dict[str, Any]:
    """What `--json` prints, and what the table is drawn from."""
    return {
        "max_tokens": max_tokens,
        "cost_model": {
            "unit": "plain input tokens, under an ideal prefix cache",
            "cache_read": CACHE_READ,
            "cache_write": CACHE_WRITE,
            "cache_minimum": CACHE_MINIMUM,
        },
        **_compared(results, max_tokens),
        "conversations": [{"name": result.name, **_compared([result], max_tokens)} for result in results],
    }


def demo_summary(evidence: DemoWatcher) -> dict[str, Any]:
    return {
        "scripted": True,
        "rule": RULE,
        "rule_in_last_request": evidence.rule_kept,
        "cause": CAUSE,
        "requests_with_cause": evidence.with_cause,
        "digest": evidence.digest,
    }


def show(out: Console, title: str, report: dict[str, Any]) -> None:
    sizes = f"{_counted(len(report['conversations']), 'conversation')}, {_counted(report['calls'], 'model call')}"
    out.print(Text(inert(title), "bold"))
    out.print(f"{sizes}, a budget of {report['max_tokens']:,} tokens")
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(overflow="fold")
    for heading in ("unmanaged", "langgraph-ctx", "change"):
        table.add_column(heading, justify="right", overflow="fold")
    for label, key in _ROWS.items():
        before, after = report["unmanaged"][key], report["managed"][key]
        form = ".1%" if key == "cache_hit_rate" else ",.0f"
        change = f"{after / before - 1:+.0%}" if key in _COMPARED and before else ""
        table.add_row(label, format(before, form), format(after, form), change)
    out.print(table)
    if not report["unmanaged"]["over_budget"]:
        out.print("Every request already fits this budget. A smaller --max-tokens shows the pipeline at work.")
    out.print(Text(_COST, "dim"))
    if "demo" in report:
        _show_demo(out, report["demo"], report["calls"])


def _show_demo(out: Console, demo: dict[str, Any], calls: int) -> None:
    def quote(heading: str, lines: Sequence[str]) -> None:
        out.print(Text(f"\n{heading}", "bold"))
        for line in lines:
            out.print(Padding(Text(inert(line)), (0, 2), expand=False))

    kept = "is still" if demo["rule_in_last_request"] else "is NOT"
    quote(f"The rule that the user gave after call 1 {kept} in the request of call {calls}:", [demo["rule"]])
    seen = _counted(demo["requests_with_cause"], "request")
    quote(f"The one log line that names the cause was in {seen}:", [demo["cause"]])
    lines, (head, tail) = demo["digest"].splitlines(), DIGEST_LINES
    if len(lines) > head + tail + 1:
        lines = [*lines[:head], f"[{len(lines) - head - tail} more lines]", *lines[-tail:]]
    if lines:
        quote("From the digest in the last request:", [line[:150] + "..." * (len(line) > 150) for line in lines])


def _compared(results: Sequence[Replayed], max_tokens: int) -> dict[str, Any]:
    whole, managed = Bill.total(r.unmanaged for r in results), Bill.total(r.managed for r in results)
    return {
        "calls": managed.calls,
        "unmanaged": {**_figures(whole, max_tokens), "boundaries": 0, "shrunk": 0},
        "managed": {
            **_figures(managed, max_tokens),
            "boundaries": sum(result.boundaries for result in results),
            "shrunk": sum(result.shrunk for result in results),
        },
    }


def _figures(bill: Bill, max_tokens: int) -> dict[str, float]:
    return {
        "over_budget": bill.over(max_tokens),
        "largest_request": bill.largest,
        "tokens": bill.tokens,
        "tokens_per_call": round(bill.tokens / (bill.calls or 1)),
        "cached_tokens": bill.cached,
        "cache_hit_rate": round(bill.cached / (bill.tokens or 1), 4),
        "cost": round(bill.cost),
        "cost_per_call": round(bill.cost / (bill.calls or 1)),
    }


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
