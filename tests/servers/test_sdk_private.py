"""Fails, by name, when a release of the MCP SDK drops or changes a private name that the bridge uses."""

import inspect
import re
from pathlib import Path

import anyio
import pytest
from mcp.client.session import ClientSession
from mcp.client.streamable_http import StreamableHTTPTransport
from mcp.shared.dispatcher import CallOptions

from bridge.servers.error_messages import PLACEHOLDERS
from bridge.servers.sdk_private import HttpTransport

ROOT = Path(__file__).parents[2]
OVERRIDES = [name for name in vars(HttpTransport) if name.startswith("_handle_")]


@pytest.mark.parametrize("name", OVERRIDES)
def test_the_sdk_still_calls_each_method_that_we_override(name):
    assert f"self.{name}(" in inspect.getsource(StreamableHTTPTransport), (
        f"the MCP SDK no longer calls {name}"
    )
    ours, theirs = (
        list(inspect.signature(getattr(kind, name)).parameters)
        for kind in (HttpTransport, StreamableHTTPTransport)
    )
    assert ours == theirs, f"the MCP SDK has changed the parameters of {name}"


@pytest.mark.parametrize("message", PLACEHOLDERS)
def test_the_sdk_still_makes_up_these_messages_for_http_errors(message):
    assert f'"{message}"' in inspect.getsource(StreamableHTTPTransport)


async def test_the_sdk_still_has_each_attribute_that_we_use():
    send, receive = anyio.create_memory_object_stream()
    with send, receive:
        session = ClientSession(receive, send)
    used = [
        *((session, name) for name in ("_stamp", "_headers_for_params", "_dispatcher", "_x_mcp_header_maps")),
        (StreamableHTTPTransport("http://127.0.0.1/mcp"), "_in_flight_posts"),
    ]
    assert [name for holder, name in used if not hasattr(holder, name)] == []
    assert "_span" in CallOptions.__annotations__


def test_no_other_file_imports_a_private_module_of_either_sdk():
    private = re.compile(r"(?m)^\s*(from|import) (mcp|mcp_types|anthropic)(\.\w+)*\._")
    files = [file for folder in ("bridge", "adapters") for file in (ROOT / folder).rglob("*.py")]
    assert {file.name for file in files if private.search(file.read_text("utf-8"))} == {"sdk_private.py"}
