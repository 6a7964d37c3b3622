import os
import stat
import subprocess
import sys

import platformdirs
import pytest
from aiohttp import web

from bridge.config.models import Limits, OAuth, Server
from bridge.errors import ConfigError, ServerError
from bridge.scope import Scope
from bridge.servers import Servers
from bridge.servers.oauth import login
from tests.support.mcp_kit import awkward, browse, connected
from tests.support.mcp_remote import Remote
from tests.support.outside import ROOT, program


@pytest.fixture
async def remote():
    async with Remote(tokens=set()).serving() as remote:
        yield remote


async def test_a_sign_in_is_picked_up_kept_and_refreshed(remote):
    server = Server(url=remote.url)
    async with connected(server) as it:
        assert "ptc-bridge login it" in it.status.error
        await login("it", server, open_url=browse)
        assert (await it.json("whoami"))["token"] == "issued1"
    async with connected(server) as it:
        remote.tokens.clear()
        assert (await it.failure("drop")).may_have_run  # It was refused first, and ran with the new token.
        assert (await it.json("whoami"))["token"] == "issued2"
    assert remote.grants == ["authorization_code", "refresh_token"]
    [file] = platformdirs.user_state_path("ptc-bridge").rglob("*.sqlite3")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


async def test_signing_in_again_asks_again_and_a_failure_keeps_the_old_sign_in(remote):
    async def no_browser(url):
        raise OSError

    server = Server(url=remote.url)
    for _ in range(2):
        await login("it", server, open_url=browse)
    with pytest.raises(ServerError, match="Cannot sign in"):
        await login("it", server, open_url=no_browser)
    async with connected(server) as it:
        assert (await it.json("whoami"))["token"] == "issued2"


async def test_a_request_never_gets_the_operators_sign_in(remote):
    server = Server(url=remote.url)
    await login("it", server, open_url=browse)
    async with Servers({}, Limits(), None) as servers:
        with pytest.raises(ServerError, match="401"):
            await servers.call(Scope(connectors={"it": server}), "it", "whoami", {})


async def test_client_credentials_need_no_sign_in(remote):
    oauth = OAuth(client_id="bridge", client_secret="made-up", issuer=remote.origin)
    async with connected(Server(url=remote.url, oauth=oauth)) as it:
        assert (await it.json("whoami"))["token"] == "issued1"
    assert remote.grants == ["client_credentials"]


def lacks_scope():
    challenge = {"www-authenticate": 'Bearer error="insufficient_scope", scope="files:write"'}
    return web.Response(status=403, headers=challenge)


async def test_a_missing_scope_is_named(remote):
    server = Server(url=remote.url)
    await login("it", server, open_url=browse)
    remote.refusals.append(lacks_scope())
    async with connected(server) as it:
        error = await it.failure("whoami")
    assert "scopes: files:write. Add them to its oauth.scopes" in str(error)
    assert not error.may_have_run


async def test_a_scope_that_a_fixed_token_lacks_is_named(remote):
    remote.tokens.add("made-up")
    remote.refusals.append(lacks_scope())
    async with connected(Server(url=remote.url, headers={"Authorization": "Bearer made-up"})) as it:
        error = await it.failure("whoami")
    assert str(error).endswith("scopes: files:write. Its token lacks them")
    assert not error.may_have_run


async def test_client_credentials_that_lack_a_scope_are_not_told_to_sign_in(remote):
    oauth = OAuth(client_id="bridge", client_secret="made-up", issuer=remote.origin)
    async with connected(Server(url=remote.url, oauth=oauth)) as it:
        remote.refusals.append(lacks_scope())
        error = await it.failure("whoami")
    assert "scopes: files:write. Add them to its oauth.scopes, and check that its client" in str(error)


async def test_a_sign_in_that_cannot_work_says_why(remote):
    with pytest.raises(ConfigError, match="local program"):
        await login("it", awkward())
    await remote.stop()
    with pytest.raises(ServerError, match=r"Cannot sign in to server 'it': the connection to 127\.0\.0\.1"):
        await login("it", Server(url=remote.url), open_url=browse)


@pytest.mark.parametrize(
    "scenario",
    [
        "initialize",
        "tools_call",
        "elicitation-sep1034-client-defaults",
        "http-custom-headers",
        "auth/metadata-default",
        "auth/pre-registration",
        "auth/scope-step-up",
        "auth/client-credentials-basic",
    ],
)
def test_conformance(scenario):
    path = f"{ROOT / '.tools/node22/bin'}{os.pathsep}{os.environ['PATH']}"
    driver = f"{sys.executable} -m tests.support.mcp_conformance"
    command = [program("conformance"), "client", "--command", driver, "--scenario", scenario]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
