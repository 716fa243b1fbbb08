from enum import Enum
from types import SimpleNamespace

import pytest

from langgraph_ctx import ContextError
from langgraph_ctx.prompting.rules import Rule, in_force, withheld


class Role(Enum):
    ADMIN = "admin"


STATE = {"phase": "canary", "errors": 3, "user": {"groups": ["ops", "dev"]}, "tickets": [], "flag": "false", "n": "7"}
CONTEXT = SimpleNamespace(role=Role.ADMIN, live=True)


@pytest.mark.parametrize(
    ("when", "holds"),
    [
        (None, True),
        ({"role": "admin", "phase": "canary"}, True),
        ({"role": Role.ADMIN, "phase": "done"}, False),
        ({"role": "adm"}, False),
        ({"phase": ["canary", "rollout"]}, True),
        ({"phase": {"not": ["canary", "rollout"]}}, False),
        ({"user.groups": "ops"}, True),
        ({"user.groups.1": "dev"}, True),
        ({"user.groups": {"gte": 2}}, True),
        ({"errors": {"gt": 2, "<=": 3}}, True),
        ({"errors": {"lt": 3}}, False),
        ({"step": {"gte": 5}}, True),
        ({"step": 4}, False),
        ({"n": 7}, True),
        ({"live": "yes"}, True),
        ({"flag": True}, False),
        ({"tickets": {"present": True}}, False),
        ({"phase": {"present": True}}, True),
        ({"any": [{"phase": "done"}, {"errors": 3}]}, True),
        ({"any": {"phase": "done", "errors": 4}}, False),
        ({"not": {"role": "admin", "phase": "done"}}, True),
        ({"not": [{"role": "admin"}, {"phase": "done"}]}, False),
        ({"state.role": "admin"}, False),
        ({"absent": "x"}, False),
        ({"absent": {"not": "x"}}, True),
        ({"absent": {"lt": 3}}, False),
        ({"absent": False}, True),
        (lambda state, context: state["errors"] > 2 and context.live, True),
    ],
)
def test_conditions(when, holds):
    assert bool(in_force([Rule("r", "Text.", when)], STATE, CONTEXT, 5)) == holds


@pytest.mark.parametrize("state", [{}, {"role": None}, None])
@pytest.mark.parametrize(
    "when",
    [{"role": {"not": "admin"}}, {"not": {"role": "admin"}}, {"role": "guest"}, {"role": {"lt": 3}}, {"role": False}],
)
def test_a_permission_fails_closed_on_an_absent_key(state, when):
    assert withheld(in_force([Rule("r", "No.", when, withhold=["drop"])], state, None, 1), "drop")


def test_an_undecided_rule_names_the_key_and_claims_nothing():
    rule = Rule("r", "You are a {{ role }}.", {"role": "guest"}, withhold="drop")
    assert "a value for role: drop" in in_force([rule], {}, None, 1)[0].text
    assert in_force([rule], {"role": "admin"}, None, 1) == []


def test_a_level_that_is_no_number_fails_closed():
    assert in_force([Rule("r", "No.", {"level": {"lt": 3}}, withhold="drop")], {"level": "high"}, None, 1)


@pytest.mark.parametrize("when", [{"incident": True}, {"phase": {"present": True, "eq": "freeze"}}])
def test_a_flag_or_a_test_of_presence_is_decided_without_its_key(when):
    assert in_force([Rule("r", "No.", when, withhold="drop")], {}, None, 1) == []


def test_the_state_cannot_overrule_the_context():
    rule = Rule("r", "No.", {"role": {"not": "admin"}}, withhold="drop")
    assert in_force([rule], {"role": "admin"}, {"role": "guest"}, 1)


def test_rules_come_by_priority_with_variables_filled_in():
    def echo(state, context):
        return "They said {{ phase }}."

    rules = [
        Rule("low", "In {{ phase }}.", priority=-1),
        echo,
        lambda state, context: None,
        lambda state, context: Rule("made", "High.", priority=9),
        lambda state, context: Rule("off", "Off.", {"step": 2}),
    ]
    assert [(rule.name, rule.text) for rule in in_force(rules, STATE, None, 1)] == [
        ("made", "High."),
        ("echo", "They said {{ phase }}."),
        ("low", "In canary."),
    ]


def test_functions_of_one_name_give_rules_of_different_names():
    rules = in_force([lambda state, context: "A.", lambda state, context: "B."], {}, None, 1)
    assert len({rule.name for rule in rules}) == 2


def test_withhold_takes_names_and_patterns():
    rules = [Rule("a", "No.", withhold="deploy"), Rule("b", "No.", withhold=["delete_*"])]
    found = [withheld(rules, name) for name in ("deploy", "delete_pod", "deploy_status", "d")]
    assert found == [*rules, None, None]


async def later(state, context):
    return False


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Rule("gate", "No.", lambda state, context: state["role"] != "admin"), "'gate' failed.*KeyError"),
        (Rule("gate", "No.", later), "is async"),
        (Rule("hello", "Hi {{ who }}."), "Rule 'hello': the variable 'who'"),
        (lambda state, context: True, "Return a string"),
        ("Be brief.", "A rule is a Rule"),
    ],
)
def test_a_broken_rule_stops_the_call(rule, message):
    with pytest.raises(ContextError, match=message):
        in_force([rule], {}, None, 1)


@pytest.mark.parametrize("when", ["admin", {"step": ">5"}, {"step": {"gt": "x"}}, {"role": None}, {"any": []}])
def test_a_malformed_condition_is_refused_at_once(when):
    with pytest.raises(ContextError, match="Rule 'r'"):
        Rule("r", "Text.", when)
