"""Swarms and supervisors, whose agents start with empty state at every handoff."""

import asyncio
from itertools import count

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.apps.work import CONFIG, at_both_budgets, cached_share, check, engineer_for, search_tool, shown_results
from tests.support import filler, names, stored_bytes, text

pytestmark = pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning", "ignore:create_react_agent")
NOTE = "Refund only after the warehouse confirms."


def searches(times, start=0):
    return [tool_call("search", topic=f"topic{n}") for n in range(start, start + times)]


def swarm(engineer, ann, bob, saver=None, budget=12_000):
    search = search_tool(budget)
    agents = [
        create_agent(
            model, [search, create_handoff_tool(agent_name=other)], name=name, middleware=[engineer.middleware()]
        )
        for name, other, model in (("ann", "bob", ann), ("bob", "ann", bob))
    ]
    return create_swarm(agents, default_active_agent="ann").compile(checkpointer=saver or InMemorySaver())


@at_both_budgets
def test_a_swarm_keeps_its_windows_across_handoffs_and_restarts(tmp_path, budget):
    ann = ScriptedModel([reply for n in range(8) for reply in (*searches(1, n), tool_call("transfer_to_bob"), "Done.")])
    bob = ScriptedModel([reply for n in range(8) for reply in (*searches(2, n), tool_call("transfer_to_ann"))])
    saver = InMemorySaver()
    for turn in range(8):
        engineer = engineer_for(tmp_path, budget)
        state = swarm(engineer, ann, bob, saver, budget).invoke({"messages": [f"Look into item {turn}."]}, CONFIG)
    check(engineer, ann, bob)
    assert sum(bool(record.boundary) for record in engineer.records("t")) <= 9 and cached_share(ann, bob) > 0.65
    assert len(state["messages"]) == 8 * 12 and "ctx_digest" not in str(state)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_note_outlasts_handoffs_but_not_a_fork_from_before_it(tmp_path, mode):
    noting = tool_call("ctx_note", key="plan", text=NOTE)
    ann = ScriptedModel(["Hello.", noting, tool_call("transfer_to_bob")], default="Done.")
    bob = ScriptedModel(["Done.", *searches(14)], default="Done.")
    graph = swarm(engineer_for(tmp_path), ann, bob)

    def say(words, config=CONFIG):
        given = {"messages": [words]}
        return graph.invoke(given, config) if mode == "sync" else asyncio.run(graph.ainvoke(given, config))

    say("Handle ticket 7.")
    before = graph.get_state(CONFIG).config
    say("Plan the refund.")
    say("Study the market.")
    assert f"<ctx_notes>\nplan: {NOTE}" in text(bob.requests[-1])
    say("Take another way.", before)
    assert NOTE not in text(ann.requests[-1])


def test_a_handle_from_one_agents_digest_opens_for_another(tmp_path):
    def open_anns(request):
        return tool_call("ctx_recall", handle=shown_results(ann.requests[-1])[0][0])

    ann = ScriptedModel([*searches(14), tool_call("transfer_to_bob")])
    bob = ScriptedModel([open_anns, "Done."])
    swarm(engineer_for(tmp_path), ann, bob).invoke({"messages": ["Look into it."]}, CONFIG)
    assert f" {shown_results(ann.requests[-1])[0][1]}\nrow" in bob.requests[-1].messages[-1].text


def test_what_a_swarm_keeps_is_redacted_and_can_be_scrubbed_and_forgotten(tmp_path):
    engineer = engineer_for(tmp_path, redact=lambda words: words.replace("quince", "***"))
    noting = tool_call("ctx_note", key="words", text="quince and marmalade")
    ann = ScriptedModel([noting, *searches(14), tool_call("search", topic="quince " * 9000)], default="Done.")
    graph = swarm(engineer, ann, ScriptedModel())
    graph.invoke({"messages": ["Always use the words quince and marmalade."]}, CONFIG)
    assert b"quince" not in stored_bytes(tmp_path)
    engineer.scrub(graph, CONFIG, "marmalade")
    graph.invoke({"messages": ["Go on."]}, CONFIG)
    assert b"marmalade" not in stored_bytes(tmp_path) and "words: *** and [removed]" in text(ann.requests[-1])
    engineer.forget(thread="t", graph=graph, checkpoints=True)
    assert b"RESULT" not in stored_bytes(tmp_path) and graph.get_state(CONFIG).values == {}


