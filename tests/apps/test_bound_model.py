"""`engineer.bind` where no node is attached."""

import asyncio
import warnings

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel

from langgraph_ctx import ContextEngineer, ContextWarning
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.apps.work import CONFIG, at_both_budgets, cached_share, check, engineer_for, search_tool, shown_results
from tests.providers.strict_server import StrictServer
from tests.support import WORDS_ALONE, filler, look, names, size, text

pytestmark = pytest.mark.filterwarnings("error::langgraph_ctx.ContextWarning")
LONG = [HumanMessage(filler(n, 60)) for n in range(30)]


def searches(times):
    return [tool_call("search", topic=f"topic{n}") for n in range(times)]


def functional_app(engineer, model, search, saver):
    tools = {tool.name: tool for tool in (search, *engineer.tools)}
    bound = engineer.bind(model).bind_tools(list(tools.values()))

    @task
    def call_model(messages):
        return bound.invoke([SystemMessage("You are on call."), *messages])

    @task
    def call_tool(call):
        return tools[call["name"]].invoke(call)

    @entrypoint(checkpointer=saver)
    def agent(words, previous=None):
        messages = [*(previous or []), HumanMessage(words)]
        while (reply := call_model(messages).result()).tool_calls:
            messages += [reply, *(call_tool(call).result() for call in reply.tool_calls)]
        return [*messages, reply]

    return agent


@at_both_budgets
def test_a_functional_app_holds_the_budget_keeps_its_notes_and_opens_its_handles(tmp_path, budget):
    def open_first(request):
        shown.extend(shown_results(request)[0])
        return tool_call("ctx_recall", handle=shown[0])

    noting = tool_call("ctx_note", key="plan", text="Count twice.")
    model = ScriptedModel(
        [noting, *searches(12), "Done.", *searches(12), open_first, tool_call("ctx_recall", query="topic1"), "Done."]
    )
    saver, search, shown = InMemorySaver(), search_tool(budget), []
    for words in ("Study the market.", "Go on with the rest."):
        engineer = engineer_for(tmp_path, budget)
        messages = functional_app(engineer, model, search, saver).invoke(words, CONFIG)
    check(engineer, model, boundaries=2)
    assert cached_share(model) > 0.6 and "plan: Count twice." in text(model.requests[-1])
    assert f" {shown[1]}\nrow" in messages[-4].text and "RESULT 1 topic1" in messages[-2].text
    assert sum(message.text.startswith("RESULT") for message in messages) == 24


class Research(MessagesState):
    raw_notes: list


@pytest.mark.parametrize("with_ours", [False, True])
def test_a_nodes_other_code_has_every_message_and_the_model_only_tools_that_run(tmp_path, with_ours):
    engineer, model, search = engineer_for(tmp_path), ScriptedModel([*searches(24), "Done."]), search_tool()
    bound = engineer.bind(model, [search])

    def research(state):
        findings = [message.text for message in state["messages"] if message.type == "tool"]
        return {"messages": [bound.invoke(state["messages"])], "raw_notes": findings}

    builder = StateGraph(Research).add_node(research).add_node("tools", ToolNode([search, *engineer.tools * with_ours]))
    builder.add_edge(START, "research").add_conditional_edges("research", tools_condition).add_edge("tools", "research")
    state = builder.compile(checkpointer=InMemorySaver()).invoke({"messages": ["Study the market."]}, CONFIG)
    check(engineer, model, boundaries=2)
    assert len(state["raw_notes"]) == 24 and ("ctx_recall" in names(model.requests[-1])) == with_ours


class Verdict(BaseModel):
    """Whether all is in order."""

    fine: bool


def test_structured_output_and_retries_hold_the_budget_and_are_recorded(tmp_path):
    engineer, model = engineer_for(tmp_path), ScriptedModel([TimeoutError(), tool_call("Verdict", fine=True)])
    judge = (
        engineer.bind(model)
        .with_structured_output(Verdict)
        .with_retry(wait_exponential_jitter=False, stop_after_attempt=2)
    )
    assert judge.invoke(LONG, CONFIG) == Verdict(fine=True)
    assert max(map(size, model.requests)) <= 12_000 and engineer.records("t")[-1].reply


