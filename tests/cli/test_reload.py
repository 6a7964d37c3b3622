"""A reload applies the whole config or none of it, and fails no request."""

import json
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import anthropic
import anyio
import pytest

from bridge.config import Config, load_config
from bridge.errors import BridgeError
from bridge.gate import CallContext
from bridge.runtime import open_bridge
from bridge.scope import Scope
from bridge.testing import Call, Say, StandIn
from tests.support.commands import eventually, is_running, served, write_config
from tests.support.mcp_kit import HERE
from tests.support.mcp_kit import eventually as soon
from tests.support.mcp_remote import Remote
from tests.support.proxy import MODEL, kitchen, logged_calls, text_of

BROWSER = {"command": sys.executable, "args": ["-S", str(HERE / "mcp_browser.py")]}


def config(**settings):
    return Config.model_validate({"store": "memory://", **settings})


@asynccontextmanager
async def running(**settings):
    async with open_bridge(config(**settings), serves=True) as bridge:
        await bridge.ready()
        yield bridge


async def call(bridge, name, **arguments):
    return await bridge.gate.call(CallContext(Scope()), name, arguments)


async def page(bridge, **arguments):
    return json.loads((await call(bridge, "web__page", **arguments)).result.text)


async def test_a_server_that_is_removed_with_its_deny_rule_is_gone():
    async with running(servers={"web": BROWSER}) as bridge:
        pid = (await page(bridge))["pid"]
        await bridge.reload(config(servers={"web": BROWSER}, rules=[{"effect": "deny", "tools": ["web__*"]}]))
        await bridge.reload(config())
        assert (await call(bridge, "web__page")).status == "unknown_tool"
        assert bridge.gate.server_status() == []
        await soon(lambda: not is_running(pid))


async def test_only_a_changed_server_restarts_and_its_running_call_ends_first():
    async with running(servers={"web": BROWSER}) as bridge:
        first = await page(bridge, url="a")
        await bridge.reload(config(servers={"web": BROWSER | {"exclude_tools": ["quit"]}, "k": kitchen()}))
        assert bridge.is_ready and await page(bridge) == first
        assert (await call(bridge, "web__quit")).status == "unknown_tool"
        slow = []

        async def wait():
            slow.append(await page(bridge, seconds=0.5))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(wait)
            await anyio.sleep(0.2)
            await bridge.reload(config(servers={"web": BROWSER | {"env": {"PROFILE": "new"}}}))
            assert (await page(bridge))["profile"] == "new"
        assert slow == [first]
        await soon(lambda: not is_running(first["pid"]))


async def test_a_rotated_oauth_secret_or_header_reconnects():
    async with Remote(tokens={"first-0123456789"}).serving() as remote:
        oauth = {"client_id": "bridge", "issuer": remote.origin}
        servers = [{"headers": {"Authorization": "Bearer first-0123456789"}}]
        servers += [{"oauth": oauth | {"client_secret": f"secret-{number}"}} for number in (1, 2)]
        configs = [
            {"servers": {"it": each | {"url": remote.url}}, "rules": [{"effect": "allow", "tools": ["*"]}]}
            for each in servers
        ]
        async with running(**configs[0]) as bridge:
            for each in configs[1:]:
                await bridge.reload(config(**each))
                assert (await call(bridge, "it__whoami")).status == "ok"
        assert remote.grants == ["client_credentials"] * 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"port": 1}, "port"),
        ({"host": "localhost", "store": "other.db"}, "host, store"),
        ({"upstream": {"url": "http://127.0.0.1:1"}}, "upstream.url"),
        ({"audit_log": "/dev/null/audit"}, "audit_log"),
        ({"rules": [{"effect": "allow", "tools": ["*"], "args": {"a": {"max": 1}}}]}, "max"),
        ({"servers": {"web": BROWSER | {"per_user": True}}}, "per_user"),
        ({"store_keys": []}, "encrypted"),
        ({"agents": {}}, "authentication off"),
    ],
)
async def test_what_cannot_apply_refuses_all_of_it_by_name(change, cause):
    keys = {"store_keys": ["k" * 32], "agents": {"app": {"token": "app-token-0123456789"}}}
    async with running(servers={"web": BROWSER}, **keys) as bridge:
        before, first = bridge.config, await page(bridge)
        with pytest.raises(BridgeError, match=cause):
            await bridge.reload(config(**({"default": "deny", "limits": {"store_bytes": 1}} | keys | change)))
        assert bridge.config is before and await page(bridge) == first
        await bridge.store.put("owner", {"result:1": b"more than one byte"})


