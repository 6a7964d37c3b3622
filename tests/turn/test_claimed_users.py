"""Users who differ only in `metadata.user_id`, as they do behind a gateway."""

import json

import aiohttp
import pytest

from bridge.clients.end_user import with_claimed_user
from bridge.scope import Scope
from bridge.testing import Call, Say
from tests.support.claude_code import ClaudeCode
from tests.support.commands import cli, served, write_config
from tests.support.proxy import KEY, code, find, kitchen, logged_calls, text_of


def person(user_id):
    return with_claimed_user(Scope("app"), {"metadata": {"user_id": user_id}}).claimed_user


def test_who_an_id_stands_for():
    session = "0b7d1c2e-4b5c-4a9d-8f11-2c3d4e5f6a7b"
    assert person(f"user_ab12_account__session_{session}") == "ab12"
    assert person(f"user_ab12_account_{session}_session_1") == session
    assert person(json.dumps({"device_id": "ab12", "account_uuid": "acc", "session_id": session})) == "acc"
    for plain in ("ann@example.com", "{not json", '{"tenant": 7, "session_id": 1}'):
        assert person(plain) == plain
    assert [person(odd) for odd in (None, "", 7, ["ann"])] == [None] * 4
    assert len({person("x" * 300 + end) for end in "ab"}) == 2
    assert with_claimed_user(Scope("app", "bob"), {"metadata": {"user_id": "ann"}}) == Scope("app", "bob")


async def test_they_are_kept_apart_audited_and_erased(rig, tmp_path):
    proxy = await rig.start(engine="local", audit_log=tmp_path / "audit")
    learned = []
    for user in ("ann", "bob", "ann"):
        rig.play(find("k__rows"), code("print(len(await k__rows({'count': 3})))"), Say("Done."))
        chat = proxy.chat(metadata={"user_id": user})
        await chat.say("Go")
        learned.append("label" in rig.context)
    assert learned == [False, False, True]
    audit = [(line["user"], line["user_is_claimed"]) for line in logged_calls(tmp_path / "audit")]
    assert audit == [("ann", True), ("bob", True), ("ann", True)]

    async def status(**headers):
        url = f"{proxy.url}/turns/{chat.headers['x-bridge-turn']}"
        async with aiohttp.request("GET", url, headers={"x-api-key": KEY} | headers) as response:
            return response.status

    others = [{"x-api-key": "another-key-0123456789"}, {"x-bridge-user": "bob"}]
    assert [await status(**headers) for headers in ({}, *others)] == [200, 404, 404]
    erased = json.loads(cli("erase", "--user", "ann", "--json", "--store", tmp_path / "store.db").stdout)
    assert [(owner["user"], owner["turns"]) for owner in erased] == [("ann", 2)]
    assert await proxy.bridge.store.scan("shape:", owner=erased[0]["scope"]) == []
    assert len(await proxy.bridge.store.scan("shape:")) == 1


@pytest.mark.parametrize(("is_named", "runs"), [(False, False), (True, True)])
async def test_the_id_grants_nothing(rig, is_named, runs):
    rig.play(Call("k__write", {"count": 7}))
    rules = [{"effect": "allow", "tools": ["k__write"], "args": {"count": {"is_user": True}}}]
    proxy = await rig.start(engine="direct", search="off", rules=rules)
    chat = proxy.chat(metadata={"user_id": "7"}, extra_headers={"x-bridge-user": "7"} if is_named else {})
    assert ("Policy refused" in text_of(await chat.say("Go")), bool(rig.calls())) == (not runs, runs)


async def test_claude_codes_sessions_are_one_person(rig, tmp_path):
    rig.api.model = lambda view: [Say("Hello.")]
    config = write_config(tmp_path, {"k": kitchen()}, 'store = "store.db"')
    with served(tmp_path, rig.api, "--config", config) as bridge:
        claude = ClaudeCode(tmp_path, bridge.url)
        assert [claude.ask(prompt) for prompt in ("One", "Two")] == ["Hello."] * 2
    ids = {
        request.body["metadata"]["user_id"]
        for request in rig.api.requests
        if "metadata" in (request.body or {})
    }
    [device] = {json.loads(each)["device_id"] for each in ids}
    [owner] = json.loads(cli("erase", "--user", device, "--dry-run", "--json", "--config", config).stdout)
    assert len(ids) == 2 and owner["turns"] >= 2
