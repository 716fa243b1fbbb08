"""What `ctx_recall` gives in one call, and what keeps a shortened text from doing harm."""

import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from langgraph_ctx import ContextEngineer, Provider
from langgraph_ctx.testing import tool_call
from tests.support import WAYS, App, breaks, filler, look, size, steps, tokens

MARKER = re.compile(r"\[… .*? left out\]")


def answer_to(app, **arguments):
    asking = App(
        app.storage, [tool_call("ctx_recall", **arguments)], saver=app.saver, max_tokens=app.engineer.max_tokens
    )
    asking.say("Go on.")
    asking.check()
    return asking.requests[-1].messages[-1].text


def after(storage, *exchanges, max_tokens=4_000):
    """An app whose first reply, m2, made these calls. Each exchange is a call's argument and its result."""
    made = [{"name": "look", "args": {"what": what}, "id": f"c{n}"} for n, (what, _) in enumerate(exchanges)]
    results = [ToolMessage(result, tool_call_id=f"c{n}", name="look") for n, (_, result) in enumerate(exchanges)]
    app = App(storage, max_tokens=max_tokens)
    app.storage = storage
    app.say([HumanMessage("Survey the harbour."), AIMessage("", tool_calls=made), *results[::-1]])
    return app


@pytest.mark.parametrize("lines", [1, 200, 4_000])
def test_a_results_handle_opens_its_own_call(tmp_path, lines):
    app = after(tmp_path, ("the north pier", filler("north", lines)), ("the south pier", filler("south", 4_000)))
    opened = answer_to(app, handle="m4")
    assert "look(what=the north pier)" in opened and "row north.0" in opened and "south" not in opened
    assert "results of its calls: m3, m4" in answer_to(app, handle="m2")


@pytest.mark.parametrize("lines", [200, 2_500])
def test_long_arguments_come_whole_after_a_short_result(tmp_path, lines):
    app = after(tmp_path, (filler("sent", lines), "Filed as 77."), max_tokens=60_000 if lines > 200 else 4_000)
    first = answer_to(app, handle="m3")
    total = int(re.search(r"page 1 of (\d+)", first)[1])
    pages = [first, *(answer_to(app, handle="m3", page=page) for page in range(2, total + 1))]
    assert "Filed as 77." in first and filler("sent", lines) in "".join(page.partition("\n")[2] for page in pages)
    assert "row sent.150 of" in answer_to(app, handle="m3", query="item_sent_150")


@pytest.mark.parametrize("lines", [1_500, 12_000])
def test_a_page_grows_with_the_budget(tmp_path, lines):
    opened = answer_to(after(tmp_path, ("all", filler(1, lines)), max_tokens=120_000), handle="m3")
    assert 12_000 < tokens(opened) <= 30_000 and "Shortened" not in opened


@pytest.fixture
def long_run(tmp_path):
    app = App(tmp_path, steps(25), max_tokens=2_500)
    app.storage = tmp_path
    app.say("Audit the quayside ledger.")
    return app


def test_a_search_gives_the_line_and_its_neighbours(long_run):
    found = answer_to(long_run, query="item_2_7")
    assert re.findall(r"row (\S+)", found) == ["2.6", "2.7", "2.8"] and "m7 output of look" in found


@pytest.mark.parametrize("query", ["quayside", "item_2_77", "ledger of zeppelins", "item_24_3"])
def test_a_search_gives_nothing_loose_or_in_view(long_run, query):
    assert answer_to(long_run, query=query).startswith("Nothing matches")


def saving(tmp_path, content, way="middleware", mode="sync", document=None):
    """Reads a document that is too long, and saves what `content` makes of its view."""
    saved = []

    @tool
    def read() -> str:
        """Read the document."""
        return document or filler("doc", 400)

    @tool
    def save(text: str) -> str:
        """Save a text."""
        saved.append(text)
        return "Saved."

    replies = [tool_call("read"), lambda request: tool_call("save", text=content(request.messages[-1].text))]
    app = App(tmp_path, replies, way, [read, save], max_tokens=3_000)
    app.say("Copy the document.", mode=mode)
    return saved, app.requests[-1].messages[-1]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_copied_gap_marker_is_not_written(tmp_path, way, mode):
    saved, result = saving(tmp_path, lambda view: view.partition("\n")[2].replace("row", "line"), way, mode)
    assert not saved and result.status == "error" and "m3" in result.text and "ctx_recall" in result.text


