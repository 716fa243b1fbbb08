import asyncio
import sqlite3
import sys
import threading
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from langgraph_ctx import ContextError
from langgraph_ctx.evaluation import evaluate
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import look


def recite(request):
    return " ".join(m.text for m in request.messages if m.type == "human")


def reciter(**options):
    return create_agent(ScriptedModel(recite), [look], **options)


async def async_function(inputs):
    return await ScriptedModel(recite).ainvoke(inputs["messages"])


async def async_node(state):
    return {"messages": [await async_function(state)]}


@wrap_model_call
def sync_only(request, handler):
    return handler(request)


TARGETS = {
    "graph": reciter(),
    "factory": lambda: reciter(),
    "factory with config": lambda config: reciter(),
    "sync-only graph": reciter(middleware=[sync_only]),
    "async-only builder": StateGraph(MessagesState).add_node(async_node).add_edge(START, "async_node"),
    "function": lambda inputs: {"answer": ScriptedModel(recite).invoke(inputs["messages"]).text},
    "async function": async_function,
    "chat model": ScriptedModel(recite),
}


@pytest.mark.parametrize("name", TARGETS)
def test_every_kind_of_target_holds_a_conversation_and_is_watched(name):
    case = {
        "history": [{"role": "user", "content": "zero"}, {"role": "assistant", "content": "ok"}],
        "turns": [{"query": "one", "expected_response": "zero one"}, "two"],
        "expected_response": "zero one two",
        "expected_visible": "zero",
        "within_budget": 500,
    }
    report = evaluate([case], TARGETS[name], repeats=2)
    report.check()
    assert [(len(result.checks), result.usage["calls"]) for result in report.results] == [(4, 2)] * 2


def test_it_runs_inside_an_event_loop():
    async def main():
        return evaluate([{"query": "a", "expected_response": "a"}], async_function)

    assert asyncio.run(main())


def test_the_apps_checkpointer_is_left_alone():
    saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))
    assert evaluate([{"turns": ["a", "b"], "expected_response": "a b"}], reciter(checkpointer=saver))
    assert list(saver.list(None)) == []


@tool
def restart(service: str) -> str:
    """Restart a service."""
    return "restarted" if interrupt(f"Restart {service}?") else "refused"


@pytest.mark.parametrize(("answer", "reply"), [(True, "restarted"), (False, "refused")])
def test_an_interrupt_is_resumed_and_its_tool_counts_once(answer, reply):
    model = ScriptedModel([tool_call("restart", service="db"), lambda request: request.messages[-1].text])
    turns = [{"query": "Go", "expected_tool": "restart"}, {"resume": answer, "expected_tool": None}]
    evaluate([{"turns": turns, "expected_response": reply}], create_agent(model, [restart])).check()


def test_a_static_interrupt_is_resumed_and_a_missing_one_is_a_wrong_answer():
    case = {"turns": ["Go", {"resume": True}], "expected_response": "Go"}
    assert evaluate([case], reciter(interrupt_before=["model"]))
    report = evaluate([case], reciter())
    assert (report.failed, report.errors) == (1, 0) and "without a pause" in str(report)


class Lookup(TypedDict):
    query: str
    region: str
    answer: str


def lookup(state, runtime, config):
    return {
        "answer": f"{state['query']} {state['region']} {runtime.context['role']} {config['configurable']['user_id']}"
    }


def test_state_context_and_config_reach_a_graph_and_a_misspelt_state_key_stops_the_run():
    graph = StateGraph(Lookup, context_schema=dict).add_node(lookup).add_edge(START, "lookup").compile()
    case = {"query": "q", "state": {"region": "eu"}, "context": {"role": "admin"}, "config": {"user_id": "u"}}
    evaluate([{**case, "expected_response": "q eu admin u"}], graph).check()
    with pytest.raises(ContextError, match=r"no input 'regoin'.*'region'"):
        evaluate([{**case, "state": {"regoin": "eu"}, "expected_response": "x"}], graph)


def test_langsmith_inputs_go_in_as_they_are_or_as_the_question():
    row = {"inputs": {"question": "why"}, "outputs": {"answer": "why"}}
    for target in (reciter(), lambda inputs: inputs.pop("question"), entrypoint()(lambda inputs: inputs["question"])):
        evaluate([row], target, repeats=2).check()
    assert evaluate([{**row, "outputs": {"answer": "other"}}], reciter()).failed == 1


def test_a_hang_an_exit_and_an_exception_each_cost_one_case():
    release, cancelled = threading.Event(), threading.Event()

    async def forever():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def leave():
        sys.exit(3)

    acts = {"hang": release.wait, "await": forever, "exit": sys.exit, "leave": leave, "raise": lambda: 1 / 0}

    def run(*names, **options):
        cases = [{"query": name, "expected_response": "x"} for name in names]
        return evaluate(cases, lambda inputs: acts[inputs["query"]](), **options)

    hung = run("hang", "await", timeout=0.2)
    release.set()
    assert all("within 0.2 s" in result.error for result in hung.results) and cancelled.wait(30)
    report = run("exit", "leave", "raise")
    assert (report.errors, report.failed, report.exit_code) == (3, 0, 2)
    assert "ZeroDivisionError" in report.results[2].error and "test_targets.py, line" in report.results[2].error
