import json
import sys
from contextlib import asynccontextmanager

import anyio
import pytest

from bridge.config.isolation import kept_state
from bridge.config.models import Limits, OAuth, Server
from bridge.errors import ServerError
from bridge.scope import Scope
from bridge.servers import Servers
from tests.support.commands import cli, is_running, write_config
from tests.support.mcp_kit import HERE, eventually
from tests.support.mcp_remote import Remote
from tests.support.outside import shared_data

ANN, BOB, CY = (Scope("app", name) for name in ("ann", "bob", "cy"))
BROWSER = {"command": sys.executable, "args": ["-S", str(HERE / "mcp_browser.py"), "--isolated"]}


@asynccontextmanager
async def browser(**settings):
    async with Servers({"web": Server(**BROWSER, **settings)}, Limits()) as servers:

        async def visit(scope, **arguments):
            result = await servers.call(
                scope, "web", settings.get("env", {}).get("OPENS", "navigate"), arguments
            )
            return json.loads(result.text) | {"note": result.note}

        await servers.ready()
        yield servers, visit


@pytest.mark.parametrize(
    ("isolate", "seen"),
    [
        ("none", ["a", "a", "a"]),
        (None, ["a", "a", None]),
        ("user", ["a", "a", None]),
        ("conversation", ["a", None, None]),
    ],
)
async def test_who_sees_the_page_that_ann_opened(isolate, seen):
    chats = [Scope("app", "ann", conversation="1"), Scope("app", "ann", conversation="2")]
    async with browser(isolate=isolate) as (_, visit):
        await visit(chats[0], url="a")
        pages = [await visit(scope) for scope in (*chats, Scope("app", "bob", conversation="1"))]
    assert [(page["url"], page["note"]) for page in pages] == [(url, "") for url in seen]
    assert not any(is_running(page["pid"]) for page in pages)


async def test_by_default_a_server_with_no_sign_of_state_has_one_process():
    async with browser(env={"OPENS": "open"}) as (servers, _):
        pages = [json.loads((await servers.call(who, "web", "page", {})).text) for who in (ANN, BOB)]
    assert pages[0]["pid"] == pages[1]["pid"]


async def test_by_default_the_first_user_keeps_the_one_process_however_long_it_idles():
    settings = {"idle_timeout": 0.05, "env": {"OPENS": "use_database"}}
    async with browser(**settings) as (servers, visit):
        first = await visit(ANN, url="a")
        await anyio.sleep(0.2)
        servers.update({"web": Server(**BROWSER, **settings, exclude_tools=["quit"])})
        assert (await visit(BOB))["url"] is None and await visit(ANN) == first


async def test_at_the_bound_the_longest_idle_goes_and_its_owner_is_told_once():
    async with browser(isolate="user", max_sessions=2) as (_, visit):
        ann, bob = await visit(ANN, url="a"), await visit(BOB, url="b")
        await visit(ANN)
        await visit(CY)
        await eventually(lambda: not is_running(bob["pid"]))
        assert await visit(ANN) == ann
        again = await visit(BOB)
        assert again["url"] is None and "earlier session with server 'web' has ended" in again["note"]
        assert (await visit(BOB))["note"] == ""


async def test_a_busy_session_is_never_closed():
    async with browser(isolate="user", max_sessions=1, idle_timeout=0.1) as (_, visit):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: visit(ANN, seconds=0.5))
            await anyio.sleep(0.2)
            with pytest.raises(ServerError, match="max_sessions of server 'web'") as refused:
                await visit(BOB)
        assert not refused.value.may_have_run


async def test_a_session_that_idles_out_or_exits_is_replaced_with_a_note():
    async with browser(isolate="user", idle_timeout=0.3) as (servers, visit):
        first = await visit(ANN, url="a")
        await eventually(lambda: not is_running(first["pid"]))
        assert "is gone" in (await visit(ANN))["note"]
        with pytest.raises(ServerError):
            await servers.call(ANN, "web", "quit", {})
        assert "is gone" in (await visit(ANN))["note"]


async def test_a_reload_replaces_the_sessions():
    async with browser(isolate="user") as (servers, visit):
        first = await visit(ANN, url="a")
        servers.update({"web": Server(**BROWSER, isolate="user", env={"PROFILE": "new"})})
        page = await visit(ANN)
        assert page["profile"] == "new" and "is gone" in page["note"]
        await eventually(lambda: not is_running(first["pid"]))


async def test_a_remote_server_gets_a_session_each_under_the_operators_sign_in():
    async with Remote(tokens=set()).serving() as remote:
        oauth = OAuth(client_id="bridge", client_secret="made-up", issuer=remote.origin)
        async with Servers({"it": Server(url=remote.url, oauth=oauth, isolate="user")}, Limits()) as servers:
            seen = [json.loads((await servers.call(who, "it", "whoami", {})).text) for who in (ANN, BOB, ANN)]
    assert seen[0] == seen[2] and seen[0]["session"] != seen[1]["session"]


def test_real_servers_that_keep_state_are_told_from_those_that_do_not():
    stateful = {
        path.stem
        for path in shared_data("catalogs-live").glob("*.json")
        if kept_state([tool["name"] for tool in json.loads(path.read_bytes())["tools"]])
    }
    assert stateful == {"playwright", "chrome-devtools", "sequential-thinking"}


def test_doctor_says_who_shares_a_browser(tmp_path):
    attached = BROWSER | {"args": [*BROWSER["args"], "--extension"]}
    servers = {
        "web": BROWSER,
        "one": BROWSER,
        "attached": attached,
        "plain": BROWSER | {"env": {"OPENS": "x"}},
        "seeded": BROWSER | {"args": [*BROWSER["args"], "--storage-state=logins.json"]},
    }
    toml = 'engine = "direct"\nservers.one.isolate = "none"\nservers.web.exclude_tools = ["navigate"]'
    printed = cli("doctor", "--json", "--config", write_config(tmp_path, servers, toml)).stdout
    assert printed.count("a session of their own, with a temporary profile") == 1
    assert printed.count("storage state are shared") == 1
    assert printed.count("which all users share") == 1
    assert printed.count("logins are shared by all users, because of --extension") == 1
