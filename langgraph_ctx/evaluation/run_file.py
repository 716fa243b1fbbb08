"""A saved run: JSON Lines, with a header and then a line for each result, written as it comes."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from langgraph_ctx.errors import ContextError, log
from langgraph_ctx.evaluation.results import Report, Result
from langgraph_ctx.migrations.results import upgrade_eval_result
from langgraph_ctx.support.scratch import replacing
from langgraph_ctx.support.stored import check_format
from langgraph_ctx.support.text import checksum
from langgraph_ctx.support.text_file import read_text

KIND = "langgraph-ctx eval"
RUN_FORMAT = 2
MAX_BYTES = 2**30

_TYPES = {"case": str, "repeat": int, "fingerprint": str, "settings": dict, "usage": dict, "turns": list}


def header(run: dict[str, Any]) -> dict[str, Any]:
    return {"kind": KIND, "format": RUN_FORMAT, "run": run}


def load_run(path: str | os.PathLike[str]) -> Report:
    """Reads a saved run, or the report that `--json` prints."""
    file = Path(path)
    if not file.is_file():
        raise ContextError(f"{file}: there is no such saved run. Give a file that eval saved.")
    text = read_text(file, MAX_BYTES, "a saved run has at most 1 GiB. Give a file that eval saved.")
    lines = [text] if isinstance(_parsed(text), dict) else text.split("\n")
    head = _parsed(lines[0])
    if not isinstance(head, dict) or head.get("kind") != KIND or not isinstance(head.get("run"), dict):
        raise ContextError(f"{file}: this is not a saved run. Give a file that eval saved, or its --json report.")
    check_format(head.get("format"), RUN_FORMAT, str(file))
    if lines[1:] and _parsed(lines[-1]) is None:
        lines.pop()  # blank, or cut short by a kill
    results: dict[tuple[str, int], Result] = {}
    try:
        for row in [*head.get("results", ()), *(_parsed(line) for line in lines[1:] if line.strip())]:
            result = _result(row)
            results[result.case, result.repeat] = result
    except ContextError as error:
        raise ContextError(f"{file}: {error}") from None
    except (TypeError, KeyError, ValueError):
        raise ContextError(f"{file}: result {len(results) + 1} is damaged. Delete its line, or run again.") from None
    return Report(head["run"], list(results.values()))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _result(row: Any) -> Result:
    if row["status"] not in ("passed", "failed", "error") or not all(isinstance(row[k], t) for k, t in _TYPES.items()):
        raise ValueError
    return Result.from_json(upgrade_eval_result(row))


@contextmanager
def writing(file: Path, run: dict[str, Any], kept: list[Result]) -> Iterator[IO[str]]:
    """Starts the file anew with the results that are kept. Until that is whole, the old file stands."""
    with replacing(file) as draft, draft.open("w", encoding="utf-8") as out:
        out.write(json.dumps(header(run)) + "\n")
        for result in kept:
            append(out, result)
    with file.open("a", encoding="utf-8") as out:
        yield out


def append(out: IO[str], result: Result) -> None:
    out.write(json.dumps(result.to_json()) + "\n")
    out.flush()


def git_commit() -> str | None:
    """That of the current folder. Uncommitted edits add "+" and their hash."""

    def git(*args: str) -> str:
        done = subprocess.run(["git", *args], capture_output=True, timeout=20, check=True)
        return done.stdout.decode(errors="replace").strip()

    try:
        commit, edits = git("rev-parse", "HEAD"), git("diff", "--no-ext-diff", "--no-textconv", "HEAD", "--")
    except (OSError, subprocess.SubprocessError):
        log.warning("The git commit is not known, so the run will not name it.", exc_info=True)
        return None
    return f"{commit}+{checksum(edits, 3)}" if edits else commit
