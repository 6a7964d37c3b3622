import socket
import subprocess
import sys

import anyio
import httpx2
import pytest
from mcp_types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY

from bridge.scope import Scope
from tests.support.mcp_front import http_bridge, http_client, run_python, text_of
from tests.support.proxy import kitchen

AGENTS = {"a": {"token": "agent-0123456789"}, "b": {"token": "other-0123456789"}}
A, B = ({"authorization": f"Bearer {agent['token']}"} for agent in AGENTS.values())
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


async def post(url, headers, method="initialize", params=HELLO):
    async with httpx2.AsyncClient(headers={"accept": "application/json, text/event-stream"}) as http:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await http.post(url, json=body, headers=headers)


async def test_it_takes_an_agent_token_and_the_bridges_own_host():
    async with http_bridge(agents=AGENTS) as (_, url):
        for headers, status in [
            ({}, 401),
            ({"authorization": "Bearer wrong"}, 401),
            (A | {"x-bridge-operator-token": AGENTS["a"]["token"]}, 401),
            (A | {"origin": "http://elsewhere.example"}, 403),
            (A, 200),
            ({"x-bridge-token": AGENTS["a"]["token"]}, 200),
        ]:
            assert (await post(url, headers)).status_code == status


async def test_a_session_id_is_useless_in_another_scope():
    async with http_bridge(agents=AGENTS) as (_, url):
        session = {"mcp-session-id": (await post(url, A)).headers["mcp-session-id"]}
        for headers, status in [(B, 404), (A | {"x-bridge-user": "ada"}, 404), (A, 200)]:
            assert (await post(url, headers | session, "tools/list", {})).status_code == status


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_variables_and_results_stay_with_their_owner(mode):
    async with http_bridge(agents=AGENTS) as (_, url), http_client(url, A, mode=mode) as owner:
        kept = (await run_python(owner, "x = 1\nprint('x' * 30_000)")).split('"id": "')[1][:20]
        for headers, same_scope in [
            (B, False),
            (A | {"x-bridge-user": "ada"}, False),
            (A | {"x-bridge-session": "second"}, True),
        ]:
            async with http_client(url, headers, mode=mode) as other:
                assert "NameError" in await run_python(other, "x")
                assert ("xxx" in text_of(await other.call_tool("read_result", {"id": kept}))) == same_scope
        assert await run_python(owner, "print(x)") == "1\n"


async def test_a_bridge_that_lists_its_own_url_gets_nothing_from_it():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    itself = {"url": f"http://127.0.0.1:{port}/mcp"}
    servers = {"new": itself, "old": itself | {"protocol": "legacy"}, "kitchen": kitchen()}
    async with http_bridge(port=port, servers=servers) as (bridge, url), http_client(url) as client:
        await bridge.ready()
        assert {status.state for status in bridge.gate.server_status()} == {"ready"}
        assert {tool.server for tool in (await bridge.gate.catalog(Scope())).tools.values()} == {"kitchen"}
        assert (await client.list_resources()).resources == []


async def test_a_late_server_is_announced_and_the_open_stream_does_not_hold_up_a_stop(monkeypatch, tmp_path):
    monkeypatch.setattr("bridge.servers.registry.START_PATIENCE_SECONDS", 0)
    go, changed = tmp_path / "go", anyio.Event()
    wait = 'until [ -e "$0" ]; do sleep 0.05; done; exec "$@"'
    late = {"command": "sh", "args": ["-c", wait, str(go), sys.executable, *kitchen()["args"]]}

    async def listen(url):
        async def on_message(message):
            if getattr(message, "method", "") == "notifications/tools/list_changed":
                assert "late" in (await client.list_tools()).tools[0].description
                changed.set()

        async with http_client(url, mode="legacy", message_handler=on_message) as client:
            assert "late" not in (await client.list_tools()).tools[0].description
            go.touch()
            await anyio.sleep_forever()

    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            async with http_bridge(servers={"late": late}, drain_seconds=120) as (_, url):
                tasks.start_soon(listen, url)
                await changed.wait()
            tasks.cancel_scope.cancel()


def test_the_proxy_starts_without_the_mcp_package():
    code = "import sys, bridge.adapters.http.service; print({'mcp', 'mcp_types'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_a_call_cannot_pass_for_a_search_by_its_headers():
    headers = {
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": "tools/call",
        "mcp-name": "search_tools",
    }
    meta = {PROTOCOL_VERSION_META_KEY: "2026-07-28", CLIENT_CAPABILITIES_META_KEY: {}}
    async with http_bridge() as (_, url), httpx2.AsyncClient(headers=headers, trust_env=False) as http:
        statuses = {}
        for name in ("search_tools", "run_python"):
            params = {"name": name, "arguments": {"query": "a", "code": "1"}, "_meta": meta}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            statuses[name] = (await http.post(url, json=body)).status_code
    assert statuses == {"search_tools": 200, "run_python": 400}
