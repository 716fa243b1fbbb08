"""The default strategy, as an object that users' own strategies can fall back on or wrap."""

from dataclasses import dataclass

from langgraph_ctx.compress.outline import Outline
from langgraph_ctx.compress.shrink import shrink
from langgraph_ctx.compress.step_log import StepLog
from langgraph_ctx.compress.strategy import Job
from langgraph_ctx.window.ledger import Entry
from langgraph_ctx.window.messages import readable


@dataclass(frozen=True)
class Structured:
    """Logs, JSON and text by their kind; history as a step log with its working set. Needs no model."""

    def compress(self, job: Job) -> str:
        if job.section != "history":
            return shrink("\n".join(map(readable, job.messages)), job.limit, job.count, job.focus).text
        outline = Outline()
        for at, message in enumerate(job.messages):
            outline.fold(Entry("", "", at), message)
        return StepLog(outline, job.count, lambda entry: job.handles[entry.seq], "").write(job.limit)
