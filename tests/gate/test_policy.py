from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.catalog import Catalog
from bridge.config.models import Config
from bridge.errors import ConfigError
from bridge.gate.catalogs import subject_of
from bridge.gate.constraints import DOUBT, NO, YES, compile_check
from bridge.gate.policy import Policy, Subject
from bridge.listing import Listing
from tests.gate.rig import AGENTS, rule

REFUND = Subject("hr__refund", "hr__refund")
LOOKUP = Subject("hr__lookup", "hr__lookup", read_only=True)


def effect(rules, arguments=None, tool=REFUND, agent="finance", user=None, **settings):
    policy = Policy(Config.model_validate({"rules": rules, "agents": AGENTS, **settings}))
    return policy.plan(agent, tool).decide(arguments or {}, user).effect


def test_the_order_is_deny_ask_allow_default():
    rules = [rule("allow", "*"), rule("ask", "*"), rule("deny", "*")]
    assert [effect(rules[:count]) for count in range(4)] == ["deny", "allow", "ask", "deny"]


@pytest.mark.parametrize(
    ("default", "effects"), [("read-only", ["allow", "deny"]), ("ask", ["ask"] * 2), ("deny", ["deny"] * 2)]
)
def test_defaults(default, effects):
    assert [effect([], tool=tool, default=default) for tool in (LOOKUP, REFUND)] == effects


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("default", ["read-only", "ask"])
def test_neither_a_wildcard_nor_the_default_loosens_a_limit(agent, default):
    rules = [rule("allow", "hr__lookup", agents=["finance"], id={"maximum": 9}), rule("allow", "hr__*")]
    assert effect(rules, {"id": 10}, LOOKUP, agent, default=default) == "deny"


def test_naming_a_limited_tool_in_full_grants_it():
    rules = [rule("allow", "hr__*", amount={"maximum": 9}), rule("allow", "hr__refund", agents=["finance"])]
    assert [effect(rules, {"amount": 10}, agent=agent) for agent in AGENTS] == ["allow", "deny"]


@pytest.mark.parametrize(
    "arguments", [{}, {"amount": "5"}, {"amount": None}, {"amount": True}, {"amount": [5]}]
)
@pytest.mark.parametrize("wary", ["deny", "ask"])
def test_doubt_matches_a_deny_or_an_ask(arguments, wary):
    rules = [rule(wary, "*", amount={"minimum": 100}), rule("allow", "*")]
    assert (effect(rules, arguments), effect(rules, {"amount": 5})) == (wary, "allow")


@pytest.mark.parametrize(
    ("repo", "expected"),
    [("a", "allow"), ("b", "ask"), ("c", "deny"), ("dd", "allow"), ("e", "deny"), (1, "deny")],
)
def test_rules_that_list_values_keep_their_order_among_the_others(repo, expected):
    rules = [
        rule("allow", "*", repo={"enum": ["a", "b", "c"]}),
        rule("allow", "*", repo={"minLength": 2}),
        rule("ask", "*", repo={"const": "b"}),
        rule("deny", "*", repo={"pattern": "^c"}),
    ]
    assert effect(rules, {"repo": repo}) == expected


def test_a_key_with_a_twin_in_another_case_is_in_doubt():
    assert effect([rule("allow", "*", amount={"maximum": 9})], {"amount": 1, "AMOUNT": 999}) == "deny"


@pytest.mark.parametrize(
    "glob",
    ["my-hr__get-user", "my_hr__get_user", "my_hr__get-*", "My-HR__*", "*get_user", "my-hr__[a-h]et_*"],
)
def test_a_deny_matches_in_any_spelling(glob):
    assert effect([rule("deny", glob)], tool=Subject("my_hr__get_1a2b", "my-hr__get-user", True)) == "deny"


def test_a_deny_copied_during_a_name_clash_outlasts_the_clash():
    tools = [{"name": name, "annotations": {"readOnlyHint": True}} for name in ("get-user", "get_user")]
    denied, rival = sorted(
        Catalog([Listing("hr", tuple(tools))]).tools.values(), key=lambda tool: tool.original_name
    )
    [alone] = Catalog([Listing("hr", (tools[0],))]).tools.values()
    effects = [effect([rule("deny", denied.name)], tool=subject_of(tool)) for tool in (denied, alone, rival)]
    assert effects == ["deny", "deny", "allow"]


def test_an_allow_does_not_spill_onto_a_lookalike():
    assert (
        effect([rule("allow", "hr__get_user")], tool=Subject("hr__get_user_1a2b", "hr__get-user")) == "deny"
    )


def test_only_deny_rules_apply_to_adopted_tools():
    tool = Subject("mcp__hr__refund", "mcp__hr__refund", adopted=True)
    others = [rule("ask", "*"), rule("allow", "*", amount={"maximum": 1})]
    assert effect(others, tool=tool, default="deny") == "allow"
    assert {effect([rule("deny", glob)], tool=tool) for glob in ("hr__*", "mcp__hr__refund")} == {"deny"}


