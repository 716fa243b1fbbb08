"""Real Prometheus and Alertmanager watch three live services."""

import contextlib
import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlencode

import pytest
import yaml
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langgraph_ctx.incident import load_incident_graph
from tests.incident import live_service
from tests.incident.live_service import deploy, get
from tests.incident.servers import eventually, free_ports, running
from tests.incident.shop import CALLS, question
from tests.support import needs, serving

pytestmark = pytest.mark.server

TOOL = [sys.executable, live_service.__file__]
FAILING = 'rate(http_requests_total{job="frontend", code="503"}[5s]) > 1'


def write(path, value):
    path.write_text(yaml.safe_dump(value))


@pytest.fixture
def webhook():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            server.payloads.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with serving(Receiver) as server:
        server.payloads = []
        yield server


@pytest.fixture
def ports(tmp_path, monkeypatch, webhook):
    prometheus = needs(shutil.which("prometheus"), "Prometheus")
    alertmanager = needs(shutil.which("prometheus-alertmanager") or shutil.which("alertmanager"), "Alertmanager")
    monkeypatch.chdir(tmp_path)
    ports = dict(zip([*CALLS, "prometheus", "alertmanager"], free_ports(5), strict=True))
    at = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
    rule = {"alert": "HighErrorRate", "expr": FAILING, "for": "8s", "annotations": {"summary": "Shoppers get 503"}}
    write(tmp_path / "rules.yml", {"groups": [{"name": "shop", "rules": [rule]}]})
    write(
        tmp_path / "prometheus.yml",
        {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [at["alertmanager"]]}]}]},
            "scrape_configs": [{"job_name": name, "static_configs": [{"targets": [at[name]]}]} for name in CALLS],
        },
    )
    receiver = {"name": "graph", "webhook_configs": [{"url": f"http://127.0.0.1:{webhook.server_port}"}]}
    route = {"receiver": "graph", "group_wait": "0s", "group_interval": "1s"}
    write(tmp_path / "alertmanager.yml", {"route": route, "receivers": [receiver]})
    write(tmp_path / "calls.yaml", CALLS)
    write(
        tmp_path / "incident.yaml",
        {
            "prometheus": f"http://{at['prometheus']}",
            "alertmanager": f"http://{at['alertmanager']}",
            "logs": "logs",
            "changes": "deployments.jsonl",
            "dependencies": "calls.yaml",
            "namespace": {"services": list(CALLS)},
            "actions": {"rollback": [*TOOL, "deploy", "{service}", "{previous}"]},
            "lookback": "3m",
            "embeddings": False,
        },
    )
    (tmp_path / "logs").mkdir()
    stop = threading.Event()

    def shoppers():
        while not stop.wait(0.1):
            with contextlib.suppress(OSError):
                get(ports["frontend"])

    with contextlib.ExitStack() as stack:
        for name in reversed(CALLS):
            deploy(name, "v1")
            stack.enter_context(running([*TOOL, "serve", name, ports[name], *map(ports.get, CALLS[name])], tmp_path))
            eventually(f"{name} serves", lambda name=name: get(ports[name])[0] == 200, tmp_path)
        for program, name, *flags in (
            (prometheus, "prometheus", "--storage.tsdb.path=tsdb", "--rules.alert.resend-delay=1s"),
            (alertmanager, "alertmanager", "--storage.path=silences", "--cluster.listen-address="),
        ):
            command = [program, f"--config.file={name}.yml", f"--web.listen-address={at[name]}", *flags]
            stack.enter_context(running(command, tmp_path))
        traffic = threading.Thread(target=shoppers)
        traffic.start()
        stack.callback(traffic.join)
        stack.callback(stop.set)
        yield ports


def test_a_bad_deployment_fires_an_alert_and_is_named_and_rolled_back_and_recovers(ports, webhook, tmp_path):
    def has_baseline():
        query = urlencode({"query": "count_over_time(up[5m]) >= 25"})
        return len(json.loads(get(ports["prometheus"], f"/api/v1/query?{query}")[1])["data"]["result"]) == 3

    graph = load_incident_graph("incident.yaml", checkpointer=InMemorySaver(), recovery_wait=0)
    config = {"configurable": {"thread_id": "live"}}
    eventually("Prometheus has a baseline", has_baseline, tmp_path)
    deploy("checkout", "v1.1")  # innocent
    deploy("payments", "v2")
    (payload,) = eventually("the alert fires", lambda: webhook.payloads[:1], tmp_path)

    result = graph.invoke(payload, config)
    report, asked = result["report"], question(result)
    assert (report["service"], report["suspects"][0]["service"], report["missing"]) == ("frontend", "payments", [])
    assert {"metrics", "logs", "changes", "alerts"} <= {item["source"] for item in report["evidence"]}
    assert asked["command"][-3:] == ["deploy", "payments", "v1"] and get(ports["frontend"])[0] == 503

    outcome = graph.invoke(Command(resume="yes"), config)["report"]["outcome"]
    assert (outcome["status"], outcome["output"]) == ("done", "payments is at v1\n")
    assert get(ports["frontend"])[0] == 200
    eventually("the alert resolves", lambda: webhook.payloads[-1]["status"] == "resolved", tmp_path)

    def has_recovered():
        result = graph.invoke({"messages": ["did the rollback help?"]}, config)
        assert not question(result)
        return result["report"]["recovery"]["status"] == "recovered"

    eventually("the signals have recovered", has_recovered, tmp_path)
