"""What operators' and agents' tokens are good for."""

import asyncio
import json

import httpx2
import pytest
from mcp_types import ElicitResult

from bridge.config import load_config
from bridge.errors import ConfigError
from bridge.gate import CallContext
from bridge.scope import Scope
from tests.gate.rig import open_rig, read_lines, rule
from tests.support.commands import cli, write_config
from tests.support.mcp_front import http_bridge, http_client, run_python, text_of
from tests.support.proxy import hr, kitchen

OPERATORS = {
    role: {"token": f"{role}-0123456789", "roles": [role]} for role in ("metrics", "view", "approve")
}
AGENTS = {
    "finance": {"tokens": ["old-0123456789", "new-0123456789"], "servers": ["h*"]},
    "support": {"token": "support-0123456789", "servers": ["k"]},
}
MAY = {
    "GET /metrics": {"metrics"},
    "GET /ui": {"view", "approve"},
    "GET /ui/status": {"view", "approve"},
    "GET /ui/turns": {"view"},
    "GET /ui/tools": {"view"},
    "GET /ui/savings": {"view"},
    "GET /approvals": {"view", "approve"},
    "POST /approvals/abc": {"approve"},
    "POST /v1/messages": set(),
    "POST /mcp": set(),
}


def bearer(name):
    return {"authorization": f"Bearer {name}-0123456789"}


@pytest.fixture(scope="module")
async def company(tmp_path_factory):
    settings = {
        "agents": AGENTS,
        "operators": OPERATORS,
        "operator_token": "all-0123456789",
        "servers": {"hr": hr(), "k": kitchen()},
        "rules": [rule("ask", "k__write")],
        "audit_log": tmp_path_factory.mktemp("roles") / "audit",
    }
    async with (
        http_bridge(**settings) as (bridge, url),
        httpx2.AsyncClient(base_url=url.removesuffix("/mcp"), trust_env=False) as http,
    ):
        await bridge.ready()
        yield bridge, url, http


@pytest.mark.parametrize("target", MAY)
async def test_each_role_opens_only_its_own_paths(company, target):
    *_, http = company
    answers = {
        name: await http.request(*target.split(), headers=bearer(name), json={"approve": True})
        for name in (*OPERATORS, "all", "wrong")
    }
    admitted = {name for name, answer in answers.items() if answer.status_code not in (401, 403)}
    assert admitted == (MAY[target] and MAY[target] | {"all"})


async def test_the_audit_says_who_answered(company):
    bridge, url, http = company
    call = asyncio.ensure_future(bridge.gate.call(CallContext(Scope("support")), "k__write", {"text": "a"}))
    while not (waiting := await bridge.gate.approvals.pending()):
        await asyncio.sleep(0.01)
    path = f"/approvals/{waiting[0].id}"
    assert (await http.post(path, headers=bearer("approve"), json={"approve": True})).status_code == 200
    for _ in ("while the call still waits", "after it has run"):
        late = await http.post(path, headers=bearer("all"), json={"approve": False})
        assert (late.status_code, "approve has already approved it" in late.text) == (404, True)
        await call

    async def decline(context, params):
        return ElicitResult(action="decline")

    headers = bearer("support") | {"x-bridge-operator-token": "all-0123456789"}
    async with http_client(url, headers, elicitation_callback=decline) as client:
        await run_python(client, "await k__write({'text': 'b'})")
    answers = [(line["approval"], line["approver"]) for line in read_lines(bridge.config.audit_log)]
    assert answers[-2:] == [("approved", "approve"), ("refused", "operator")]
    viewer = headers | {"x-bridge-operator-token": "view-0123456789"}
    assert (await http.post(url, headers=viewer)).status_code == 401


async def test_both_of_an_agents_tokens_reach_its_servers_and_no_other(company):
    bridge, url, _ = company
    for token, mine, other in [("old", "hr__", "k__"), ("new", "hr__", "k__"), ("support", "k__", "hr__")]:
        async with http_client(url, bearer(token)) as client:
            found = text_of(await client.call_tool("search_tools", {"query": "list employees or write"}))
        assert mine in found and other not in found
    outcome = await bridge.gate.call(CallContext(Scope("support")), "hr__list_employees", {})
    assert (outcome.status, read_lines(bridge.config.audit_log)[-1]["rule"]) == ("unknown_tool", "servers")
    assert await bridge.gate.request(Scope("support"), "hr", "resources/list") == {"resources": []}
    assert "0123456789" not in bridge.gate.scrub(
        " ".join(f"{name}-0123456789" for name in ("old", "new", "view"))
    )


async def test_a_rate_limit_can_count_each_user(tmp_path):
    async with open_rig(tmp_path, rate_limits=[{"calls": 1, "per": "user"}]) as rig:
        callers = [
            ("finance", "ann"),
            ("finance", "bob"),
            ("finance", None),
            ("support", "ann"),
            ("finance", None),
        ]
        statuses = [(await rig.call("hr__lookup", {}, *caller)).status for caller in callers]
    assert statuses == ["ok", "ok", "ok", "rate_limited", "rate_limited"]


def test_tools_are_listed_as_a_group_has_them(tmp_path):
    toml = """oidc = { issuer = "https://login.example.com", audience = "bridge" }
    rules = [{ effect = "allow", tools = ["k__write"], groups = ["finance"] }]"""
    config = write_config(tmp_path, {"k": kitchen()}, toml)
    for flags, effect in [((), "deny"), (("--group", "sales", "--group", "finance"), "allow")]:
        done = cli("tools", "--json", "--config", config, *flags)
        assert [row["policy"] for row in json.loads(done.stdout) if row["name"] == "k__write"] == [effect]
        assert "k__write" not in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[agents.a]", "agents.a: needs either a token or tokens"),
        ('agents.a = { token = "one", tokens = ["two"] }', "not both"),
        ('agents.a.tokens = ["one", ""]', r"tokens\[1\]: should not be empty"),
        ('agents.a.token = "one"\noperators.b = { token = "one", roles = ["view"] }', "should differ"),
        ('operators.b = { token = "one", roles = ["admin"] }', "roles"),
        ('rules = [{ effect = "deny", tools = ["*"], groups = ["a"] }]', r"needs \[oidc\]"),
        ('oidc = { issuer = "http://login.example.com", audience = "a" }', "should be an https://"),
        ('oidc = { issuer = "https://login.example.com", audience = "a", agent = "b" }', "no agent is named"),
    ],
)
def test_a_mistake_stops_start_up(tmp_path, text, cause):
    (path := tmp_path / "bridge.toml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_config(path)
