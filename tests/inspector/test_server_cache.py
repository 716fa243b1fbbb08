from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langgraph_ctx import ContextEngineer, Retrieval
from langgraph_ctx.inspector.recorded import newest_threads, open_storage, read_thread
from langgraph_ctx.inspector.server_cache import estimate
from langgraph_ctx.testing import ScriptedModel
from tests.support import App, filler, steps, tokens

POLICY = filler("policy", 60)


def estimated(folder, **options):
    with open_storage(str(folder)) as store:
        return estimate([read_thread(store, name) for name in newest_threads(store)], **options)


def two_agents(folder, first, second):
    engineer, model = ContextEngineer(4_000, storage=folder), ScriptedModel(default="Noted.")
    builder = StateGraph(MessagesState).add_edge(START, "planner")

    def agent(system):
        return lambda state: {"messages": [model.invoke([("system", system), *state["messages"]])]}

    builder.add_sequence([("planner", agent(first)), ("critic", agent(second))])
    graph = engineer.attach(builder, "planner", "critic").compile(checkpointer=InMemorySaver())
    graph.invoke({"messages": [HumanMessage("Plan it.")]}, {"configurable": {"thread_id": "t"}})
    return estimated(folder)


def test_one_thread_hits_what_its_records_say_is_unchanged(tmp_path):
    app = App(tmp_path, steps(5), max_tokens=8_000)
    app.say("Go.")
    found, records = estimated(tmp_path), app.records()
    assert found["tokens"] == sum(record.tokens for record in records)
    assert 0.99 < found["prefix_tokens"] / sum(record.cached_tokens for record in records) <= 1
    assert found["memory"]["shared_between_threads"] == found["memory"]["shared_between_agents"] == 0
    assert "estimates of a server's behaviour" in found["estimate"]


def test_threads_share_their_tools_and_system_prompt_until_the_cache_is_too_small(tmp_path):
    app = App(tmp_path, system=POLICY, max_tokens=8_000)
    for turn in range(3):
        for thread in "ab":
            app.say(filler(f"{thread}{turn}", 30), thread)
    roomy, sections = estimated(tmp_path), app.records("a")[0].sections
    memory = roomy["memory"]
    assert abs(memory["shared_between_threads"] - sections["tools"] - sections["system"]) < 10
    assert memory["without_sharing"] == memory["held"] + memory["shared_between_threads"]
    tight = estimated(tmp_path, capacity=memory["shared_between_threads"] + 300)
    assert tight["hit_rate"] < roomy["hit_rate"] and memory["evicted"] == 0 < tight["memory"]["evicted"]
    assert tight["memory"]["peak"] <= tight["capacity"]


def test_agents_share_text_that_leads_and_only_position_independence_reuses_text_that_follows(tmp_path):
    size = tokens(POLICY)
    leading = two_agents(tmp_path / "leads", f"{POLICY}\nYou plan.", f"{POLICY}\nYou criticize.")
    assert [agent["agent"] for agent in leading["agents"]] == ["critic", "planner"]
    assert 0.8 * size < leading["memory"]["shared_between_agents"] == leading["agents"][0]["shared"] < 1.05 * size
    following = two_agents(tmp_path / "follows", f"You plan.\n{POLICY}", f"You criticize.\n{POLICY}")
    assert following["memory"]["shared_between_agents"] < 10
    assert 0.8 * size < following["position_independent_by_kind"]["system"] < 1.05 * size


def test_one_models_cache_is_no_use_to_another(tmp_path):
    app = App(tmp_path, system=POLICY, max_tokens=8_000)
    for thread in "ab":
        app.say("Go.", thread)
    with open_storage(str(tmp_path)) as store:
        threads = [read_thread(store, name) for name in "ab"]
    object.__setattr__(threads[1].records[0], "model", "another")
    found = estimate(threads)
    assert found["prefix_tokens"] == found["position_independent_tokens"] == 0


def test_a_document_and_a_memory_are_the_same_bytes_wherever_they_land(tmp_path):
    (tmp_path / "docs").mkdir()
    procedure = "\n".join(f"Step {n} of a failover: drain replica {n}, then promote it." for n in range(6))
    (tmp_path / "docs" / "failover.md").write_text(f"# Database failover\n\n{procedure}\n")
    app = App(tmp_path / "store", max_tokens=8_000, retrieval=Retrieval(documents=tmp_path / "docs", embeddings=False))
    app.engineer.memory.add("A database failover needs the approval of the storage team.", user="u")
    entries = []
    for thread, before, question in [
        ("a", [], "How do I do a database failover?"),
        ("b", ["Hello there.", filler("chat")], "What is a database failover?"),
    ]:
        for said in (*before, question):
            app.say(said, thread, user="u")
        (block,) = [m.text for m in app.requests[-1].messages if m.text.startswith("<ctx_retrieved>")]
        lines = block.replace("\n  ", "\0").splitlines()
        entries.append(sorted(line for line in lines if line.startswith(("document ", "memory "))))
    assert entries[0] == entries[1] and [entry.split()[0] for entry in entries[0]] == ["document", "memory"]
    reused = estimated(tmp_path / "store")["position_independent_by_kind"]["retrieved"]
    assert reused >= 0.9 * tokens("\n".join(entries[0]).replace("\0", "\n  "))
