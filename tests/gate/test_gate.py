import json
import stat

import anyio
import pytest

from bridge.errors import BridgeError, ConfigError, StoreError
from bridge.gate import CallContext
from bridge.result import Result
from bridge.scope import Scope
from tests.gate.hr_server import LONG_NAME
from tests.gate.rig import HR_TOKEN, open_rig, rule
from tests.support.redis import RedisServer

FINANCE = Scope("finance")


class Journal:
    def __init__(self, recorded=None, fails=""):
        self.recorded, self.fails, self.steps = recorded, fails, []

    def recall(self, name, arguments, script):
        return self.recorded

    async def begin(self, id, name, arguments, script):
        self.note("begin", name)

    async def finish(self, id, result, ran):
        self.note("finish", ran)

    def note(self, step, detail):
        self.steps.append((step, detail))
        if step == self.fails:
            raise StoreError("The store is down.")


async def exposed(rig, tool):
    return next(each.tool.name for each in await rig.gate.explain(FINANCE) if each.tool.original_name == tool)


async def test_a_limit_of_100(rig):
    rig.use(rule("allow", "hr__refund", amount={"maximum": 100}))
    for arguments in [*({"amount": bad} for bad in (100.01, "50", None, True, [1])), {}]:
        outcome = await rig.call("hr__refund", arguments)
        assert (outcome.status, outcome.result.is_error) == ("refused", True)
        assert '`amount` fits {"maximum":100}' in outcome.result.text
    assert (await rig.call("hr__refund", {"amount": float("nan")})).status == "invalid"
    assert (await rig.call("hr__refund", {"amount": 100})).status == "ok"
    assert rig.reached() == [["refund", {"amount": 100}]]


async def test_bad_arguments_never_reach_the_server(rig):
    deep = json.loads('{"a":' * 101 + "1" + "}" * 101)
    for arguments, cause in [
        ([7], "JSON object"),
        ({"a": ["\ud800"]}, "surrogate"),
        ({"\ud800": 1}, "surrogate"),
        ({"a": float("inf")}, "infinity"),
        ({"a": b""}, "bytes"),
        (deep, "100 deep"),
    ]:
        outcome = await rig.call("hr__lookup", arguments)
        assert outcome.status == "invalid" and cause in outcome.result.text
    assert (rig.reached(), len(rig.audited())) == ([], 6)


async def test_a_call_to_a_held_back_tool_is_told_how_to_allow_it(rig):
    outcome = await rig.call("hr__refund", {})
    assert outcome.status == "refused" and "--allow 'hr__refund'" in outcome.result.text
    catalog = await rig.gate.catalog(FINANCE)
    assert "hr__refund" in catalog.held_back.tools.keys() - catalog.tools.keys() and rig.reached() == []


@pytest.mark.parametrize(
    ("rules", "default", "label"),
    [
        ([rule("deny", "hr__refund")], "read-only", "rule 1"),
        ([rule("allow", "hr__refund", agents=["support"])], "read-only", "default"),
        ([], "deny", "default"),
    ],
)
async def test_a_hidden_tool_looks_like_an_unknown_one(rig, rules, default, label):
    rig.use(*rules, default=default)
    hidden, unknown = [await rig.call(name, {"amount": b""}) for name in ("hr__refund", "hr__absent")]
    assert hidden.result.text.replace("refund", "absent") == unknown.result.text
    assert (hidden.status, hidden.tool) == (unknown.status, unknown.tool) == ("unknown_tool", None)
    catalog = await rig.gate.catalog(FINANCE)
    assert "hr__refund" not in {*catalog.tools, *(catalog.held_back or catalog).tools}
    assert [line["rule"] for line in rig.audited()] == [label, None]


async def test_only_exposed_names_resolve(rig):
    rig.use(rule("allow", "*"))
    for name in ("lookup", "hr__delete-user", f"hr__{LONG_NAME}", "hr__resources/read", "\ud800"):
        assert (await rig.call(name, {})).status == "unknown_tool"
    assert (rig.reached(), len(rig.audited())) == ([], 5)


async def test_a_cut_name_is_denied_in_either_spelling(rig):
    name = await exposed(rig, LONG_NAME)
    assert (await rig.call(name, {})).status == "ok"
    for glob in (name, f"hr__{LONG_NAME}", "*record_", f"hr__{LONG_NAME}".replace("-", "_")):
        rig.use(rule("deny", glob))
        assert (await rig.call(name, {})).status == "unknown_tool"
    assert len(rig.reached()) == 1


