"""The client that the MCP conformance suite drives: `python -m tests.support.mcp_conformance URL`."""

import json
import os
import re
import sys

import anyio
import httpx2

from bridge.config.models import OAuth, Server
from bridge.errors import ServerError
from bridge.servers.oauth import login
from tests.support.mcp_kit import browse, connected


async def accept(question):
    return {"action": "accept", "content": {}}


async def main(url, scenario, context):
    oauth = OAuth(client_id=context.get("client_id"), client_secret=context.get("client_secret"))
    if "client-credentials" in scenario:
        metadata = httpx2.URL(url).copy_with(path="/.well-known/oauth-protected-resource/mcp")
        oauth = oauth.model_copy(update={"issuer": httpx2.get(metadata).json()["authorization_servers"][0]})
    server = Server(url=url, oauth=oauth if oauth.client_id else None)
    if scenario.startswith("auth/"):
        await login("it", server, open_url=browse)
    async with connected(server) as it:
        assert it.status.state == "ready", it.status
        every_tool = [{"name": name, "arguments": {"a": 1, "b": 2}} for name in await it.tools()]
        for call in context.get("toolCalls", every_tool):
            try:
                await it.call(call["name"], elicit=accept, **call["arguments"])
            except ServerError as error:
                # A running bridge opens no browser, so do as its error tells the operator.
                if not (advice := re.search(r"scopes: (.*)\. Add them to its oauth.scopes", str(error))):
                    raise
                await login("it", Server(url=url, oauth=OAuth(scopes=advice[1].split())), open_url=browse)
                await it.call(call["name"], elicit=accept, **call["arguments"])


if __name__ == "__main__":
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    anyio.run(main, sys.argv[-1], os.environ["MCP_CONFORMANCE_SCENARIO"], context)