async def test_an_entry_that_breaks_does_not_take_its_server_down(tmp_path):
    path = write_config(tmp_path, {"web": BROWSER})
    async with open_bridge(load_config(path)) as bridge:
        write_config(tmp_path, {"web": BROWSER | {"env": {"PROFILE": "${input:unset}"}}})
        with pytest.raises(BridgeError, match="server 'web'"):
            await bridge.reload(load_config(path))
        assert (await call(bridge, "web__page")).status == "ok"


async def test_limits_and_the_audit_log_follow(tmp_path):
    async with running(servers={"k": kitchen()}, limits={"store_bytes": 100_000}) as bridge:
        limits = {"result_bytes": 20_000}
        await bridge.reload(config(servers={"k": kitchen()}, limits=limits, audit_log=tmp_path / "audit"))
        assert "limits.result_bytes" in (await call(bridge, "k__rows", count=1000)).result.text
        assert "k__rows" in (tmp_path / "audit").read_text()
        await bridge.store.put("owner", {"result:1": b"x" * 200_000})


async def test_a_call_that_was_let_in_but_not_sent_follows_the_new_rules(tmp_path):
    servers = {"k": kitchen(tmp_path / "calls")}
    async with running(servers=servers, rate_limits=[{"calls": 9}]) as bridge:

        async def reload_while_counting(*_):
            await bridge.reload(config(servers=servers, rules=[{"effect": "ask", "tools": ["*"]}]))
            return 1

        bridge.store.increment = reload_while_counting
        assert (await call(bridge, "k__echo")).status == "refused"
    assert logged_calls(tmp_path / "calls") == []


def test_servers_tokens_keys_and_rules_change_under_load(tmp_path):
    def token(number):
        return f"agent-token-{number}-0123456789"

    def write(number):
        servers = {"k": kitchen(tmp_path / "calls"), f"extra{number}": BROWSER}
        servers["k"]["env"]["VERSION"] = str(number)
        keys = [f"store-key-{each}-{'0' * 32}" for each in range(number, -1, -1)]
        return write_config(
            tmp_path,
            servers,
            f"""
            engine = "direct"
            search = "off"
            store_keys = {json.dumps(keys)}
            operator_token = "operator-{number}-0123456789"
            upstream.api_key = "api-key-{number}-0123456789"
            agents.app.tokens = {json.dumps([token(number), token(number + 1)])}
            rules = [{{ effect = "allow", tools = ["k__write", "extra{number}__*"] }}]
            """,
        )

    def model(view):
        if view.results:
            return [Say(view.results[-1].text)]
        return [Call("k__write", {"job": view.question, "count": 1, "seconds": 0.05})]

    current, stop, used = [0], threading.Event(), [0] * 6

    def ask(url, key, job):
        with anthropic.Anthropic(base_url=url, api_key=key, max_retries=0) as client:
            return client.messages.create(
                model=MODEL, max_tokens=500, messages=[{"role": "user", "content": job}]
            )

    def work(url, worker):
        jobs = []
        while not stop.is_set():
            number = current[0]
            jobs.append(f"{worker}-{len(jobs)}")
            assert '"saved"' in text_of(ask(url, token(number + 1), jobs[-1]))
            used[worker] = number
        return jobs

    with (
        StandIn(model) as api,
        served(tmp_path, api, "--config", write(0)) as bridge,
        ThreadPoolExecutor(len(used)) as pool,
    ):
        workers = [pool.submit(work, bridge.url, worker) for worker in range(len(used))]
        try:
            eventually(
                lambda: logged_calls(tmp_path / "calls") or [each.result() for each in workers if each.done()]
            )
            for number in range(1, 5):
                write(number)
                bridge.process.send_signal(signal.SIGHUP)
                eventually(
                    lambda n=number: [line["event"] for line in bridge.log()].count("config reloaded") == n
                )
                assert bridge.get("/readyz").status_code == 200
                current[0] = number
                eventually(lambda n=number: min(used) == n or any(each.done() for each in workers))
        finally:
            stop.set()
        jobs = [job for each in workers for job in each.result()]
        with pytest.raises(anthropic.AuthenticationError):
            ask(bridge.url, token(3), "late")
        operators = [
            bridge.get("/approvals", authorization=f"Bearer operator-{n}-0123456789") for n in (3, 4)
        ]
        assert [response.status_code for response in operators] == [401, 200]
        last = [line for line in bridge.log() if line["event"] == "config reloaded"][-1]
        assert last["servers"] == {"k": "ready", "extra4": "ready"}
        assert [line for line in bridge.log() if line["level"] == "error"] == []
    assert sorted(each["arguments"]["job"] for each in logged_calls(tmp_path / "calls")) == sorted(jobs)
    assert api.requests[-1].headers["x-api-key"] == "api-key-4-0123456789"