def boss(request):
    return tool_call("transfer_to_worker") if request.messages[-1].text.startswith("Look into") else "Relayed."


def working(searches_a_turn):
    serial = count()

    def reply(request):
        number = next(serial)
        return "Found it." if number % (searches_a_turn + 1) == searches_a_turn else searches(1, number)[0]

    return ScriptedModel(reply)


@at_both_budgets
@pytest.mark.parametrize("output_mode", ["full_history", "last_message"])
def test_a_supervisor_takes_a_bound_model(tmp_path, budget, output_mode):
    engineer, model = engineer_for(tmp_path, budget), ScriptedModel(boss)
    worker_model = working(3 if output_mode == "full_history" else 12)
    worker = create_agent(worker_model, [search_tool(budget)], name="worker", middleware=[engineer.middleware()])
    builder = create_supervisor([worker], model=engineer.bind(model), tools=engineer.tools, output_mode=output_mode)
    graph = builder.compile(checkpointer=InMemorySaver())
    for turn in range(7 if output_mode == "full_history" else 3):
        graph.invoke({"messages": [f"Look into item {turn}."]}, CONFIG)
    check(engineer, model, worker_model)
    assert {"transfer_to_worker", "ctx_recall"} <= set(names(model.requests[-1]))


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_worker_reads_and_opens_the_digest_of_an_attached_supervisor(tmp_path, durability):
    opened, serial = [], count()

    def work(request):
        last = request.messages[-1]
        if last.name == "ctx_recall":
            opened.append(last.text)
            return tool_call("ctx_recall", query="topic0") if len(opened) == 2 else "Found it."
        if shown_results(request) and len(opened) < 2:
            shown.append(shown_results(request)[0])
            return tool_call("ctx_recall", handle=shown[-1][0])
        return "Found it." if last.name == "search" else searches(1, next(serial))[0]

    engineer, model, shown = engineer_for(tmp_path), ScriptedModel(work), []
    roomy = engineer_for(tmp_path, 30_000)  # so that the only digest is the supervisor's
    worker = create_agent(model, [search_tool(24_000)], name="worker", middleware=[roomy.middleware()])
    builder = create_supervisor([worker], model=ScriptedModel(boss), output_mode="full_history")
    graph = engineer.attach(builder, "supervisor").compile(checkpointer=InMemorySaver())
    for turn in range(12):
        graph.invoke({"messages": [f"Look into item {turn}."]}, CONFIG, durability=durability)
    assert not any("&lt;ctx_" in text(request) or text(request).count("<ctx_digest>") > 1 for request in model.requests)
    assert "ctx_digest" not in str(engineer.transcript(graph, CONFIG))
    assert len(shown) == 2 and all(len(handle) < 4 for handle, _ in shown)
    assert all(f" {topic}\nrow" in answer for (_, topic), answer in zip(shown, opened, strict=False))
    assert "RESULT 0 topic0" in opened[2]


def test_a_supervisor_with_a_bound_model_may_name_its_agents_inline(tmp_path):
    engineer, model = engineer_for(tmp_path), ScriptedModel(boss)
    worker = create_agent(working(1), [search_tool()], name="worker")
    team = create_supervisor([worker], model=engineer.bind(model), include_agent_name="inline").compile()
    assert team.invoke({"messages": ["Look into it."]}, CONFIG)["messages"][-1].text == "Relayed."
    assert "<name>worker</name>" in text(model.requests[-1])


@pytest.mark.parametrize(
    "again", [None, {"messages": [HumanMessage("Do not refund it.", id="q")]}], ids=["regenerated", "edited"]
)
def test_a_note_stays_with_the_answer_that_made_it(tmp_path, again):
    ann = ScriptedModel([tool_call("ctx_note", key="plan", text=NOTE)], default="Done.")
    graph = swarm(engineer_for(tmp_path), ann, ScriptedModel())
    graph.invoke({"messages": [HumanMessage("Refund order 7.", id="q")]}, CONFIG)
    answered, asked, _ = graph.get_state_history(CONFIG)
    graph.invoke(again, asked.config)
    graph.invoke({"messages": ["Go on."]}, CONFIG)
    assert all(NOTE not in text(request) for request in ann.requests[2:])
    graph.invoke({"messages": ["Go on."]}, answered.config)
    for turn in range(4):
        graph.invoke({"messages": [filler(turn, 300)]}, CONFIG)
    assert f"<ctx_notes>\nplan: {NOTE}" in text(ann.requests[-1])