def test_every_way_to_call_a_chat_model_holds_the_budget_with_no_store_or_thread():
    async def streamed():
        return "".join([chunk.text async for chunk in bound.astream(LONG)])

    model = ScriptedModel(default="All in order.", profile={"max_input_tokens": 99_000})
    bound = ContextEngineer(12_000, retrieval=WORDS_ALONE).bind(model)
    replies = [
        bound.invoke(LONG).text,
        asyncio.run(bound.ainvoke(LONG)).text,
        "".join(chunk.text for chunk in bound.stream(LONG)),
        asyncio.run(streamed()),
        bound.batch([LONG])[0].text,
        bound.generate([LONG]).generations[0][0].text,
        bound.bind(stop=["x"]).with_config(tags=["a"]).invoke(LONG).text,
    ]
    assert replies == ["All in order."] * 7 and max(map(size, model.requests)) <= 12_000
    assert isinstance(bound, BaseChatModel) and bound.profile == model.profile


def test_it_takes_parallel_tool_calls_by_name_only_if_its_model_does(tmp_path):
    from langgraph_supervisor.supervisor import _supports_disable_parallel_tool_calls as asks

    engineer = engineer_for(tmp_path)
    assert asks(engineer.bind(ChatOpenAI(api_key="none"))) and not asks(engineer.bind(ScriptedModel()))


@pytest.mark.parametrize("with_middleware", [False, True])
def test_in_create_agent_each_call_is_streamed_and_recorded_once(tmp_path, with_middleware):
    engineer, model = engineer_for(tmp_path), ScriptedModel([tool_call("look", what="1"), "All in order."])
    agent = create_agent(
        engineer.bind(model), [look], middleware=[engineer.middleware()] * with_middleware, checkpointer=InMemorySaver()
    )
    chunks = [chunk for chunk, _ in agent.stream({"messages": LONG}, CONFIG, stream_mode="messages")]
    assert "".join(chunk.text for chunk in chunks if chunk.type != "tool") == "All in order."
    check(engineer, model, boundaries=1)


def test_two_users_without_a_thread_share_nothing(tmp_path):
    engineer, model = engineer_for(tmp_path), ScriptedModel(default="Noted.")
    engineer.memory.add("The cat is called Quince.", user="ada")
    for user in ("ada", "bo"):
        engineer.bind(model).invoke("What is the cat called?", {"configurable": {"user_id": user}})
    assert ["Quince" in text(request) for request in model.requests] == [True, False]


def attached(engineer, node):
    builder = StateGraph(MessagesState).add_node("agent", node).add_edge(START, "agent")
    return engineer.attach(builder, "agent").compile(checkpointer=InMemorySaver())


def test_calls_side_by_side_in_an_attached_node_keep_their_own_prompts_and_records(tmp_path):
    # The warning depends on which call ends last. A mark cannot silence it: the module's mark wins over a test's.
    warnings.filterwarnings("ignore", "The system prompt of node")
    engineer, model = engineer_for(tmp_path), ScriptedModel(lambda request: request.messages[0].text)
    bound, personas = engineer.bind(model), [f"persona{n}" for n in range(5)]

    async def panel(state):
        return {
            "messages": await asyncio.gather(
                *(bound.ainvoke([SystemMessage(one), *state["messages"]]) for one in personas)
            )
        }

    graph = attached(engineer, panel)
    for turn in range(4):
        state = asyncio.run(graph.ainvoke({"messages": LONG[turn * 6 : turn * 6 + 6]}, CONFIG))
        assert [message.text for message in state["messages"][-5:]] == personas
    check(engineer, model, boundaries=1)


def test_an_attached_node_may_run_a_tool_loop_of_its_own(tmp_path):
    engineer, model, search = engineer_for(tmp_path), ScriptedModel([*searches(14), "Done."]), search_tool()
    bound = engineer.bind(model, [search])

    def loop(state):
        new = []
        while (reply := bound.invoke([*state["messages"], *new])).tool_calls:
            new += [reply, search.invoke(reply.tool_calls[0])]
        return {"messages": [*new, reply]}

    assert len(attached(engineer, loop).invoke({"messages": ["Study the market."]}, CONFIG)["messages"]) == 30
    check(engineer, model, boundaries=1)


