"""Keeps a thread's `Past` in step with what has left its window."""

from collections.abc import Iterable, Sequence

from langgraph_ctx.compress.digest.effects import ToolMarks
from langgraph_ctx.compress.digest.past import Past
from langgraph_ctx.compress.digest.reading import Reader
from langgraph_ctx.compress.digest.units import Source
from langgraph_ctx.engine.branch import Branch
from langgraph_ctx.engine.results import Call
from langgraph_ctx.window.ledger import Entry, Item
from langgraph_ctx.window.steps import Step, group


def past_of(call: Call, branch: Branch) -> Past:
    """The cached one, with what has left since; rebuilt after a fork or an edit. Hold the cache's lock."""
    thread, cache = call.thread, call.thread.cache
    outside = {entry.key: entry for entry in branch.chain.entries.values()}
    outside.update((item.entry.key, item.entry) for item in branch.items if item.entry.out)
    if cache.past is None or not cache.past.keys <= outside.keys():
        cache.past = Past(thread.settings.max_tokens)
    past = cache.past
    new = sorted((outside[key] for key in outside.keys() - past.keys), key=lambda entry: entry.seq)
    if not new:
        return past
    items = None
    with thread.guard():
        items = _loaded(call, branch, new)
    if thread.unreachable or items is None:  # it goes by what the channel has, and starts again next time
        items, cache.past = _loaded(call, branch, new), None
    past.add(sources_of(call, group(items)))
    past.keys.update(entry.key for entry in new)
    return past


def sources_of(call: Call, steps: Iterable[Step]) -> list[Source]:
    thread, sources = call.thread, []
    reader = Reader(tool_marks(call), thread.count, thread.settings.max_tokens)
    for step in steps:
        with thread.services.warnings.surviving("A message could not be digested", "Its handle still opens it."):
            sources += reader.read(step)
    return sources


def tool_marks(call: Call) -> ToolMarks:
    """From the settings, and from the hints that MCP servers give their tools."""
    settings = call.thread.settings
    hints = {
        tool.name: tool.metadata["readOnlyHint"]
        for tool in call.inputs.tools
        if "readOnlyHint" in (getattr(tool, "metadata", None) or ())
    }
    return ToolMarks(
        ours=settings.our_tools,
        kept=frozenset(settings.compaction.kept_tools),
        changing=frozenset((*settings.compaction.changing_tools, *(name for name in hints if hints[name] is False))),
        reading=frozenset(name for name in hints if hints[name]),
    )


def _loaded(call: Call, branch: Branch, entries: Sequence[Entry]) -> list[Item]:
    return [Item(entry, message, "") for entry, message in call.thread.history(branch).load(entries)]
