"""What a client's file says of a server, on the wire: its sign-in, its roots and its questions."""

import json
import socket
import sys

import pytest
from aiohttp import web

from bridge.config import Config, Server, load_config
from bridge.errors import ServerError
from bridge.gate.policy import Policy, Subject
from bridge.servers.oauth import login
from tests.support.claude_code import write_servers
from tests.support.commands import cli, write_config
from tests.support.mcp_kit import browse, connected
from tests.support.mcp_remote import Remote
from tests.support.proxy import catalog_server, kitchen


class Strict(Remote):
    """Its metadata is at one address that discovery never tries, if `is_hidden`."""

    is_hidden = False
    redirect = None

    @web.middleware
    async def guard(self, request, handler):
        if request.path == "/tenant/metadata":
            return await self.issuer_metadata(request)
        if self.is_hidden and ".well-known" in request.path:
            return web.Response(status=500)
        self.redirect = request.query.get("redirect_uri", self.redirect)
        return await super().guard(request, handler)


def entry(folder, remote, oauth):
    return load_config(write_config(folder, {"it": {"url": remote.url, "oauth": oauth}})).servers["it"]


@pytest.mark.parametrize("client", [{}, {"clientId": "registered"}], ids=["dynamic", "registered"])
@pytest.mark.parametrize("form", ["callbackPort", "redirectUri", "authServerMetadataUrl"])
async def test_a_sign_in_uses_the_address_that_the_file_gives(tmp_path, client, form):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    async with Strict(tokens=set()).serving() as remote:
        remote.is_hidden = form == "authServerMetadataUrl"
        redirect = (
            f"http://127.0.0.1:{port}/back" if form == "redirectUri" else f"http://localhost:{port}/callback"
        )
        oauth = {"redirectUri": redirect} if form == "redirectUri" else {"callbackPort": port}
        if remote.is_hidden:
            oauth[form] = f"{remote.origin}/tenant/metadata"
        server = entry(tmp_path, remote, client | oauth)
        await login("it", server, open_url=browse)
        assert remote.redirect == redirect
        remote.tokens.clear()
        async with connected(server) as it:
            await it.call("whoami")
    assert remote.grants == ["authorization_code", "refresh_token"]


async def test_metadata_that_is_not_there_is_named(tmp_path):
    async with Strict(tokens=set()).serving() as remote:
        server = entry(tmp_path, remote, {"authServerMetadataUrl": f"{remote.origin}/oauth/none"})
        with pytest.raises(ServerError, match=r"oauth\.metadata_url gave no"):
            await login("it", server, open_url=browse)


ASKS_FOR_ROOTS = """\
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import InputRequiredResult, ListRootsRequest

server = MCPServer("roots", log_level="ERROR")

@server.tool()
def where(ctx: Context) -> str | InputRequiredResult:
    if ctx.input_responses:
        return str(ctx.input_responses["roots"].roots[0].uri)
    return InputRequiredResult(input_requests={"roots": ListRootsRequest()})

server.run()
"""


async def test_a_stateless_server_is_told_its_roots(tmp_path):
    async with connected(Server(command=sys.executable, args=["-c", ASKS_FOR_ROOTS], roots=[tmp_path])) as it:
        assert (await it.call("where")).text == tmp_path.as_uri()


async def test_a_bridge_that_claude_code_started_passes_on_its_project(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(tmp_path))
    monkeypatch.setenv("EXPORTED", "yes")
    server = load_config(write_servers(tmp_path / ".mcp.json", {"it": kitchen()})).servers["it"]
    async with connected(server) as it:
        found = await it.json("environment")
    assert (found["CLAUDE_PROJECT_DIR"], found["EXPORTED"], server.roots) == (
        str(tmp_path),
        "yes",
        [tmp_path],
    )


def test_a_tool_that_wants_a_person_asks_and_gains_no_access(tmp_path):
    read, marked = (
        {"annotations": {"readOnlyHint": True}},
        {"_meta": {"anthropic/requiresUserInteraction": True}},
    )
    tools = {"marked": read | marked, "listed.read": read, "plain": read, "write": marked, "no.way": read}
    listing = [{"name": name, "inputSchema": {}, **more} for name, more in tools.items()]
    (tmp_path / "tools.json").write_text(json.dumps({"tools": listing}))
    server = catalog_server(tmp_path / "tools.json") | {"ask_tools": ["listed_*"], "excludeTools": ["no_way"]}
    rows = json.loads(cli("tools", "--json", "--config", write_config(tmp_path, {"a": server})).stdout)
    expected = {"marked": "ask", "listed.read": "ask", "plain": "allow", "write": "deny"}
    assert {row["tool"]: row["policy"] for row in rows} == expected


def test_a_rule_on_arguments_does_not_lift_the_question():
    rule = {"effect": "allow", "tools": ["a__pay"], "args": {"amount": {"maximum": 9}}}
    plan = Policy(Config(rules=[rule])).plan(None, Subject("a__pay", "a__pay", always_asks=True))
    assert [plan.decide({"amount": amount}, None).effect for amount in (9, 10)] == ["ask", "deny"]
