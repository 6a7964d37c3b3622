import json
import stat
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.config.models import Limits, Server
from bridge.servers import Servers
from bridge.servers.tools import make_offer, repair
from tests.support.mcp_kit import ANYONE, HERE, awkward, connected, eventually, received
from tests.support.outside import live_catalogs


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def nested(depth):
    return {"type": "object", "properties": {"a": nested(depth - 2)}} if depth > 0 else {}


async def test_one_bad_tool_hides_no_other():
    tools = [
        tool("good"),
        tool("empty", inputSchema={}),
        {"name": "missing"},
        tool("untyped_output", outputSchema={"description": "x"}),
        tool("nulls", description=None, annotations=[], inputSchema={"properties": [], "required": None}),
        tool("unit", inputSchema={"type": "null"}),
        tool("array", inputSchema={"type": "array"}),
        tool("deep", inputSchema=nested(300)),
        tool("task", execution={"taskSupport": "required"}),
        tool("good", description="a second of that name"),
        {"description": "no name"},
        "nonsense",
    ]
    async with connected(awkward({"tools": tools})) as it:
        listed = await it.tools()
        assert list(listed) == ["good", "empty", "missing", "untyped_output", "nulls", "unit"]
        for name in ("good", "empty", "missing", "nulls"):
            assert listed[name] == tool(name)


@pytest.mark.parametrize(
    "pages",
    [
        {"first": {"tools": [tool("a")], "nextCursor": ""}, "": {"tools": [tool("b")]}},
        {key: {"tools": [tool("a"), tool("b")], "nextCursor": "same"} for key in ("first", "same")},
        {
            "first": {"tools": [tool("a")], "nextCursor": "x"},
            "x": {"tools": [], "nextCursor": "y"},
            "y": {"tools": [tool("b"), tool("a")], "nextCursor": "x"},
        },
        "endless",
    ],
    ids=["empty cursor", "repeated cursor", "cycle", "endless"],
)
async def test_paging_finds_every_tool_once_and_ends(pages):
    async with connected(awkward({"pages": pages, "tools": [tool("a"), tool("b")]})) as it:
        assert [listed["name"] for listed in (await it.listing()).tools] == ["a", "b"]


async def test_too_many_tools_are_refused():
    async with connected(awkward(), catalog_tools=3) as it:
        assert it.status.state == "failed"
        assert "limits.catalog_tools" in it.status.error


async def test_a_server_that_exits_on_the_probe_is_reached_and_not_probed_again(tmp_path):
    server = awkward({"probe": "exit"}, log=tmp_path / "log")
    for _ in range(2):
        async with connected(server, tmp_path) as it:
            assert await it.json("echo", a=1) == {"a": 1}
    assert len(received(tmp_path / "log", "server/discover")) == 1


async def test_a_server_that_ignores_the_probe_is_reached(monkeypatch):
    monkeypatch.setattr("mcp.client.session.DISCOVER_TIMEOUT_SECONDS", 0.2)
    async with connected(awkward({"probe": "ignore"})) as it:
        assert it.status.state == "ready"


async def test_legacy_sends_no_probe_and_nothing_deprecated_is_declared(tmp_path):
    async with connected(awkward(log=tmp_path / "log", protocol="legacy")):
        assert received(tmp_path / "log", "server/discover") == []
        assert received(tmp_path / "log", "initialize")[0]["capabilities"] == {"elicitation": {"form": {}}}


async def test_a_hidden_tool_is_neither_listed_nor_called(tmp_path):
    tools = [
        tool("get_a"),
        tool("get_secret"),
        tool("put"),
        tool("get_t", execution={"taskSupport": "required"}),
    ]
    server = awkward(
        {"tools": tools}, log=tmp_path / "log", include_tools=["get_*"], exclude_tools=["*secret"]
    )
    async with connected(server) as it:
        assert list(await it.tools()) == ["get_a"]
        for name in ("get_secret", "put", "get_t", "get_unlisted"):
            assert not (await it.failure(name)).may_have_run
    assert received(tmp_path / "log", "tools/call") == []


async def test_a_listing_keeps_its_identity_until_it_changes(tmp_path):
    async with connected(awkward(log=tmp_path / "log")) as it:
        before = await it.listing()
        await it.call("grow", tools=[])
        await eventually(lambda: len(received(tmp_path / "log", "tools/list")) == 2)
        await it.failure("crash")
        await it.call("echo")
        assert await it.listing() is before
        await it.call("grow", tools=[tool("new")])
        await eventually(lambda: it.status.tools == len(before.tools) + 1)
        assert await it.json("new", a=1) == {"a": 1}


async def test_a_slow_server_starts_from_its_cached_listing(tmp_path):
    server = awkward({"delay": 0.5})
    async with connected(server, tmp_path / "cache") as it:
        live = await it.listing()
    [file] = (tmp_path / "cache").iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    async with Servers({"it": server}, Limits(), tmp_path / "cache") as servers:
        await servers.listed()
        [cached] = await servers.listings(ANYONE)
        assert cached == live
        assert not servers.is_ready
        assert (await servers.call(ANYONE, "it", "echo", {})).text == "{}"
        assert (await servers.listings(ANYONE))[0] is cached

    other_credential = server.model_copy(update={"env": {"TOKEN": "other"}})
    async with Servers({"it": other_credential}, Limits(), tmp_path / "cache") as servers:
        assert await servers.listings(ANYONE) == ()

    file.write_text('{"tools": [')
    async with connected(server, tmp_path / "cache") as it:
        assert await it.listing() == live


async def test_every_real_tool_is_listed_and_callable(tmp_path):
    catalogs = {catalog["server"]: catalog for catalog in live_catalogs()}
    configs = {}
    for name, catalog in catalogs.items():
        (tmp_path / name).write_text(json.dumps(catalog))
        configs[name] = Server(
            command=sys.executable, args=[str(HERE / "mcp_catalog.py"), str(tmp_path / name)]
        )
    async with Servers(configs, Limits(), None) as servers:
        await servers.ready()
        called = 0
        for listing in await servers.listings(ANYONE):
            assert listing.instructions == catalogs[listing.server]["instructions"]
            for listed in listing.tools:
                result = await servers.call(ANYONE, listing.server, listed["name"], {})
                called += json.loads(result.text)["name"] == listed["name"]
    assert called == 265  # The one left over requires tasks.


def test_without_servers_the_sdk_is_never_imported():
    script = """
import sys, anyio
from bridge.config.models import Limits
from bridge.scope import Scope
from bridge.servers import Servers

async def main():
    async with Servers({}, Limits(), None) as servers:
        await servers.ready()
        print(await servers.listings(Scope()), "mcp" in sys.modules)

anyio.run(main)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "() False\n"


KEYS = st.sampled_from(["type", "properties", "required", "result", "taskSupport"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.sampled_from(["object", "string", "result", "required"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)
FIELDS = st.sampled_from(["inputSchema", "outputSchema", "description", "annotations", "execution"])


@given(st.dictionaries(FIELDS, VALUES))
def test_any_definition_is_dropped_or_made_well_formed(fields):
    try:
        repaired = repair({"name": "t", **fields}, 100)
    except ValueError:
        return
    assert repair(repaired, 100) == repaired
    for listed in make_offer("it", awkward(), [repaired], None).listing.tools:
        assert listed["inputSchema"]["type"] == "object"
        assert isinstance(listed.get("description", ""), str)
        assert isinstance(listed.get("outputSchema", {}), dict)
