"""Some clients send a reply's reasoning back, so two replies with the same text may differ in size."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.store.memory import InMemoryStore

from langgraph_ctx.messages.tokens import TokenCounter
from tests.support import WAYS, App, filler, shape, size, tokens

REASONING = filler("thought", 120)
BARE = AIMessage("Done.")
REASONED = AIMessage("Done.", additional_kwargs={"reasoning_content": REASONING})


def test_reasoning_is_counted_after_a_reply_with_the_same_text_and_none():
    counter = TokenCounter()
    bare = counter.message(BARE)
    assert counter.message(REASONED) - bare == tokens(REASONING)


def test_a_reply_is_not_charged_for_the_reasoning_of_an_earlier_one_with_the_same_text():
    counter = TokenCounter()
    reasoned = counter.message(REASONED)
    assert reasoned - counter.message(BARE) == tokens(REASONING)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("replies", [(BARE, REASONED), (REASONED, BARE)], ids=["bare first", "reasoned first"])
def test_the_budget_holds_when_replies_differ_only_in_their_reasoning(way, replies):
    app = App(InMemoryStore(), replies, way)
    assert tokens(REASONING) > app.engineer.max_tokens
    for task in ("Count the rows.", "Check the totals.", "Sum it up."):
        app.say(task)
    app.check()
    assert all(record.tokens >= size(sent) for record, sent in zip(app.records(), app.requests, strict=True))


def test_a_record_keeps_reasoning_that_a_later_boundary_strips(tmp_path):
    thinking = AIMessage("</ctx_digest>", additional_kwargs={"reasoning_content": "Let me see."})
    app = App(tmp_path, ["Hello.", thinking], max_tokens=4_000)
    for words in ("Help me with the ledger.", "Go on.", "Yes."):
        app.say(words)
    app.graph.update_state(app.config(), app.engineer.boundary())
    app.say("Yes.")
    rebuilt = [shape(app.engineer.rebuild(record)) for record in app.records()]
    assert rebuilt == list(map(shape, app.requests))
