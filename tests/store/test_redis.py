import asyncio
import signal
from contextlib import suppress

import anyio
import pytest
from anyio.abc import SocketAttribute

from bridge.errors import StoreError
from bridge.store import open_store, redis
from tests.support.redis import RedisServer


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


async def refusal(url):
    with pytest.raises(StoreError) as caught:
        async with open_store(url):
            pass
    return str(caught.value)


async def once_back(store, key):
    with anyio.fail_after(10):
        while True:
            with suppress(StoreError):
                return await store.get("a", [key])


async def test_replicas_share_it_over_tcp_and_a_socket(server):
    async with (
        open_store(f"{server.url}?decode_responses=true") as one,
        open_store(f"unix://{server.socket}") as two,
    ):
        await two.put("a", {"k:1": b"\xff"})
        assert await one.get("a", ["k:1"]) == [b"\xff"]


async def test_it_fails_while_redis_is_down_and_recovers(server):
    async with open_store(server.url) as store:
        server.stop()
        for _ in range(redis.CONNECTIONS + 1):
            with pytest.raises(StoreError, match=f"127.0.0.1:{server.port}"):
                await store.increment("a", "n:1", 60)
        server.start()
        assert await store.increment("a", "n:1", 60) == 1


async def test_a_restart_between_calls_goes_unnoticed(server):
    async with open_store(server.url) as store:
        server.stop()
        server.start()
        await anyio.sleep(0.01)
        assert await store.increment("a", "n:1", 60) == 1


async def test_a_redis_that_hangs_is_an_error_and_its_late_answer_is_not_misread(server, monkeypatch):
    monkeypatch.setattr(redis, "WAIT_SECONDS", 0.5)
    async with open_store(server.url) as store:
        await store.put("a", {"k:1": b"1", "k:2": b"2"})
        server.process.send_signal(signal.SIGSTOP)
        errors = []

        async def ask():
            with pytest.raises(StoreError, match="Timeout") as caught:
                await store.get("a", ["k:1"])
            errors.append(str(caught.value))

        async with anyio.create_task_group() as tasks:
            for _ in range(redis.CONNECTIONS + 100):
                tasks.start_soon(ask)
        assert sum("no answer since" in error for error in errors) == 100
        server.process.send_signal(signal.SIGCONT)
        assert await once_back(store, "k:2") == [b"2"]


async def test_after_one_timeout_nothing_more_is_sent_until_redis_answers(server, monkeypatch):
    monkeypatch.setattr(redis, "WAIT_SECONDS", 0.2)
    async with open_store(server.url) as store:
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(StoreError, match="Timeout reading"):
            await store.get("a", ["k:1"])
        for _ in range(5):  # These outlast the first probe.
            with pytest.raises(StoreError, match="no answer since"):
                await store.put("a", {"k:1": b"1"})
        server.process.send_signal(signal.SIGCONT)
        assert await once_back(store, "k:1") == [None]


async def test_a_frozen_redis_can_be_replaced_and_leaves_no_task_behind(server, monkeypatch):
    monkeypatch.setattr(redis, "WAIT_SECONDS", 0.2)

    async def freeze(store):
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(StoreError):
            await store.get("a", ["k:1"])

    tasks = asyncio.all_tasks()
    async with open_store(server.url) as store:
        await freeze(store)
        server.stop()
        server.start()
        assert await once_back(store, "k:1") == [None]
        await freeze(store)
    assert asyncio.all_tasks() <= tasks


async def test_a_command_whose_answer_is_lost_is_not_sent_again(server):
    to_lose = []

    async def relay(client):
        async with client, await anyio.connect_tcp("127.0.0.1", server.port) as upstream:

            async def requests():
                with suppress(anyio.BrokenResourceError):
                    async for chunk in client:
                        await upstream.send(chunk)

            async with anyio.create_task_group() as pumps:
                pumps.start_soon(requests)
                async for chunk in upstream:
                    if chunk in to_lose:
                        to_lose.clear()
                        break
                    await client.send(chunk)
                pumps.cancel_scope.cancel()

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, relay)
        async with open_store(f"redis://127.0.0.1:{listener.extra(SocketAttribute.local_port)}") as store:
            to_lose.append(b":1\r\n")
            with pytest.raises(StoreError):
                await store.increment("a", "n:1", 60)
            assert await store.increment("a", "n:1", 60) == 2
        tasks.cancel_scope.cancel()


async def test_a_newer_format_is_refused_and_left_alone(server):
    with server.client() as client:
        client.set("ptc-bridge:format", 3)
        assert "has format 3" in await refusal(server.url)
        assert (client.keys(), client.get("ptc-bridge:format")) == ([b"ptc-bridge:format"], b"3")


async def test_expired_and_erased_entries_leave_nothing_behind(server):
    async with open_store(server.url) as store:
        await store.put("a", {"k:1": b"1"}, ttl=0.01)
        await anyio.sleep(0.02)
        await store.put("b", {"k:1": b"1"})
        await store.erase("b")
    with server.client() as client:
        assert {key: client.get(key) for key in client.scan_iter()} == {
            b"ptc-bridge:format": b"2",
            b"ptc-bridge:total": b"0",
        }


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:hunter2@127.0.0.1:{port}", "invalid username-password"),
        ("redis://127.0.0.1:{port}?password=hunter2", "invalid username-password"),
        ("redis://:hunter2/x@127.0.0.1:{port}", "percent-encode"),
        ("redis://:hunter2#x@127.0.0.1:{port}", "percent-encode"),
        ("redis://:hunter2?x@127.0.0.1:{port}", "percent-encode"),
        ("redis://:hunter2@127.0.0.1:{port}?no_such_option=1", "options"),
        ("unix://:hunter2@{folder}/none", "No such file"),
    ],
)
async def test_an_error_names_the_cause_and_not_the_password(url, cause):
    with RedisServer(password="right") as server:
        message = await refusal(url.format(port=server.port, folder=server.folder.name))
    assert cause in message
    assert "hunter2" not in message
