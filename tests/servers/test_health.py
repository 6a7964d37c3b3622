"""A remote server's status says whether it answers."""

import pytest
from aiohttp import web

from bridge.config.models import Server
from tests.support.mcp_kit import connected, eventually
from tests.support.mcp_remote import Remote


class Flaky(Remote):
    """With `status`, a gateway in front of it answers in its place."""

    status = None
    pings = 0

    async def post(self, request):
        self.pings += (await request.json()).get("method") == "ping"
        return web.Response(status=self.status) if self.status else await super().post(request)


@pytest.fixture
async def remote():
    async with Flaky().serving() as remote:
        yield remote


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr("bridge.servers.supervisor.TRUSTED_SECONDS", 0)


async def test_a_failed_call_shows_that_the_server_is_dead(remote):
    async with connected(Server(url=remote.url)) as it:
        await remote.stop()
        await it.failure("whoami")
        await eventually(lambda: it.status.state == "failed")
        assert remote.origin.removeprefix("http://") in it.status.error


@pytest.mark.parametrize("sse", [False, True])
async def test_it_shows_without_any_call(remote, watched, sse):
    async with connected(Server(url=remote.sse_url if sse else remote.url)) as it:
        await remote.stop()
        await eventually(lambda: it.status.state == "failed")
        assert "the connection to 127.0.0.1" in it.status.error


@pytest.mark.parametrize(("fault", "cause"), [("status", "HTTP 502"), ("hung", "did not answer")])
async def test_a_server_that_comes_back_is_ready_in_the_same_session(remote, watched, fault, cause):
    async with connected(Server(url=remote.url, connect_timeout=2)) as it:
        before = await it.json("whoami")
        setattr(remote, fault, 502)
        await eventually(lambda: it.status.state == "failed")
        assert cause in it.status.error
        setattr(remote, fault, None)
        await eventually(lambda: (it.status.state, it.status.error) == ("ready", None))
        assert await it.json("whoami") == before


async def test_a_lapsed_token_is_told_from_a_dead_host(watched):
    async with Remote(tokens={"made-up"}).serving() as remote:
        server = Server(url=remote.url, headers={"Authorization": "Bearer made-up"})
        async with connected(server) as it:
            remote.tokens.clear()
            await eventually(lambda: it.status.state == "failed")
            assert "needs authorization" in it.status.error


@pytest.mark.parametrize("status", [None, 429])
async def test_a_server_that_refuses_a_ping_is_alive(remote, watched, status):
    async with connected(Server(url=remote.url)) as it:
        remote.status = status
        await eventually(lambda: it.status.state != "ready" or remote.pings > 1)
        assert it.status.state == "ready"
