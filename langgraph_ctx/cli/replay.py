"""`langgraph-ctx replay`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from langgraph_ctx.cli.options import HtmlOption, PriceAsOption, PricesOption
from langgraph_ctx.errors import ContextError


def replay(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="OpenAI, Anthropic or LangChain messages: JSON or JSON Lines, or gzipped."),
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="The budget for each whole request.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Replay a scripted incident investigation, not a file.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with figures for each conversation.")] = False,
    html: HtmlOption = None,
    prices: PricesOption = None,
    price_as: PriceAsOption = None,
) -> None:
    """Replay saved conversations within a token budget.

    Shows tokens, boundaries, cache hits and cost beside the unmanaged run. It calls no model and needs no key.
    """
    if demo == (file is not None):
        raise ContextError("Give either a file or --demo: langgraph-ctx replay FILE --max-tokens 12000")
    if file and max_tokens is None:
        raise ContextError("Give a budget: langgraph-ctx replay FILE --max-tokens 12000")
    if not html and (prices or price_as):
        raise ContextError("Dollar costs are shown on the page. Add --html FILE.")

    from langgraph_ctx.providers.prices import Prices, Rates
    from langgraph_ctx.replay import demo as scripted
    from langgraph_ctx.replay.reader import read_conversations

    pricing = Prices(None if prices is None else Rates.parse(prices), price_as)
    conversations = read_conversations(file) if file else [scripted.investigation()]
    budget = max_tokens or scripted.MAX_TOKENS

    # Only now, so that a bad file is reported without the wait for LangGraph.
    from langgraph_ctx.cli.progress import progress
    from langgraph_ctx.replay.runner import inspection
    from langgraph_ctx.replay.runner import replay as run
    from langgraph_ctx.reports.inspect_page import check_target, write_page
    from langgraph_ctx.reports.replay import demo_summary, show, summary
    from langgraph_ctx.reports.terminal import console, inert
    from langgraph_ctx.window.record import Request

    if html:
        check_target(html)
    title = file.name if file else "A scripted incident investigation"
    evidence = scripted.DemoWatcher()
    with (
        tempfile.TemporaryDirectory(prefix="langgraph-ctx-", ignore_cleanup_errors=True) as storage,
        progress("Replaying calls", sum(len(conversation.turns()) for conversation in conversations)) as advance,
    ):

        def watch(request: Request) -> None:
            if demo:
                evidence.see(request)
            advance()

        results = run(conversations, budget, Path(storage), watch)
        if html:
            note = "Replayed: the replies come from the " + ("script" if demo else "recording")
            write_page(html, inspection(results, Path(storage), pricing), title, note=note)
    report = summary(results, budget)
    if demo:
        report["demo"] = demo_summary(evidence)
    if as_json:
        typer.echo(json.dumps(report, indent=2))
    else:
        show(console(), title, report)
    if html:
        typer.echo(f"Wrote {inert(str(html))}", err=True)