async def test_rules_see_the_servers_own_keys(rig):
    rig.use(rule("deny", "hr__filter", **{"$top": {"minimum": 10}}))
    [key] = (await rig.gate.catalog(FINANCE)).tools["hr__filter"].schema["properties"]
    assert [(await rig.call("hr__filter", {key: top})).status for top in (10, 9)] == ["refused", "ok"]
    assert rig.reached() == [["filter", {"$top": 9}]]


async def test_catalogs_are_per_agent_and_follow_a_reload(rig):
    rig.use(rule("allow", "hr__refund", agents=["finance"]))
    catalog = await rig.gate.catalog(FINANCE)
    assert catalog is await rig.gate.catalog(Scope("finance", "ann"))
    assert catalog.tools.keys() - (await rig.gate.catalog(Scope("support"))).tools.keys() == {"hr__refund"}
    rig.use()
    assert "hr__refund" not in (await rig.gate.catalog(FINANCE)).tools


async def test_a_bad_reload_keeps_the_old_policy(rig):
    config = rig.gate.config
    for changes in (
        {"rules": [rule("allow", "*", amount={"max": 1})]},
        {"agents": {"a": {"token": "same-token"}, "b": {"token": "same-token"}}},
    ):
        with pytest.raises(ConfigError):
            rig.gate.reload(rig.config(default="deny", **changes))
    assert rig.gate.config is config
    assert (await rig.call("hr__lookup", {})).status == "ok"


async def test_a_removed_agent_loses_its_running_turn(rig):
    rig.use(agents={"support": {"token": "support-token-2"}})
    assert (await rig.call("hr__lookup", {})).status == "unknown_tool"


async def test_explanations_and_warnings(rig):
    rig.use(
        rule("allow", "hr__refund", amuont={"maximum": 9}), rule("ask", "hr__hang"), rule("deny", "crm__*")
    )
    said = {each.tool.name: each for each in await rig.gate.explain(FINANCE)}
    effects = [said[f"hr__{name}"].effect for name in ("lookup", "refund", "hang", "crash")]
    assert effects == ["allow", "conditional", "ask", "deny"]
    assert "rule 1" in said["hr__refund"].reason
    unmatched, stray, left_out = await rig.gate.warnings()
    assert unmatched == "rule 3 (deny crm__*) matches no tool"
    assert "'amuont'" in stray
    assert left_out.startswith("2 tools") and "--allow 'hr__*'" in left_out


async def test_replicas_share_a_rate_limit_and_refuse_without_their_store(tmp_path):
    limits = [{"calls": 2, "tools": ["hr__lookup"]}]
    with RedisServer() as redis:
        async with (
            open_rig(tmp_path, store=redis.url, rate_limits=limits) as one,
            open_rig(tmp_path, store=redis.url, rate_limits=limits) as other,
        ):
            statuses = [(await rig.call("hr__lookup", {})).status for rig in (one, other, one)]
            assert statuses == ["ok", "ok", "rate_limited"]
            assert (await one.call("hr__lookup", {}, "support")).status == "ok"
            redis.stop()
            assert (await one.call("hr__lookup", {}, "support")).status == "refused"
            assert len(one.reached()) == 3


async def test_writes_are_journalled_and_reads_are_not(rig):
    rig.use(rule("allow", "*"))
    journal = Journal()
    for name in ("hr__lookup", "hr__refund"):
        await rig.call(name, {}, journal=journal)
    assert journal.steps == [("begin", "hr__refund"), ("finish", True)]


@pytest.mark.parametrize(("fails", "status", "calls"), [("begin", "refused", 0), ("finish", "ok", 1)])
async def test_a_failing_journal(rig, fails, status, calls):
    rig.use(rule("allow", "*"))
    outcome = await rig.call("hr__refund", {}, journal=Journal(fails=fails))
    assert (outcome.status, len(rig.reached())) == (status, calls)


async def test_a_replay_needs_todays_policy_but_no_approval(rig):
    journal = Journal(Result("done"))
    rig.use(rule("ask", "*"), rule("deny", "*", amount={"minimum": 9}))
    outcomes = [await rig.call("hr__refund", {"amount": amount}, journal=journal) for amount in (1, 9)]
    assert [outcome.status for outcome in outcomes] == ["replayed", "refused"]
    assert (outcomes[0].result.text, rig.reached()) == ("done", [])


