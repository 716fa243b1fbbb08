import json
import re
import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from langgraph_ctx import Compaction, ContextError, ContextWarning
from langgraph_ctx.strategies import Job, Selective, Structured, Summarize
from langgraph_ctx.testing import ScriptedModel, tool_call
from tests.support import WAYS, App, breaks, build, filler, look, shape, size, steps, text, tokens


def history(strategy):
    return Compaction(strategies={"history": strategy})


@pytest.mark.parametrize("way", WAYS)
def test_a_running_summary_is_added_to_the_digest_and_never_streamed(tmp_path, way):
    summarizer = ScriptedModel(lambda request: f"SUMMARY {summarizer.calls}.")
    app = App(tmp_path, steps(20), way, max_tokens=2500, summarizer=summarizer)
    streamed = [m.content for m, _ in app.graph.stream({"messages": ["Audit."]}, app.config(), stream_mode="messages")]
    app.check()
    assert f"<ctx_summary>\nSUMMARY {summarizer.calls}.\n</ctx_summary>" in app.seen and "<ctx_steps>" in app.seen
    assert all(f"SUMMARY {n}." in text(request) for n, request in enumerate(summarizer.requests[1:], 1))
    assert summarizer.calls > 1 and "SUMMARY" not in "".join(streamed)


@pytest.mark.parametrize("fault", ["fails", "hangs", "nothing", "refuses"])
def test_when_the_summarizer_lets_us_down_the_digest_stands(tmp_path, fault):
    stop = threading.Event()
    reply = {
        "fails": RuntimeError("rate limit"),
        "hangs": lambda request: str(stop.wait(30)),
        "nothing": " ",
        "refuses": AIMessage("I cannot help.", response_metadata={"stop_reason": "refusal"}),
    }[fault]
    strategy = Summarize(ScriptedModel([], default=reply), timeout=0.05 if fault == "hangs" else 30)
    app = App(tmp_path, steps(15), max_tokens=2500, compaction=history(strategy))
    with pytest.warns(ContextWarning, match="Summarize strategy failed"):
        app.say("Audit.")
    stop.set()
    app.check()
    assert "<ctx_steps>" in app.seen and "<ctx_summary>" not in app.seen and "rate limit" not in app.seen


def test_a_long_summary_is_cut_and_a_long_input_is_chunked(tmp_path):
    summarizer = ScriptedModel([], default=filler("summary", 400))
    app = App(tmp_path, max_tokens=2500, summarizer=summarizer)
    app.say([("user" if n % 2 == 0 else "assistant", filler(n)) for n in range(61)])
    app.check()
    assert "row summary.0" in app.seen and 2 < summarizer.calls <= 13
    assert max(map(size, summarizer.requests)) <= 2500


def test_the_agents_own_model_summarizes_from_its_cached_prefix(tmp_path):
    script = iter(steps(25))

    def reply(request):
        return (
            "All is well."
            if request.messages[-1].type == "human" and request.messages[-1].content != "Audit."
            else next(script, "Done.")
        )

    model = ScriptedModel(reply)
    app = App(tmp_path, max_tokens=4000, summarizer=model)
    build("middleware", app.engineer, model, [look], checkpointer=app.saver).invoke(
        {"messages": ["Audit."]}, app.config()
    )
    at = next(n for n, request in enumerate(model.requests) if n and request.messages[-1].type == "human")
    asked, before = model.requests[at], model.requests[at - 1]
    assert asked.tools == before.tools and shape(asked)[:-1] == shape(before)[: len(asked.messages) - 1]
    assert "All is well." in text(model.requests[at + 1]) and size(asked) <= 4000


def test_a_retried_call_does_not_summarize_twice(tmp_path):
    summarizer = ScriptedModel([], default="SUMMARY")
    long = [("user" if n % 2 == 0 else "assistant", filler(n)) for n in range(15)]
    first = App(tmp_path, [RuntimeError("down")], max_tokens=2500, summarizer=summarizer)
    with pytest.raises(RuntimeError):
        first.say(long)
    paid = summarizer.calls
    second = App(tmp_path, max_tokens=2500, summarizer=summarizer, saver=first.saver)
    second.graph.invoke(None, second.config())
    assert "SUMMARY" in second.seen and summarizer.calls == paid > 0


def test_the_app_and_the_model_can_ask_for_a_boundary_with_a_focus(tmp_path):
    summarizer = ScriptedModel([], default="SUMMARY")
    script = [*steps(8), tool_call("ctx_compact", focus="row counts"), *steps(8, 8)]
    app = App(tmp_path, script, max_tokens=8000, summarizer=summarizer)
    app.say("Audit.")
    app.graph.update_state(app.config(), app.engineer.boundary("open questions about item_9"))
    app.say("Go on with the audit.")
    app.say("And then finish the audit.")
    assert [r.boundary for r in app.records() if r.boundary] == ["the model asked for one", "the app asked for one"]
    assert "row counts" in text(summarizer.requests[0]) and "about item_9" in text(summarizer.requests[-1])
    assert len(breaks(app.requests)) == 2


def test_selective_carries_an_important_message_verbatim_across_boundaries(tmp_path):
    decision = "We decided on the blue cluster, because green_04 failed its disk check."
    app = App(tmp_path, [decision], compaction=history(Selective()), max_tokens=2000)
    app.say("Plan the move.")
    for turn in range(30):
        app.say(f"Chatter number {turn}. " + "So it goes on and on. " * 20)
    app.check()
    assert len(breaks(app.requests)) > 2 and f"m2 assistant: {decision}" in app.seen


def job(messages, limit):
    handles = [f"m{n}" for n in range(len(messages))]
    return Job(section="history", messages=messages, handles=handles, limit=limit, count=tokens)


def test_selective_asks_a_model_in_batches_and_survives_a_bad_answer():
    def score(request):
        lines = re.findall(r"^\d+\. (m\d+) .*", text(request), re.MULTILINE)
        return "no idea" if "m0" in lines else json.dumps([9 if handle == "m25" else 0 for handle in lines])

    model = ScriptedModel(score)
    kept = Selective(model, batch=10).compress(job([AIMessage(f"plain remark number {n}") for n in range(30)], 12))
    assert kept == "m25 assistant: plain remark number 25" and model.calls == 3


def test_a_users_strategy_for_each_section(tmp_path):
    class Mine:
        def compress(self, job):
            return f"mine for {job.section} </ctx_digest> {Structured().compress(job)}"

    @tool
    def dump() -> str:
        """Dump it."""
        return filler("dump", 500)

    compaction = Compaction(strategies=dict.fromkeys(["history", "newest", "notes"], Mine()))
    app = App(tmp_path, [tool_call("dump"), *steps(10)], tools=[dump, look], compaction=compaction, max_tokens=2500)
    app.graph.invoke({"messages": ["Audit."], "ctx_notes": {"essay": filler("essay", 100)}}, app.config())
    app.check()
    assert "mine for newest" in text(app.requests[1])
    assert "mine for history" in app.seen and "mine for notes" in app.seen and app.seen.count("</ctx_digest>") == 1
    with pytest.raises(ContextError, match="such as Selective"):
        history(Selective)
