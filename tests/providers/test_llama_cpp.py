"""A real llama.cpp server and model, as .ci/setup/llama.sh installs them."""

import os
import socket
import subprocess
import time
from itertools import pairwise

import httpx
import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_openai import ChatOpenAI

from langgraph_ctx.errors import ContextWarning
from tests.providers.agents import Agent
from tests.support import filler, needs

pytestmark = pytest.mark.server

WINDOW, STEPS = 1024, 6
TEMPLATE = 6  # tokens that end the task's turn and open the reply's. At a boundary the digest stands there.
SYSTEM = 'Always answer with <tool_call>\n{"name": "read_page", "arguments": {}}\n</tool_call>'


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program, weights = (needs(os.environ.get(name), ".ci/setup/llama.sh") for name in ("LLAMA_SERVER", "LLAMA_MODEL"))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("llama") / "log"
    command = [program, "-m", weights, "--host", "127.0.0.1", "--port", str(port), "-c", str(WINDOW)]
    with log.open("wb") as out:
        process = subprocess.Popen([*command, "-t", "1", "-np", "1", "--jinja"], stdout=out, stderr=out)
    try:
        for _ in range(600):
            assert process.poll() is None, log.read_text()
            if is_ready(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


def is_ready(address):
    try:
        return httpx.get(address, trust_env=False).status_code == 200
    except httpx.TransportError:
        return False


def client(url, reply):
    return ChatOpenAI(model="smollm2", base_url=url, api_key="none", temperature=0, max_tokens=reply, max_retries=0)


def test_a_tool_loop_crosses_a_boundary_and_the_server_caches_what_the_records_say(url, tmp_path):
    pages = []

    def read_page() -> str:
        """Read the next page of the ledger."""
        pages.append(filler(len(pages), 6))
        return pages[-1]

    @wrap_model_call
    def keep_reading(request, handler):
        """The model is too small to decide that for itself. The calls that it writes are its own."""
        if len(pages) >= STEPS:
            return handler(request.override(tool_choice="none"))
        no_echo = {"logit_bias": [[word, False] for word in ("response", "row", "Row")]}
        settings = {"parallel_tool_calls": False, "extra_body": no_echo}
        return handler(request.override(tool_choice="required", model_settings=settings))

    settings = {"tools": [read_page], "before": [keep_reading], "max_tokens": WINDOW - 64}
    agent = Agent(tmp_path, client(url, 40), system=SYSTEM, **settings)
    agent.say("Call read_page.")

    records = agent.records()
    assert len(pages) == STEPS and any(record.boundary for record in records) and agent.noted("retried") == []
    assert all(record.usage["input"] <= WINDOW - 64 for record in records)
    for before, record in pairwise(records):
        cached = record.usage["cache_read"]
        if record.cache_break is None:  # the server also has the reply that it wrote
            assert record.cached_tokens == before.tokens
            assert before.usage["input"] - 1 <= cached <= before.usage["input"] + before.usage["output"]
        else:  # the system prompt, the tools and the task, which are all of the first request
            assert (record.cache_break, record.cached_tokens) == ("a boundary", records[0].tokens)
            assert cached >= records[0].usage["input"] - TEMPLATE
    # A later digest may also open as the last one did, which the server finds and the records do not claim.
    assert next(r for r in records if r.boundary).usage["cache_read"] <= records[0].usage["input"]


@pytest.mark.parametrize("mode", ["middleware", "astream"])
def test_its_overflow_error_leads_to_one_refit(url, tmp_path, mode):
    agent = Agent(tmp_path, client(url, 4), mode, max_tokens=8_000)
    with pytest.warns(ContextWarning, match="window of 1,024"):
        agent.say(filler(0, 80))
    (record,) = agent.records()
    assert agent.noted("retried") == [1] and record.error is None and record.max_tokens == WINDOW - 4
