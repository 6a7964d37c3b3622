"""The whole gate against a short evaluator that shares no code with it."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.gate.rig import AGENTS, open_rig, rule

READ_ONLY = {"hr__lookup": True, "hr__refund": False}
OIDC = {"issuer": "https://login.example.com", "audience": "bridge"}
LIMITS = [{"maximum": 5}, {"minimum": 5}, {"enum": ["a", "b"]}, {"const": "c"}, {"is_user": True}]

limits = st.dictionaries(st.sampled_from(["amount", "to"]), st.sampled_from(LIMITS), max_size=2)
values = st.sampled_from([1, 5, 5.5, 9, "a", "c", "ann", "5", None, True, [1], {}])
arguments = st.fixed_dictionaries({}, optional={"amount": values, "to": values})


def rules(*effects):
    return st.builds(
        lambda effect, tools, agents, groups, args: rule(
            effect, *tools, agents=agents, groups=groups, **args
        ),
        st.sampled_from(effects),
        st.lists(st.sampled_from([*READ_ONLY, "*", "hr__*", "*__ref?nd", "crm__*"]), min_size=1, max_size=2),
        st.sampled_from([None, ["finance"], ["support"]]),
        st.sampled_from([None, None, ["payroll"], ["payroll", "interns"]]),
        limits,
    )


def fits(limit, value, user):
    """None is doubt."""
    [(keyword, bound)] = limit.items()
    if keyword == "is_user":
        return str(value) == user if user and type(value) in (str, int) else None
    if keyword in ("enum", "const"):
        return value in (bound if keyword == "enum" else [bound]) if type(value) is str else None
    if type(value) not in (int, float):
        return None
    return value <= bound if keyword == "maximum" else value >= bound


def among(wanted, held):
    """None is doubt."""
    return True if wanted is None else None if held is None else bool(set(wanted) & set(held))


def reference(rules, default, servers, agent, user, groups, tool, arguments):
    for name in [agent] if agent else AGENTS:
        if servers[name] is not None and not any(fnmatchcase("hr", glob) for glob in servers[name]):
            return "deny"
    covering = [r for r in rules if any(fnmatchcase(tool, glob) for glob in r["tools"])]
    limited = any(r["effect"] == "allow" and r["args"] for r in covering)
    for effect in ("deny", "ask", "allow"):
        for r in covering:
            who = [among(r["agents"], agent and [agent]), among(r["groups"], groups)]
            if r["effect"] != effect or False in who or (effect == "allow" and None in who):
                continue
            answers = [fits(limit, arguments.get(name), user) for name, limit in r["args"].items()]
            if effect != "allow" and False not in answers:
                return effect
            if effect == "allow" and all(answers) and (answers or not limited or tool in r["tools"]):
                return effect
    if limited:
        return "deny"
    return ("allow" if READ_ONLY[tool] else "deny") if default == "read-only" else default


@pytest.fixture(scope="module")
async def shared(tmp_path_factory):
    async with open_rig(tmp_path_factory.mktemp("gate"), approvals={"timeout": 0.02}) as rig:
        yield rig


@settings(max_examples=400)
@given(
    policy=st.lists(rules("allow", "allow", "allow", "ask", "deny"), max_size=4),
    extra=rules("deny"),
    default=st.sampled_from(["read-only", "read-only", "ask", "deny"]),
    servers=st.fixed_dictionaries(
        dict.fromkeys(AGENTS, st.sampled_from([None, None, ["hr"], ["crm", "h*"], ["hr2"], []]))
    ),
    # A signed user on /mcp may have no agent.
    agent=st.sampled_from([*AGENTS, None]),
    groups=st.none() | st.frozensets(st.sampled_from(["payroll", "interns", "sales"])),
    user=st.sampled_from([None, "ann"]),
    tool=st.sampled_from(list(READ_ONLY)),
    arguments=arguments,
)
async def test_only_what_the_reference_allows_reaches_the_server(
    shared, policy, extra, default, servers, agent, user, groups, tool, arguments
):
    async def observe(rules):
        agents = {name: AGENTS[name] | {"servers": servers[name]} for name in AGENTS}
        shared.use(*rules, default=default, agents=agents, oidc=OIDC)
        for log in ("calls", "audit"):
            (shared.folder / log).unlink(missing_ok=True)
        await shared.call(tool, arguments, agent, user, groups)
        if reached := shared.reached():
            assert reached == [[tool.removeprefix("hr__"), arguments]]
            return "allow"
        return "ask" if shared.audited()[0]["approval"] else "deny"

    before = await observe(policy)
    assert before == reference(policy, default, servers, agent, user, groups, tool, arguments)
    assert await observe([extra, *policy]) in (before, "deny")
