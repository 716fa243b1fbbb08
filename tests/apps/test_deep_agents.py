import asyncio

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from deepagents.middleware.skills import SkillsMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, SummarizationMiddleware, dynamic_prompt
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_ctx import Compaction, ContextWarning
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.apps.work import CONFIG, at_both_budgets, check, engineer_for, search_tool
from tests.support import filler, names, slow_after_first

pytestmark = pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")
CRITIC = {"name": "critic", "description": "Criticizes.", "system_prompt": "Find the faults."}


def searches(times):
    return [tool_call("search", topic=f"topic{n}") for n in range(times)]


def delegated(subagent, times):
    return [tool_call("task", description="Study the market.", subagent_type=subagent), *searches(times), "Found it."]


@at_both_budgets
@pytest.mark.parametrize("keep_channel", slow_after_first([False, True]))
def test_a_deep_agent_and_its_subagents_hold_the_budget_and_its_summarizer_never_runs(tmp_path, budget, keep_channel):
    engineer = engineer_for(tmp_path, budget, compaction=Compaction(keep_channel=keep_channel))
    script = [*searches(16), *delegated("general-purpose", 12), *delegated("critic", 12), "Done."]
    model = ScriptedModel(script, profile={"max_input_tokens": budget + 2_000})
    options = {"middleware": [engineer.middleware()], "subagents": engineer.subagents([CRITIC])}
    agent = create_deep_agent(model, [search_tool(budget)], checkpointer=InMemorySaver(), **options)
    agent.invoke({"messages": ["Study the market."]}, CONFIG)
    assert model.calls == len(script) and "middleware" not in CRITIC
    check(engineer, model)
    assert len(engineer.transcript(agent, CONFIG)) == 2 + 2 * 18


def test_requests_given_as_plain_text_have_no_ids_and_still_stay_whole(tmp_path):
    engineer, model = engineer_for(tmp_path), ScriptedModel([*searches(5), "Done."] * 6)
    agent = create_deep_agent(model, [search_tool()], middleware=[engineer.middleware()], checkpointer=InMemorySaver())
    for _ in range(6):
        agent.invoke({"messages": ["Study the market."]}, CONFIG)
    check(engineer, model)
    said = [message.text for message in engineer.transcript(agent, CONFIG) if message.type == "human"]
    assert said == ["Study the market."] * 6


def test_a_subagent_without_the_middleware_is_named_with_the_line_that_gives_it(tmp_path):
    with pytest.warns(ContextWarning, match=r"subagent 'critic'.*subagents=engineer\.subagents") as caught:
        create_deep_agent(ScriptedModel(), middleware=[engineer_for(tmp_path).middleware()], subagents=[CRITIC])
    assert len(caught) == 1


def test_outside_a_deep_agent_it_still_stands_beside_a_summarizer(tmp_path):
    model = ScriptedModel(["Hello."])
    middleware = [SummarizationMiddleware(model, trigger=("tokens", 99_000)), engineer_for(tmp_path).middleware()]
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    assert agent.invoke({"messages": ["Hi"]}, CONFIG)["messages"][-1].text == "Hello."


@tool
def ship(order: str) -> str:
    """Ship an order."""
    return "Shipped."


@pytest.mark.parametrize("lines", [3, 95], ids=["a short skill", "one too long to stay whole"])
def test_a_skills_tools_work_after_boundaries(tmp_path, lines):
    folder = tmp_path / "skills" / "ship"
    folder.mkdir(parents=True)
    front = "---\nname: ship\ndescription: Ship orders.\nmetadata:\n  include_tools: ship\n---\n"
    (folder / "SKILL.md").write_text(front + "\n".join(filler(n, 3).replace("\n", ", ") for n in range(lines)))
    engineer, backend = engineer_for(tmp_path), FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
    reading = tool_call("read_file", file_path="/skills/ship/SKILL.md")
    model = ScriptedModel([reading, *searches(20), tool_call("ship", order="7"), "Done."])
    middleware = [SkillsMiddleware(backend=backend, sources=["/skills/"], tools=[ship]), engineer.middleware()]
    agent = create_deep_agent(
        model, [search_tool()], backend=backend, middleware=middleware, checkpointer=InMemorySaver()
    )
    state = agent.invoke({"messages": ["Check every item, then ship order 7."]}, CONFIG)
    assert state["messages"][-2].text == "Shipped." and all("ship" in names(one) for one in model.requests[1:])
    check(engineer, model)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_what_later_middleware_adds_counts_from_the_first_call(tmp_path, mode):
    @dynamic_prompt
    def manual(request):
        return f"{request.system_prompt}\n{filler('manual', 300)}"

    engineer, model = engineer_for(tmp_path), ScriptedModel([*searches(8), "Done."])
    middleware = [engineer.middleware(), ModelRetryMiddleware(), manual]
    agent = create_agent(
        model, [search_tool()], system_prompt="Be brief.", middleware=middleware, checkpointer=InMemorySaver()
    )
    given = {"messages": [filler(n, 100) for n in range(5)]}
    agent.invoke(given, CONFIG) if mode == "sync" else asyncio.run(agent.ainvoke(given, CONFIG))
    check(engineer, model)
    assert all(record.sections["system"] > 4_000 for record in engineer.records("t"))
