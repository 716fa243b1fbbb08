import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from tests.incident.live_service import get
from tests.incident.servers import eventually, free_ports, running
from tests.incident.shop import SYMPTOM, Shop
from tests.providers.strict_server import StrictServer

ROOT = Path(__file__).parents[2]


@pytest.fixture
def provider():
    with StrictServer() as server:
        yield server
        server.shutdown()


def test_with_no_settings_the_served_graph_reads_the_demos_telemetry(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    graph = runpy.run_path(str(ROOT / "graphs" / "incident.py"))["graph"]
    assert graph.invoke({"messages": [SYMPTOM]})["report"]["suspects"] and "synthetic" in caplog.text
    assert list(tmp_path.iterdir()) == []


@pytest.mark.server
def test_langgraph_dev_serves_it_with_a_model_through_an_approval(tmp_path, provider):
    shop = Shop(tmp_path)
    provider.script = [1, "Hmm.", "Hmm."]
    shop.write_config(model="openai:scripted", base_url=f"{provider.url}/v1", recovery_wait=0)
    shutil.copy(ROOT / "langgraph.json", tmp_path)
    shutil.copytree(ROOT / "graphs", tmp_path / "graphs")
    (port,) = free_ports(1)
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", port]
    quiet = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}
    with running([*command, "--host", "127.0.0.1"], tmp_path, env={**os.environ, **quiet}):
        eventually("the server is up", lambda: get(port, "/ok")[0] == 200, tmp_path)
        with get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None) as client:
            assistants = {one["graph_id"]: one["assistant_id"] for one in client.assistants.search()}
            assert set(assistants) == set(json.loads((ROOT / "langgraph.json").read_text())["graphs"])
            assert "alert" in client.assistants.get_schemas(assistants["incident"])["input_schema"]["properties"]
            thread = client.threads.create()["thread_id"]
            paused = client.runs.wait(thread, "incident", input={"messages": [SYMPTOM]})
            assert paused["__interrupt__"][0]["value"]["service"] == "payments" and shop.ran == []
            ended = client.runs.wait(thread, "incident", command={"resume": "yes"})
    assert (len(provider.seen), provider.refusals) == (3, []) and "no conclusion" in ended["report"]["stopped"]
    assert ended["report"]["outcome"]["status"] == "done" and shop.ran == [["payments", "v1"]]