@pytest.mark.parametrize(
    ("schema", "value", "answer"),
    [
        ({"maximum": 100}, 100, YES),
        ({"maximum": 100}, 10**40, NO),
        ({"maximum": 2**53}, 2**53 + 1, NO),
        ({"type": "integer", "maximum": 9}, 1.5, DOUBT),
        ({"const": 1}, True, DOUBT),
        ({"const": 1}, 1.0, YES),
        ({"enum": ["main"]}, ["main"], DOUBT),
        ({"enum": ["main"]}, "dev", NO),
        ({"pattern": "^a$"}, "a\n", NO),
        ({"format": "email"}, "nobody", NO),
        ({"not": {"const": "main"}}, None, DOUBT),
        ({"not": {"const": "main"}}, "dev", YES),
        ({"items": {"maximum": 9}}, [1, "500"], DOUBT),
        ({"items": {"under": "/a"}}, ["/a/1", "/b"], NO),
        ({"contains": {"const": "root"}}, [], NO),
        ({"properties": {"n": {"maximum": 9}}}, {}, DOUBT),
        ({"properties": {"n": {"maximum": 9}}}, {"n": 1, "N": 99}, DOUBT),
        ({"properties": {"n": {}}, "additionalProperties": False}, {"n": 1}, YES),
        ({"properties": {"n": {}}, "additionalProperties": False}, {"n": 1, "m": 1}, NO),
        ({"anyOf": [{"maximum": 9}, {"type": "null"}]}, None, YES),
        ({"allOf": [{"minimum": 1}, {"maximum": 9}]}, 10, NO),
        ({"is_user": True}, "42", YES),
        ({"is_user": True}, 42, YES),
        ({"is_user": True}, "43", NO),
        ({"is_user": True}, ["42"], DOUBT),
    ],
)
def test_constraints(schema, value, answer):
    assert compile_check(schema)(value, "42") == answer


def test_is_user_is_in_doubt_without_a_user():
    assert compile_check({"is_user": True})("None", None) == DOUBT


@pytest.mark.parametrize(
    ("root", "path", "answer"),
    [
        ("/data", "/data", YES),
        ("/data/", "//data/./a/../b", YES),
        ("/", "/etc", YES),
        ("/data", "/data/../etc", NO),
        ("/data", "/database", NO),
        ("/data", "data/a", DOUBT),
        ("/data", "~/a", DOUBT),
        ("/data", "file:///data/a", DOUBT),
        ("/data", "/DATA/a", DOUBT),
        ("/data", "/data/..\\etc", DOUBT),
        ("/data", "/data/%2e%2e/etc", DOUBT),
        ("/data", "/data/a\0", DOUBT),
        ("docs", "./docs/a.md", YES),
        ("docs", "src/a.py", NO),
        ("docs", "docs/../../docs/a", DOUBT),
        ("docs", "~/../docs/a", DOUBT),
        (".", "../a", DOUBT),
        ("..", "../../a", DOUBT),
        ("C:\\data", "c:/Data/a", YES),
        ("C:\\data", "C:\\data\\..\\Windows", NO),
    ],
)
def test_under(root, path, answer):
    assert compile_check({"under": root})(path, None) == answer


@given(st.lists(st.sampled_from(["data", "..", ".", "", "x"]), max_size=8))
def test_under_agrees_with_walking_the_path(steps):
    here = []
    for step in steps:
        here = here[:-1] if step == ".." else here if step in ("", ".") else [*here, step]
    assert compile_check({"under": "/data"})("/" + "/".join(steps), None) == (
        YES if here[:1] == ["data"] else NO
    )


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (rule("allow", "*", n={"maximun": 1}), "rule 1, argument 'n': unknown keyword 'maximun'"),
        (rule("allow", "*", n={"items": {"max": 1}}), "unknown keyword 'max'"),
        (rule("allow", "*", n={"$ref": "#/a"}), "unknown keyword"),
        (rule("allow", "*", n={"maximum": "100"}), "number"),
        (rule("deny", "*", n={"minimum": float("nan")}), "rule 1"),
        (rule("allow", "*", n={"maximum": 1, "pattern": "a"}), "different types"),
        (rule("allow", "*", n={"pattern": "("}), "regex"),
        (rule("allow", "*", n={"format": "emial"}), "emial"),
        (rule("allow", "*", n={"under": "https://example.com/a"}), "folder"),
        (rule("allow", "*", n={"is_user": False}), "must be true"),
        (rule("deny", "*", agents=["finanse"]), 'no agent is named "finanse"'),
        (rule("deny", "*", agents=[]), "empty"),
    ],
)
def test_a_rule_that_cannot_mean_what_it_says_is_an_error(bad, cause):
    with pytest.raises(ConfigError, match=cause):
        effect([bad])


TEXT_LIMITS = [
    *({"pattern": pattern} for pattern in ("^a", "b$", "a|c", "(?i)^B")),
    *({"const": value} for value in ("a", "ab", 1)),
    {"enum": ["b", 1]},
    {"enum": [1]},
    {"type": "integer", "const": "a"},
    {"type": "string", "pattern": "c", "maxLength": 1},
    {"not": {"const": "a"}},
    {"maximum": 1},
]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["allow", "ask", "deny"]), st.sampled_from("xy"), st.sampled_from(TEXT_LIMITS)
        ),
        max_size=8,
    ),
    st.dictionaries(st.sampled_from("xyX"), st.text("abc\ud800", max_size=2) | st.integers(0, 2)),
    st.integers(1, 3),
)
def test_skipping_batches_of_rules_changes_no_decision(rules, arguments, batch):
    written = [{"effect": effect, "tools": ["t"], "args": {name: limit}} for effect, name, limit in rules]

    def decision(name, value):
        with patch(f"bridge.gate.policy.{name}", value):
            plan = Policy(Config.model_validate({"rules": written})).plan(None, Subject("t", "t"))
            return plan.decide(arguments, None)

    assert decision("_BATCH", batch) == decision("_RuleBatches.candidates", lambda batches, _: batches._rules)
