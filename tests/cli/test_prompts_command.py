import json

import pytest

from langgraph_ctx.cli import main
from langgraph_ctx.prompting.folder import load_prompt, shipped
from tests.support import tokens

LAYERS = {
    "persona": "A clerk.",
    "task": "Answer questions about orders.",
    "constraints": "- Be kind.",
    "format": "Text.",
}
PROSE = "Orders come from the shop. " + "They pass through the warehouse and on to a carrier. " * 5


@pytest.fixture
def run(capsys):
    def call(*args):
        with pytest.raises(SystemExit) as stop:
            main(["prompts", *map(str, args)])
        return stop.value.code, "".join(capsys.readouterr())

    return call


def write(folder, front="", **layers):
    folder.mkdir(exist_ok=True)
    body = "".join(f"<{name}>{text}</{name}>\n" for name, text in {**LAYERS, **layers}.items() if text)
    (folder / "system.md").write_text(front + body)
    return folder


def findings(output):
    return [(f["level"], f["check"], f["line"]) for prompt in json.loads(output)["prompts"] for f in prompt["findings"]]


def test_the_shipped_prompts_are_clean(run):
    code, output = run("check", shipped(), "--strict")
    assert code == 0 and "incident-agent: " in output and "0 errors, 0 warnings" in output


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"task": "Answer. " * 3_000}, [("error", "over-budget", 0)]),
        ({"format": ""}, [("error", "missing-layers", 0)]),
        ({"front": "Just help.", **dict.fromkeys(LAYERS, "")}, [("warning", "missing-layers", 0)]),
        ({"persona": "A clerk of many years' standing, loved by all."}, [("warning", "long-persona", 1)]),
        ({"task": PROSE + "\nNever refund twice."}, [("warning", "buried-rule", 3)]),
        ({"task": PROSE + "\n- Never refund twice."}, []),
        ({"format": "It is {{ currentTime }}."}, [("error", "changing-value", 4)]),
        ({"format": "Greet {{ user.name }}."}, [("warning", "changing-value", 4)]),
        ({"format": "The current time is 2024-05-15 15:00."}, [("warning", "changing-value", 4)]),
        ({"format": "Use {{ time_zone }}."}, [("warning", "changing-value", 4)]),
        ({"format": "Use {{ time_zone }}.", "front": "---\nvariables: {time_zone: UTC}\n---\n"}, []),
    ],
)
def test_each_check(run, tmp_path, changes, expected):
    code, output = run("check", write(tmp_path, **changes), "--json")
    assert findings(output) == expected
    assert code == any(level == "error" for level, _, _ in expected)
    assert run("check", tmp_path, "--strict")[0] == bool(expected)


def test_the_budget_can_be_set(run):
    size = tokens(load_prompt("support-agent").system())
    assert [run("check", "support-agent", "--max-tokens", limit)[0] for limit in (size, size - 1)] == [0, 1]


def test_one_malformed_prompt_does_not_hide_the_others(run, tmp_path):
    write(tmp_path / "a", front="<critical>\n")
    (write(tmp_path / "b") / "dynamic").mkdir()
    (tmp_path / "b" / "dynamic" / "admin.txt").write_text("No.")
    (tmp_path / "c" / "dynamic").mkdir(parents=True)
    (tmp_path / "README.md").write_text("Our prompts.")
    code, output = run("check", tmp_path)
    assert code == 1 and "3 prompts, 2 errors, 1 warning" in output
    assert f"{tmp_path / 'a' / 'system.md'}:1: error: <critical> is never closed" in output
    assert "admin.txt: warning: is not read" in output and "has no system.md" in output


def test_show_gives_the_prompt_and_rules_for_a_state(run, tmp_path):
    (tmp_path / "state.json").write_text('{"phase": "canary"}', encoding="utf-16")
    given = ["--state", tmp_path / "state.json", "--state", "incident.id=7", "--context", '{"role": "admin"}']
    report = json.loads(run("show", "deployment-agent", *given, "--json")[1])
    assert report["system"] == load_prompt("deployment-agent").system()
    assert report["tokens"] == tokens(report["system"]) == sum(layer["tokens"] for layer in report["layers"])
    assert [rule["name"] for rule in report["rules"]] == ["incident-mode", "admin", "deployment-phase"]
    code, output = run("show", "deployment-agent", *given)
    assert code == 0 and output.startswith(report["system"])
    assert "in its canary phase" in output and "Rules not in force: not-admin" in output


def test_show_takes_the_step(run):
    assert ["Rule wrap-up" in run("show", "incident-agent", "--step", step)[1] for step in (19, 20)] == [False, True]


def test_a_prompts_text_stays_text_in_the_terminal(run, tmp_path):
    output = run("show", write(tmp_path, task="[bold]x[/red] :smile: {{ v }}"), "--state", "v=\x1b[2J")[1]
    assert "[bold]x[/red] :smile: \\x1b[2J" in output and "\x1b" not in output


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["check", "nowhere"], "no prompt at 'nowhere'"),
        (["check", "empty"], "holds no prompt"),
        (["show", "agent"], "the variable 'region' has no value"),
        (["show", "agent", "--state", "{region: eu}"], "--state is not JSON"),
        (["show", "agent", "--context", "[1]"], "must be a JSON object"),
        (["show", "agent", "--state", "gone.json"], "is no file"),
    ],
)
def test_bad_input_gets_one_line(run, tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write(tmp_path / "agent", task="Serve {{ region }}.")
    code, output = run(*args)
    assert code == 2 and message in output and output.count("\n") == 1