@pytest.mark.parametrize(
    "content",
    [
        lambda view: MARKER.search(view)[0],
        lambda view: f"cd docs\ngrep -rF '{MARKER.search(view)[0]}' . | sort --unique",
        lambda view: "An excerpt:\n[… lines 2-3 left out]\nThe end.",
    ],
)
def test_a_search_for_a_marker_or_one_that_we_did_not_show_goes_through(tmp_path, content):
    assert saving(tmp_path, content)[0]


def test_a_marker_that_the_users_file_has_goes_through(tmp_path):
    opening = "An excerpt:\n[… lines 2-3 left out]\nThe end.\n"
    assert saving(tmp_path, lambda view: opening, document=opening + filler("doc", 400))[0] == [opening]


@pytest.mark.parametrize("guest", ["subgraph", "bind"])
def test_a_guests_copied_marker_is_not_written(tmp_path, guest):
    saved = []

    @tool
    def save(text: str) -> str:
        """Save a text."""
        saved.append(text)
        return "Saved."

    def copy(request):
        return tool_call("save", text=request.messages[-2].tool_calls[0]["args"]["text"])

    app = App(tmp_path, [tool_call("save", text=filler("doc", 400)), copy], tools=[save], saver=False, max_tokens=3_000)
    builder = StateGraph(MessagesState).add_edge(START, "agent")
    if guest == "subgraph":
        builder.add_node("agent", app.graph)
    else:
        bound = app.engineer.bind(app.model, [save])
        builder.add_node("agent", lambda state: {"messages": [bound.invoke(state["messages"])]})
        builder.add_node("tools", app.engineer.tool_node([save]))
        builder.add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    builder.compile(InMemorySaver()).invoke({"messages": ["Save it twice."]}, app.config())
    assert saved == [filler("doc", 400)] and re.search(r"Not run.* m\d{9}", app.requests[-1].messages[-1].text)


def test_a_guarded_tool_node_raises_what_it_was_told_to_raise(tmp_path):
    @tool
    def broken() -> str:
        """Fail."""
        raise KeyError("broken")

    builder = StateGraph(MessagesState).add_node("agent", lambda state: {"messages": [tool_call("broken")]})
    builder.add_node("tools", ToolNode([broken, look], handle_tool_errors=ValueError))
    builder.add_edge(START, "agent").add_edge("agent", "tools")
    graph = ContextEngineer(2_000, storage=tmp_path).attach(builder, "agent").compile(InMemorySaver())
    with pytest.raises(KeyError):
        graph.invoke({"messages": ["Go."]}, {"configurable": {"thread_id": "t"}})


@pytest.mark.filterwarnings("ignore:The system prompt of node")
@pytest.mark.parametrize("midway", [None, "anywhere"])
def test_system_messages_that_are_left_out_are_named_and_can_be_read(tmp_path, midway):
    app = App(tmp_path, max_tokens=4_000, provider=Provider(system_midway=midway))
    app.storage = tmp_path
    for turn in range(30):
        app.say([HumanMessage("Go on."), SystemMessage(f"Keep clear of berth_{turn}.\n{filler(turn, 5)}")])
    assert max(map(size, app.requests)) <= 4_000
    missing = [turn for turn in range(30) if f"berth_{turn}." not in app.seen]
    notice = re.search(r"left out for lack of room: (.*)", app.seen)[1]
    assert missing and re.findall(r"m\d+", notice) == [f"m{3 * turn + 2}" for turn in missing]
    assert not midway or len(breaks(app.requests)) <= 3
    assert "berth_1." in answer_to(app, handle="m5") and "berth_2." in answer_to(app, query="berth_2")
