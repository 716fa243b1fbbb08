"""An eval run as a table and as JSON."""

import json
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from langgraph_ctx.evaluation.baseline import Comparison, provenance
from langgraph_ctx.evaluation.results import Report, ResultTally
from langgraph_ctx.evaluation.run_file import header
from langgraph_ctx.reports.terminal import inert

ALL_ROWS = 50  # with more cases, those that passed are left out of the table
_STYLES = {"passed": "green", "failed": "red", "error": "yellow", "worse": "red", "better": "green"}


def as_json(report: Report) -> str:
    cases = [
        {"case": name, "status": tally.status, **_counts(tally), "pass_rate": tally.rate, "interval": tally.interval}
        for name, tally in report.cases.items()
    ]
    summary = {"cases": len(cases), **_counts(ResultTally(report.results)), "pass_rate": report.pass_rate}
    whole = {
        **header(report.run),
        "summary": {**summary, "interval": report.interval, "exit_code": report.exit_code, "usage": usage(report)},
        "baseline": report.baseline and report.baseline.to_json(),
        "cases": cases,
        "results": [result.to_json() for result in report.results],
    }
    return json.dumps(whole, indent=2)


def _counts(tally: ResultTally) -> dict[str, int]:
    return {"passed": tally.count("passed"), "failed": tally.count("failed"), "errors": tally.count("error")}


def usage(report: Report) -> dict[str, Any]:
    used = [result.usage for result in report.results if result.usage.get("calls")]
    costs = [part["cost"] for part in used]
    return {
        **{key: sum(part[key] for part in used) for key in ("calls", "input", "output", "cached")},
        "estimated": any(part["estimated"] for part in used),
        "cost": sum(costs) if costs and None not in costs else None,
    }


def span(interval: tuple[float, float] | None) -> str:
    return f"{interval[0]:.0%} to {interval[1]:.0%}" if interval else ""


def summary_lines(report: Report) -> list[str]:
    lines = [f"{report!r}."]
    if report.pass_rate is not None:
        answered = sum(tally.rate is not None for tally in report.cases.values())
        over = f"{answered:,} case{'s' * (answered != 1)}" + ", without errors" * bool(report.errors)
        lines[0] += f" Pass rate {report.pass_rate:.1%} (95% interval {span(report.interval)}, over {over})."
    if (used := usage(report))["calls"]:
        spent = "" if used["cost"] is None else f", ${used['cost']:.4f}"
        lines.append(
            f"Model calls: {used['calls']:,}, with {used['input']:,} tokens in and {used['output']:,} out{spent}"
            f" ({'estimated' if used['estimated'] else 'as reported'})."
        )
    made = provenance(report)
    named = [f"{key} {_values(made[key], key)}" for key in ("prompt", "commit", "model_name") if key in made]
    if named:
        lines.append(f"Made with {', '.join(named).replace('model_name ', 'model ')}.")
    if experiment := report.run.get("langsmith_experiment"):
        lines.append(f"Uploaded to LangSmith as {experiment}.")
    return lines


def baseline_lines(comparison: Comparison) -> list[str]:
    kinds = [change.kind for change in comparison.changes]
    counts = [f"{kinds.count(kind):,} {kind}" for kind in dict.fromkeys(("worse", "better", *kinds))]
    rate = f"pass rate {comparison.pass_rate or 0:.1%}"
    return [
        f"Against the baseline ({rate}): {', '.join(counts)}, {comparison.unchanged:,} unchanged.",
        *(
            f"{key} was {_values(old, key)}, and is {_values(new, key)}."
            for key, (old, new) in comparison.differs.items()
        ),
    ]


def _values(values: list[str], key: str) -> str:
    if key == "commit":
        values = [value[:10] + "".join(value.partition("+")[1:]) for value in values]
    return f"one of {len(values):,}" if len(values) > 3 else " or ".join(values) or "not set"


def show(out: Console, report: Report) -> None:
    repeated, cases = report.run["repeats"] > 1, report.cases
    table = _table("Case", "Result", *(("Passes", "95% interval") if repeated else ()))
    for name, tally in cases.items():
        if tally.status != "passed" or len(cases) <= ALL_ROWS:
            figures = (str(tally), span(tally.interval)) if repeated else ()
            table.add_row(inert(name), Text(tally.status, _STYLES[tally.status]), *figures)
    if table.row_count:
        out.print(table, "")
    for name, tally in cases.items():
        if tally.status != "passed":
            out.print(Text(inert(name), _STYLES[tally.status]), soft_wrap=True)
            out.print("".join(f"  {inert(problem[:400])}\n" for problem in tally.problems[:8]), soft_wrap=True)
    for line in summary_lines(report):
        out.print(inert(line), soft_wrap=True)
    if report.baseline:
        out.print()
        for line in baseline_lines(report.baseline):
            out.print(inert(line), soft_wrap=True)
        changes = _table("Case", "Change", "Before", "Now")
        for change in report.baseline.changes:
            kind = Text(change.kind, _STYLES.get(change.kind, ""))
            changes.add_row(inert(change.case), kind, change.before, change.after)
        if changes.row_count:
            out.print("", changes)


def _table(*columns: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in columns:
        table.add_column(name, overflow="fold", no_wrap=name != "Case")
    return table
