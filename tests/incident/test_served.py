import json
import os
import shutil
import sys
from pathlib import Path

from langgraph_sdk import get_sync_client

from tests.incident.live_service import get
from tests.incident.servers import eventually, free_ports, running
from tests.incident.shop import SYMPTOM, Shop

ROOT = Path(__file__).parents[2]


def test_langgraph_dev_serves_it_through_an_approval(tmp_path):
    shop = Shop(tmp_path)
    shop.write_config()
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
    assert ended["report"]["outcome"]["status"] == "done" and shop.ran == [["payments", "v1"]]
