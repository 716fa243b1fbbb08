"""In a graph wired by hand the context node runs before the model's, yet the record is of the call as it was made."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.store.memory import InMemoryStore

from langgraph_ctx import ContextState, Request
from langgraph_ctx.testing import ScriptedModel
from tests.support import SYSTEM, App, look, shape, steps

pytestmark = pytest.mark.parametrize("way", ["node", "nodes"])
both_modes = pytest.mark.parametrize("mode", ["sync", "async"])

USAGE = {"input_tokens": 321, "output_tokens": 7, "total_tokens": 328, "input_token_details": {"cache_read": 300}}


class NamedModel(ScriptedModel):
    @property
    def _identifying_params(self):
        return {"model_name": "scripted-large"}


def review(state: ContextState):
    return {"messages": [HumanMessage("Check the totals twice.")]}


class Wired(App):
    """Its graph has the nodes `between` after the context node, and `ask` makes the model call."""

    def __init__(self, storage, replies, way, *, between=(), ask=None, mode="sync", pause=False, **settings):
        self.reported = []
        super().__init__(storage, way=way, on_record=self.reported.append, **settings)
        self.model = NamedModel(replies, default="Noted.")
        engineer = self.engineer

        def agent(state: ContextState):
            request = engineer.request(state)
            if ask:
                return {"messages": [ask(self.model, request)]}
            return {"messages": [self.model.bind_tools(request.tools).invoke(request.messages)]}

        async def async_agent(state: ContextState):
            request = engineer.request(state)
            return {"messages": [await self.model.bind_tools(request.tools).ainvoke(request.messages)]}

        if way == "node":
            context = [("context", engineer.node(tools=[look], system=SYSTEM))]
        else:
            context = engineer.nodes(tools=[look], system=SYSTEM)
        first, _ = context[0]
        builder = StateGraph(ContextState)
        builder.add_sequence([*context, *between, ("agent", async_agent if mode == "async" else agent)])
        builder.add_node("tools", engineer.tool_node([look])).add_edge("tools", first)
        builder.add_edge(START, first).add_conditional_edges("agent", tools_condition)
        self.graph = builder.compile(self.saver, interrupt_before=["agent"] if pause else None)

    def resume(self):
        return self.graph.invoke(None, self.config())

    def rebuilt(self):
        return [self.engineer.rebuild(record) for record in self.records()]


@both_modes
def test_records_hold_what_a_node_added_between_context_and_model(way, mode):
    app = Wired(InMemoryStore(), steps(10), way, between=[review], mode=mode)
    app.say("Audit the ledger.", mode=mode)
    assert any(record.boundary for record in app.records())
    assert list(map(shape, app.rebuilt())) == list(map(shape, app.requests))
    assert [request.tools for request in app.rebuilt()] == [request.tools for request in app.requests]


def test_a_record_holds_what_the_model_node_added_itself(way):
    def ask(model, request):
        return model.invoke([SystemMessage("Answer in French."), *request.messages])

    app = Wired(InMemoryStore(), [], way, ask=ask)
    app.say("Audit the ledger.")
    [rebuilt] = app.rebuilt()
    assert shape(rebuilt) == shape(app.requests[0])
    assert rebuilt.tools == []


@both_modes
def test_a_record_has_the_usage_that_the_model_reported(way, mode):
    app = Wired(InMemoryStore(), [AIMessage("All in order.", usage_metadata=USAGE)], way, mode=mode)
    app.say("Audit the ledger.", mode=mode)
    assert app.records()[0].usage == {"input": 321, "output": 7, "cache_read": 300, "cache_write": 0}


@both_modes
def test_a_record_names_the_model(way, mode):
    app = Wired(InMemoryStore(), [], way, mode=mode)
    app.say("Audit the ledger.", mode=mode)
    assert app.records()[0].model == "scripted-large"


@both_modes
def test_a_record_points_at_the_reply_that_the_next_request_holds(way, mode):
    app = Wired(InMemoryStore(), ["All in order."], way, mode=mode)
    app.say("Audit the ledger.", mode=mode)
    app.say("Thank you.", mode=mode)
    first, second = app.records()
    held = {part.key: message.text for part, message in zip(second.parts, app.requests[1].messages, strict=True)}
    assert held.get(first.reply) == "All in order."


@both_modes
def test_a_failed_call_is_recorded_with_its_error(way, mode):
    app = Wired(InMemoryStore(), [TimeoutError("the provider is slow")], way, mode=mode)
    with pytest.raises(TimeoutError):
        app.say("Audit the ledger.", mode=mode)
    assert [record.error for record in app.records()] == ["TimeoutError: the provider is slow"]
    assert app.reported == app.records()


def test_a_call_that_succeeds_when_resumed_is_recorded_without_the_error(way):
    app = Wired(InMemoryStore(), [TimeoutError("the provider is slow")], way)
    with pytest.raises(TimeoutError):
        app.say("Audit the ledger.")
    app.resume()
    assert app.records()[-1].error is None
    assert [bool(record.error) for record in app.reported] == [True, False]


@both_modes
def test_on_record_gets_each_calls_finished_record_once(way, mode):
    app = Wired(InMemoryStore(), steps(3), way, between=[review], mode=mode)
    app.say("Audit the ledger.", mode=mode)
    assert [record.call for record in app.reported] == [1, 2, 3, 4]
    assert all(record.reply for record in app.reported)
    assert app.reported == app.records()


def test_on_record_waits_for_the_model_call(way):
    app = Wired(InMemoryStore(), [], way, pause=True)
    app.say("Audit the ledger.")
    assert app.reported == []


def test_a_restart_between_context_and_model_leaves_one_finished_record(way, tmp_path):
    before = Wired(tmp_path, [], way, between=[review], pause=True)
    before.say("Audit the ledger.")
    after = Wired(tmp_path, [AIMessage("Done.", usage_metadata=USAGE)], way, between=[review], saver=before.saver)
    after.resume()
    [record] = after.records()
    assert shape(after.engineer.rebuild(record)) == shape(after.requests[0])
    assert record.usage["input"] == 321
    assert [*before.reported, *after.reported] == [record]


def test_a_restart_between_context_and_model_keeps_the_reason_for_a_boundary(way, tmp_path):
    steady = Wired(tmp_path, steps(4), way)
    steady.say("Audit the ledger.")
    steady.graph.update_state(steady.config(), steady.engineer.boundary())
    before = Wired(tmp_path, [], way, pause=True, saver=steady.saver)
    before.say("Now sum it up.")
    reason = before.records()[-1].boundary
    after = Wired(tmp_path, [], way, saver=steady.saver)
    after.resume()
    assert reason is not None
    assert [record.boundary for record in after.reported] == [reason]


def test_a_node_that_calls_no_langchain_model_is_recorded_with_the_request_that_it_took(way):
    taken = []

    def ask_by_sdk(_, request):
        taken.append(Request(list(request.messages), []))
        return AIMessage("Noted.")

    app = Wired(InMemoryStore(), [], way, between=[review], ask=ask_by_sdk)
    app.say("Audit the ledger.")
    app.say("Now sum it up.")
    assert list(map(shape, app.rebuilt())) == list(map(shape, taken))
    assert [record.call for record in app.reported] == [1, 2]
