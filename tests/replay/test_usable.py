import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from langgraph_ctx.messages.content import Request
from langgraph_ctx.replay.conversation import Conversation
from langgraph_ctx.replay.usable import History, Judge, Verdict
from langgraph_ctx.support.text import single_spaced
from tests.support import filler

LINE = "total = price * quantity - discount + shipping"
CARD = {"id": "card_88412", "brand": "visa", "balance": 120.0, "active": True, "billing": {"zip": "10115"}}
SOURCE = f"11\tdef total(price, quantity):\n12\t    {LINE}\n13\t\n14\t    return round(total, 2)"


@pytest.mark.parametrize(
    ("needed", "result", "shown", "usable"),
    [
        ("card_88412", json.dumps([CARD]), json.dumps(CARD, indent=2), True),
        ("card_88412", json.dumps([CARD]), "brand | id | balance | zip\nvisa | card_88412 | 120 | 10115", True),
        ("card_88412", json.dumps([CARD]), "card_88412 visa 120", False),
        ("card_88412", json.dumps([CARD]), f"card_88412 {filler(1)} visa 120 10115", False),
        ("card_88412", json.dumps({"card_88412": {"brand": "visa"}}), "card_88412: brand=visa", True),
        ("card_88412", json.dumps({"card_88412": {"brand": "visa"}}), "card_88412", False),
        ("card_88412", json.dumps({"cards": ["card_88412"]}), "card_88412", True),
        ("item_1_5", filler(1), filler(1).splitlines()[5], True),
        ("item_1_5", filler(1), "item_1_4 item_1_5 item_1_6", False),
        (LINE, SOURCE, f"def total(price, quantity):\n  {LINE}\n  return round(total, 2)", True),
        (LINE, SOURCE, f"def total(price, quantity):\n  {LINE}", False),
    ],
)
def test_a_value_is_usable_only_with_its_meaning_in_any_layout(needed, result, shown, usable):
    assert History([ToolMessage(result, tool_call_id="a")]).is_usable(needed, single_spaced(shown)) == usable


def test_a_sentence_can_stand_for_a_record_but_a_call_cannot():
    said = "Pay with card_88412, my visa."
    messages = [ToolMessage(json.dumps(CARD), tool_call_id="a"), HumanMessage(said), asks("b", "charge card_88412")]
    history = History(messages)
    assert history.is_usable("card_88412", said)
    assert not history.is_usable("card_88412", "charge card_88412")


def asks(name, command):
    return AIMessage("", tool_calls=[{"name": "shell", "args": {"command": command}, "id": name}])


@pytest.mark.parametrize(
    ("shown", "verdict"),
    [
        (f"Look at billing/total.py:\n{LINE}", Verdict(grounded=True, usable=True)),
        (f"billing/total.py\n{LINE}", Verdict(grounded=True, usable=False)),
        ("Look at billing/total.py:", Verdict(grounded=False, usable=False)),
    ],
)
def test_an_action_needs_only_what_it_took_from_the_history(shown, verdict):
    messages = [
        SystemMessage("Work in src/app."),
        HumanMessage(f"Look at billing/total.py:\n    {LINE}"),
        asks("a", f"patch src/app billing/total.py brand_new_name\n  {LINE}\n  a line of the model's own, long too"),
    ]
    assert Judge(Conversation("1", messages)).verdict(Request([HumanMessage(shown)], [])) == verdict


@pytest.mark.parametrize("reply", [AIMessage("It is in billing/total.py."), asks("a", "list")])
def test_a_reply_that_takes_nothing_into_a_tool_call_is_not_judged(reply):
    asked = HumanMessage("Look at billing/total.py")
    assert Judge(Conversation("1", [asked, reply])).verdict(Request([asked], [])) is None


def test_the_whole_history_is_usable_even_beside_a_very_long_line():
    source = f"{' '.join(map(str, range(300)))}\n{LINE}"
    history = History([ToolMessage(source, tool_call_id="a")])
    assert history.is_usable(LINE, single_spaced(source))
    assert not history.is_usable(LINE, "something else")


@pytest.mark.parametrize(("tools", "judged"), [([], True), ([{"function": {"name": "shell"}}], False)])
def test_an_agent_without_tools_acts_in_its_code_blocks(tools, judged):
    output = HumanMessage(filler(1))
    reply = AIMessage("Not item_1_9, then.\n```bash\nshow item_1_5\n```")
    conversation = Conversation("text", [output, reply], tools)
    shown = [HumanMessage(filler(1).splitlines()[5])], [HumanMessage("item_1_5")]
    verdicts = [Judge(conversation).verdict(Request(messages, [])) for messages in shown]
    assert verdicts == ([Verdict(True, True), Verdict(True, False)] if judged else [None, None])