def test_a_side_call_gets_no_prompt_or_memory_and_holds_the_budget(tmp_path):
    (tmp_path / "prompt.md").write_text("Always answer in French.")
    engineer, model = engineer_for(tmp_path, prompt=tmp_path / "prompt.md"), ScriptedModel(default="Bon.")
    engineer.memory.add("The cat is called Quince.", user="ada")
    bound, question = engineer.bind(model), "Is this spam: what is the cat called?"

    def node(state):
        bound.invoke(question)
        bound.invoke([*LONG, HumanMessage(question)])
        return {"messages": [bound.invoke(state["messages"])]}

    attached(engineer, node).invoke({"messages": ["Hello."]}, {"configurable": {"thread_id": "t", "user_id": "ada"}})
    short, long, agents = model.requests
    assert [message.text for message in short.messages] == [question] and "French" in text(agents)
    assert size(long) <= 12_000 and "French" not in text(long) and "Quince" not in text(long)


def test_a_closing_system_message_stays_last(tmp_path):
    engineer, model = engineer_for(tmp_path), ScriptedModel(default="FINISH")
    engineer.bind(model).invoke([*LONG, SystemMessage("Now choose.")], CONFIG)
    assert model.requests[0].messages[-1].text == "Now choose." and size(model.requests[0]) <= 12_000
    assert text(engineer.rebuild(engineer.records("t")[0])) == text(model.requests[0])


def test_a_prompt_that_stands_alone_is_cut_only_to_the_budget_and_with_a_warning(tmp_path):
    model = ScriptedModel(default="Written.")
    bound = engineer_for(tmp_path).bind(model)
    bound.invoke(filler(1, 550))
    with pytest.warns(ContextWarning, match="no ctx_recall to read the rest"):
        bound.invoke(filler(2, 900))
    assert model.requests[0].messages[0].text == filler(1, 550) and 10_500 < size(model.requests[1]) <= 12_000


def test_tools_that_the_model_had_already_count(tmp_path):
    tools = [{"type": "function", "function": {"name": f"t{n}", "description": filler(n, 30)}} for n in range(12)]
    model = ScriptedModel(default="Done.")
    engineer_for(tmp_path).bind(model.bind_tools(tools)).invoke(LONG[:9], CONFIG)
    assert size(model.requests[0]) <= 12_000 and len(names(model.requests[0])) == 12


@pytest.mark.parametrize("given", ["the call", "its arguments"])
def test_our_tools_serve_the_model_that_called_them_not_the_latest(tmp_path, given):
    def reply(request):
        topic = request.messages[0].text
        return tool_call("ctx_note", key="plan", text=f"plan for {topic}") if len(request.messages) == 1 else "Done."

    engineer, model = engineer_for(tmp_path), ScriptedModel(reply)
    bound, note = engineer.bind(model, [look, *engineer.tools]), {one.name: one for one in engineer.tools}["ctx_note"]

    @entrypoint(checkpointer=InMemorySaver())
    def study(topics):
        replies = {topic: bound.invoke(topic) for topic in topics}
        engineer.bind(ScriptedModel(default="Safe.")).invoke("Are these calls safe?")
        for topic, made in replies.items():
            (call,) = made.tool_calls
            note.invoke(call if given == "the call" else call["args"])
            bound.invoke([topic, made, ToolMessage("Saved.", tool_call_id=call["id"]), *LONG])

    study.invoke(["cats", "dogs"], CONFIG)
    cats, dogs = map(text, model.requests[2:])
    assert "plan: plan for cats" in cats and "plan: plan for dogs" in dogs


def test_a_functional_app_has_a_transcript_and_can_be_scrubbed(tmp_path):
    engineer = engineer_for(tmp_path)
    app = functional_app(engineer, ScriptedModel(["Hello."]), search_tool(), InMemorySaver())
    app.invoke("Hi.", CONFIG)
    assert [message.text for message in engineer.transcript(app, CONFIG)] == ["Hi.", "Hello."]
    engineer.scrub(app, CONFIG, "Hi")
    assert [message.text for message in engineer.transcript(app, CONFIG)] == ["[removed].", "Hello."]


def test_options_outlast_the_middleware_and_a_tool_choice_only_its_tools(tmp_path):
    with StrictServer() as server:
        engineer = engineer_for(tmp_path)
        bound = engineer.bind(server.openai(), stop=["END"])
        agent = create_agent(bound, [look], middleware=[engineer.middleware()], checkpointer=InMemorySaver())
        agent.invoke({"messages": ["Hi."]}, CONFIG)
        bound.bind_tools([look], tool_choice="look").bind_tools([search_tool()]).invoke("Hi.")
        server.shutdown()
    assert [(seen.body["stop"], seen.body.get("tool_choice")) for seen in server.seen] == [(["END"], None)] * 2
