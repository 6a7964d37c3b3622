import json

import anyio
import pytest
from structlog.testing import capture_logs

from bridge.config.models import Limits, Server
from bridge.errors import ServerError
from bridge.redaction_mark import REDACTED
from bridge.scope import Scope
from bridge.servers import Servers
from tests.support.mcp_kit import awkward, eventually
from tests.support.mcp_remote import Remote


@pytest.fixture
async def remote():
    async with Remote(tokens={"ann-token", "bob-token", "cy-token"}).serving() as remote:
        yield remote


@pytest.fixture
async def servers(remote, tmp_path):
    server = Server(url=remote.url, per_user=True, headers={"authorization": "Bearer operator"}, timeout=1)
    async with Servers({"crm": server}, Limits(user_sessions=2), tmp_path) as servers:
        yield servers


def user(name, token=None):
    return Scope("agent", name, credentials={"crm": token or f"{name}-token"})


async def whoami(servers, scope, server="crm"):
    return json.loads((await servers.call(scope, server, "whoami", {})).text)


async def names(servers, scope):
    return {tool["name"] for listing in await servers.listings(scope) for tool in listing.tools}


async def test_each_user_has_their_own_session_and_listing(servers, tmp_path):
    ann, bob = await whoami(servers, user("ann")), await whoami(servers, user("bob"))
    assert (ann["token"], bob["token"]) == ("ann-token", "bob-token")
    assert ann["session"] != bob["session"]
    assert await whoami(servers, user("ann")) == ann
    assert await names(servers, user("ann")) - await names(servers, user("bob")) == {"only_ann-token"}
    assert (await servers.listings(user("ann")))[0] is (await servers.listings(user("ann")))[0]
    assert list(tmp_path.iterdir()) == []


async def test_a_session_is_shared_by_neither_token_nor_name(servers):
    scopes = [user("ann"), user("bob", "ann-token"), user("ann", "bob-token")]
    assert len({(await whoami(servers, scope))["session"] for scope in scopes}) == 3


async def test_a_request_without_the_credential_gets_nothing_even_after_one_with_it(servers):
    await whoami(servers, user("ann"))
    assert await servers.listings(Scope("agent", "ann")) == ()
    with pytest.raises(ServerError, match="no credential"):
        await whoami(servers, Scope("agent", "ann"))
    assert servers.is_ready


async def test_the_least_recently_used_session_makes_room(servers, remote):
    ann, bob = await whoami(servers, user("ann")), await whoami(servers, user("bob"))
    await whoami(servers, user("ann"))
    await whoami(servers, user("cy"))
    await eventually(lambda: remote.closed_sessions == [bob["session"]])
    assert await whoami(servers, user("ann")) == ann


async def test_an_idle_session_is_closed(remote, monkeypatch):
    monkeypatch.setattr("bridge.servers.registry.USER_IDLE_SECONDS", 0.2)
    async with Servers({"crm": Server(url=remote.url, per_user=True)}, Limits(), None) as servers:
        ann = await whoami(servers, user("ann"))
        await eventually(lambda: remote.closed_sessions == [ann["session"]])


async def test_a_busy_session_is_not_closed_to_make_room(servers, remote):
    async def hang(name):
        with pytest.raises(ServerError, match="within 1 s"):
            await whoami(servers, user(name))

    remote.hung = True
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(hang, "ann")
        tasks.start_soon(hang, "bob")
        await anyio.wait_all_tasks_blocked()
        with pytest.raises(ServerError, match=r"limits\.user_sessions"):
            await whoami(servers, user("cy"))


async def test_a_credential_is_in_no_error_and_no_log(servers):
    with capture_logs() as logs:
        assert (await servers.call(user("ann"), "crm", "leak", {})).text == f"Error: bad token {REDACTED}"
        for token in ("wrong-token", "wrong-token\r\nx-admin: 1"):
            assert await servers.listings(user("bob", token)) == ()
            with pytest.raises(ServerError, match="authorization") as caught:
                await whoami(servers, user("bob", token))
            assert "wrong-token" not in str(caught.value)
            assert not caught.value.may_have_run
    assert logs
    assert "-token" not in str(logs)


async def test_a_request_brings_its_own_server(servers, remote):
    connector = Server(url=remote.url, headers={"Authorization": "Bearer cy-token"}, include_tools=["whoami"])
    scope = Scope("agent", connectors={"mine": connector})
    assert await names(servers, scope) == {"whoami"}
    assert (await whoami(servers, scope, "mine"))["token"] == "cy-token"
    with pytest.raises(ServerError, match="no tool named 'big'"):
        await servers.call(scope, "mine", "big", {})
    assert await servers.listings(Scope("agent")) == ()
    with pytest.raises(ServerError, match="no server named 'mine'"):
        await whoami(servers, Scope("agent"), "mine")


async def test_a_request_cannot_bring_a_program(servers):
    with pytest.raises(ServerError, match="must have a url"):
        await servers.call(Scope(connectors={"mine": awkward()}), "mine", "echo", {})