async def test_a_write_that_dies_may_have_run(rig):
    rig.use(rule("allow", "*"))
    journal = Journal()
    outcome = await rig.call("hr__crash", {}, journal=journal)
    assert outcome.status == "unknown_outcome" and outcome.result.text.count("may have run") == 1
    assert journal.steps[-1] == ("finish", True)


async def test_a_cancelled_call_is_audited_and_left_open_in_the_journal(rig):
    rig.use(rule("allow", "*"))
    journal = Journal()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: rig.call("hr__hang", {}, journal=journal))
        while not rig.reached():
            await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    assert [(line["outcome"], line["sent"]) for line in rig.audited()] == [("cancelled", True)]
    assert journal.steps == [("begin", "hr__hang")]


async def test_a_server_that_prints_its_environment_leaks_nothing(rig):
    printed, failed = [(await rig.call(name, {"note": HR_TOKEN})).result for name in ("hr__env", "hr__fail")]
    assert '"PORT": "8080"' in printed.text and '"HR_TOKEN": "[redacted-by-ptc-bridge]"' in printed.text
    assert (
        not any("blob" in block["resource"] for block in printed.media) and "left a file out" in printed.note
    )
    assert failed.is_error and failed.text.startswith("Error:")
    described = (await rig.gate.catalog(FINANCE)).tools["hr__env"].description
    read = await rig.gate.request(FINANCE, "hr", "resources/read", {"uri": "hr://handbook"})
    everything = repr([printed, failed, described, read, rig.audited()])
    assert HR_TOKEN not in everything and "finance-token" not in everything


async def test_a_users_own_credential_is_scrubbed(rig):
    context = CallContext(Scope("finance", "ann", credentials={"crm": "anns-own-token"}))
    outcome = await rig.gate.call(context, "hr__lookup", {"echo": "anns-own-token"})
    assert (
        json.loads(outcome.result.text)
        == rig.audited()[0]["arguments"]
        == {"echo": "[redacted-by-ptc-bridge]"}
    )


async def test_an_audit_line(rig):
    context = CallContext(Scope("finance", "ann"), turn="turn-1")
    await rig.gate.call(context, "hr__lookup", {"pad": "x" * 10**6, "id": 7}, id="call-1", script="script-1")
    [line] = rig.audited()
    expected = {"agent": "finance", "user": "ann", "turn": "turn-1", "caller": "script-1", "outcome": "ok"}
    assert line.items() >= expected.items() and line["arguments"]["id"] == 7
    status = (rig.folder / "audit").stat()
    assert status.st_size < 1000 and stat.S_IMODE(status.st_mode) == 0o600


async def test_resources_fall_under_the_same_rules(rig):
    assert (await rig.gate.request(FINANCE, "hr", "resources/list", {}))["resources"]
    with pytest.raises(BridgeError, match="not passed on"):
        await rig.gate.request(FINANCE, "hr", "tools/call", {"name": "refund"})
    rig.use(rule("deny", "hr__*"))
    assert await rig.gate.request(FINANCE, "hr", "resources/list", {}) == {"resources": []}
    with pytest.raises(BridgeError, match="rule 1"):
        await rig.gate.request(FINANCE, "hr", "resources/read", {"uri": "hr://handbook"})
    assert rig.reached() == []


async def test_deny_rules_reach_adopted_tools(rig):
    rig.use(rule("deny", "crm__pay", amount={"minimum": 9}), rule("deny", "crm__drop"))
    tools = [{"name": f"mcp__crm__{name}", "input_schema": {"type": "object"}} for name in ("pay", "drop")]
    [pay] = [tool for tool in (await rig.gate.catalog(FINANCE, tools, "key")).tools.values() if tool.adopted]
    assert rig.gate.check_adopted(CallContext(FINANCE), pay, {"amount": 1}, None) is None
    assert "rule 1" in rig.gate.check_adopted(CallContext(FINANCE), pay, {"amount": 9}, None).text
    assert [line["outcome"] for line in rig.audited()] == ["forwarded", "refused"]


async def test_our_tool_is_still_called_beside_an_adopted_one_that_is_spelled_alike(rig):
    catalog = await rig.gate.catalog(FINANCE, [{"name": "hr--env"}], "key")
    [ours] = [tool for tool in catalog.tools.values() if tool.full_name == "hr__env"]
    [theirs] = [tool for tool in catalog.tools.values() if tool.adopted]
    assert (await rig.gate.call(CallContext(FINANCE), ours.name, {})).status == "ok"
    assert (ours.name, theirs.original_name) == ("hr__env", "hr--env")
