import json
import subprocess
import sys
import tempfile
import warnings

import pytest
from langchain_core.messages import HumanMessage

from langgraph_ctx import ContextWarning
from langgraph_ctx.cli import main
from langgraph_ctx.cli.problems import plain_problems
from langgraph_ctx.replay.demo import DemoWatcher
from langgraph_ctx.reports.replay import demo_summary
from langgraph_ctx.window.record import Request

CHAT = [{"role": role, "content": f"{role} {n} says much. " * 30} for n in range(8) for role in ("user", "assistant")]


@pytest.fixture
def run(capsys):
    def run(*args):
        with pytest.raises(SystemExit) as ended:
            main([str(arg) for arg in args])
        return ended.value.code, *capsys.readouterr()

    return run


def test_json_goes_to_stdout_progress_to_stderr_and_nothing_stays_on_disk(run, tmp_path, monkeypatch):
    file = tmp_path / "chat.json"
    file.write_text(json.dumps({"id": "first", "messages": CHAT}))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    code, out, err = run("replay", file, "--max-tokens", 1_500, "--json")
    report = json.loads(out)
    assert (code, report["calls"], report["conversations"][0]["name"]) == (0, 8, "first")
    assert report["managed"]["largest_request"] <= 1_500 < report["unmanaged"]["largest_request"]
    assert report["managed"]["boundaries"] > 0
    assert err.endswith("8 of 8\n")
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.skipif(sys.platform == "win32", reason="such a file cannot be named")
def test_a_name_is_neither_markup_nor_an_escape(run, tmp_path):
    file = tmp_path / "[red]:smile:\x1b[2J.json"
    file.write_text(json.dumps(CHAT[:2]))
    code, out, _ = run("replay", file, "--max-tokens", 1_500)
    assert code == 0
    assert out.startswith("[red]:smile:\\x1b[2J.json\n")
    assert "ideal prefix cache" in out


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        (["gone\x1b\n.json", "--max-tokens", 9], "gone\\x1b\\n.json: "),
        (["bad.json", "--max-tokens", 9], "bad.json, line 2: "),
        (["chat.json", "--max-tokens", 9], "Raise max_tokens"),
        (["chat.json"], "Give a budget"),
        (["chat.json", "--demo"], "either a file or --demo"),
        ([], "either a file or --demo"),
    ],
)
def test_a_problem_is_one_line_and_exit_2(run, tmp_path, monkeypatch, args, problem):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.json").write_text("[\n,]")
    (tmp_path / "chat.json").write_text(json.dumps(CHAT))
    code, out, err = run("replay", *args)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert problem in err


def test_a_warning_is_a_plain_line(capsys):
    with plain_problems():
        warnings.warn("counts are an estimate", ContextWarning, stacklevel=1)
    assert capsys.readouterr().err == "warning: counts are an estimate\n"


def test_the_demo_keeps_the_rule_through_its_boundaries(run):
    code, out, _ = run("replay", "--demo")
    text = " ".join(out.split())
    assert code == 0
    assert "A scripted incident" in text
    assert "is still in the request of call 112" in text
    assert "was in 0 requests" not in text
    assert "Never restart ledger-db" in text.partition("<ctx_digest>")[2]


def test_the_demo_would_report_a_lost_rule():
    evidence = DemoWatcher()
    evidence.see(Request([HumanMessage("What next?")], []))
    demo = demo_summary(evidence)
    assert (demo["rule_in_last_request"], demo["requests_with_cause"], demo["digest"]) == (False, 0, "")


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-c", "from langgraph_ctx.cli import main; main()", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "replay" in done.stdout
    assert "typer" in loaded
    assert loaded.isdisjoint({"langchain_core", "langgraph", "chromadb", "tiktoken"})
