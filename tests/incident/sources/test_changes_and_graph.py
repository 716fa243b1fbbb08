import os
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langgraph_ctx.errors import ContextError
from langgraph_ctx.incident.evidence import Change, Period, stamp
from langgraph_ctx.incident.sources import ChangeFile, GitChanges, SourceError, parse_time, read_dependencies

T = parse_time("2025-03-14T14:05:00Z")
HOUR = Period(T - 3000, T + 600)
CHANGES = [
    "time,service,version\n2025-03-01T10:00:00Z,cart,1.9\n2025-03-14T14:05:00Z,cart,1.10\n",
    "\ufeffDeploys\r\n\r\nDate;Time;App;Tag\r\n14.03.2025;14:05;cart;1.10\r\n;;;\r\n2025-03-01;10:00;cart;1.9\r\n",
    f'{{"ts": {T * 1000:.0f}, "service": "cart", "version": 1.10, "previous": "1.9"}}\n\n',
    '[\n{"time": "2025-03-14 15:05+01:00",\n "app": "cart", "to": "1.10", "from": "1.9"}\n]',
]
GRAPHS = [
    "web: [no, '007']\n",
    "services:\n  web:\n    image: x\n    depends_on: {no: {condition: up}, 007: {}}\n",
    "- name: web\n  calls: no, 007\n",
    "web: no\n---\nweb:\n  - name: 007\n",
]


@pytest.mark.parametrize("text", CHANGES)
def test_changes_are_read_as_people_write_them(tmp_path, text):
    (tmp_path / "changes").write_text(text)
    assert ChangeFile(tmp_path / "changes").changes(HOUR) == [Change("cart", T, "deploy", "", "1.10", "1.9")]


def test_a_bad_row_is_named_and_the_others_are_kept(tmp_path):
    (tmp_path / "c.csv").write_text(f"time,service\n03/04/2025 10:00,ads\n{stamp(T)},cart\n")
    change, missing = ChangeFile(tmp_path / "c.csv").changes(HOUR)
    assert change.service == "cart" and "line 2" in missing.reason and "day or the month" in missing.reason


@pytest.mark.parametrize("text", ["14:05", "soon", "", "2025-03-14 14:05 XYZ", "nan", True, 1e40, -5])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(ContextError, match="not a date and time"):
        parse_time(text)


@pytest.mark.parametrize("text", GRAPHS)
def test_the_graph_is_read_as_people_write_it(tmp_path, text):
    (tmp_path / "graph.yaml").write_text(text)
    assert read_dependencies(tmp_path / "graph.yaml") == {"web": ["no", "007"]}


@pytest.mark.parametrize("text", ["", "web: [a", "words", "web: [[a]]", "web: {upstream: [a]}", "[" * 1_000])
def test_a_bad_graph_says_what_to_write(tmp_path, text):
    (tmp_path / "graph.yaml").write_text(text)
    with pytest.raises(SourceError, match="Give each service"):
        read_dependencies(tmp_path / "graph.yaml")


@settings(max_examples=200)
@given(st.sampled_from(CHANGES + GRAPHS), st.integers(0, 80), st.text('09:-,;[]{}&*!<"\n\0 é', max_size=6))
def test_damaged_files_are_read_or_refused(tmp_path, text, at, junk):
    (path := tmp_path / "file").write_text(text[:at] + junk + text[at + 1 :])
    with suppress(SourceError):
        assert all(HOUR.holds(one.time) for one in ChangeFile(path).changes(HOUR) if isinstance(one, Change))
    with suppress(SourceError):
        assert all(isinstance(name, str) for names in read_dependencies(path).values() for name in names)


def test_commits_are_changes_to_the_services_they_touch(tmp_path):
    (repo := tmp_path / "--output=x").mkdir()

    def commit(time, subject, *files):
        for file in files:
            (repo / file).parent.mkdir(parents=True, exist_ok=True)
            (repo / file).write_text(subject)
        env = {**os.environ, "GIT_COMMITTER_DATE": stamp(time), "GIT_CONFIG_GLOBAL": os.devnull}
        identity = ["-c", "user.name=ci", "-c", "user.email=ci@example.com"]
        for command in (["init"], ["add", "."], [*identity, "commit", "--allow-empty", "-m", subject]):
            subprocess.run(["git", *command], cwd=repo, env=env, check=True, capture_output=True)

    commit(T - 9000, "Start", "services/cart/app.py")
    commit(T - 60, "Cache prices", "services/cart/äpp.py", "README.md")
    commit(T - 30, "Nothing")
    commit(T, "Lower the pool", "config/payments.yaml")
    code, config = GitChanges(repo).changes(HOUR)
    assert (code.service, code.kind, code.summary) == ("cart", "deploy", "Cache prices (services/cart/äpp.py)")
    assert (config.service, config.kind, config.time, len(config.previous)) == ("payments", "config", T, 12)
    assert [one.service for one in GitChanges(repo, {"shop": "./services/"}).changes(HOUR)] == ["shop", ""]
    with pytest.raises(SourceError, match="not a folder"):
        GitChanges(tmp_path / "absent").changes(HOUR)
