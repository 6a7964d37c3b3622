import os
import time
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from pydantic import SecretStr

from bridge.config import Config
from bridge.errors import StoreError
from bridge.runtime import open_bridge
from bridge.scope import Scope
from bridge.store import KEEP_ALL, EncryptedStore, encryption, open_configured_store, open_store
from bridge.testing import Say
from tests.support.commands import cli
from tests.support.proxy import code, find
from tests.support.redis import RedisServer

OLD, NEW = "old-" + "1a" * 16, "new-" + "2b" * 16


async def under(inner, *keys):
    store = EncryptedStore(inner)
    store.keys = await store.prepare_keys([SecretStr(key) for key in keys])
    return store


def on_disk(folder):
    return b"".join(file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())


async def test_every_operation_works_and_stores_no_plain_value(store):
    secret = await under(store, OLD)
    await secret.put("a", {"k:1": b"one", "k:empty": b""})
    assert await secret.add("a", {"k:1": b"other", "k:2": b"two"}) == {"k:1": b"one"}
    assert [await secret.swap("a", "k:2", old, b"too") for old in (None, b"wrong", b"two")] == [
        False,
        False,
        True,
    ]
    assert await secret.get("a", ["k:1", "k:2", "k:empty", "k:none"]) == [b"one", b"too", b"", None]
    assert [entry.value for entry in await secret.scan("k:")] == [b"", b"too", b"one"]
    assert all(len(entry.value) > 30 for entry in await store.scan("k:"))
    assert [await secret.increment("a", "n:1", 60) for _ in range(2)] == [1, 2]
    assert await secret.swap("a", "k:1", b"one", None) and await secret.erase("a") == 3


async def test_one_of_many_swaps_wins(store):
    secret, won = await under(store, OLD), []
    await secret.put("a", {"k:1": b"open"})

    async def answer(value):
        won.append(await secret.swap("a", "k:1", b"open", value))

    async with anyio.create_task_group() as tasks:
        for number in range(10):
            tasks.start_soon(answer, b"by %d" % number)
    assert won.count(True) == 1


async def test_a_value_that_is_altered_or_moved_to_another_owner_is_missing(store):
    secret = await under(store, OLD)
    await secret.put("ann", {"k:1": b"private"})
    [sealed] = await store.get("ann", ["k:1"])
    await store.put("bob", {"k:1": sealed})
    await store.put("ann", {"k:1": sealed[:-1] + bytes([sealed[-1] ^ 1])})
    assert [await secret.get(owner, ["k:1"]) for owner in ("ann", "bob")] == [[None], [None]]
    assert await secret.add("ann", {"k:1": b"again"}) == {} and await secret.get("ann", ["k:1"]) == [b"again"]


async def test_rotation_reaches_every_entry_and_keeps_its_ttl(store):
    owners = [f"user-{number}" for number in range(1100)]
    for owner in owners:
        await store.put(owner, {"shape:same": b"plain"})
    await store.increment("a", "n:1", 60)
    old = await under(store, OLD)
    await old.put("a", {"k:old": b"old"})
    for keys, cause in (([], "is encrypted"), ([NEW], "rekey")):
        with pytest.raises(StoreError, match=cause):
            await under(store, *keys)
    both = await under(store, NEW, OLD)
    await old.put("a", {"k:brief": b"brief"}, ttl=2)
    assert [await both.rekey([SecretStr(NEW), SecretStr(OLD)]) for _ in range(2)] == [len(owners) + 2, 0]
    new = await under(store, NEW)
    assert {entry.value for entry in await new.scan("shape:", limit=2000)} == {b"plain"}
    assert await new.increment("a", "n:1", 60) == 2
    await anyio.sleep(2)
    assert await new.get("a", ["k:old", "k:brief"]) == [b"old", None]


async def test_a_conversation_goes_on_from_no_key_through_a_rotation(rig, tmp_path):
    rig.play(
        find("k__echo"),
        code("print(await k__echo({'a': 'private-' + 'text'}))"),
        Say("Done."),
        *[Say("Yes.")] * 3,
    )
    (folder := tmp_path / "state").mkdir()
    path, messages = str(folder / "store.db"), []

    async def talk(*keys):
        async with rig.open(store=path, store_keys=list(keys), engine="local") as proxy:
            chat = proxy.chat()
            chat.messages = messages
            await chat.say("Go")
            assert "private-text" in rig.context

    await talk()
    await talk(OLD)
    assert b"private-text" in on_disk(folder)
    await talk(NEW, OLD)
    assert (
        "only the first key"
        in cli("rekey", "--store", path, env={"BRIDGE_STORE_KEYS": f"{NEW},{OLD}"}).stdout
    )
    await talk(NEW)
    assert b"private-text" not in on_disk(folder)
    assert "The store is encrypted" in cli("exec", "--store", path, "-", input=b"1", status=1).stderr
    assert "32" in cli("rekey", "--store", path, env={"BRIDGE_STORE_KEYS": "short"}, status=1).stderr


@pytest.mark.parametrize("stale", [[], [OLD], [OLD, NEW]], ids=["no-key", "old-key", "old-key-first"])
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_rekey_waits_for_a_replica_that_writes_with_another_key(request, tmp_path, kind, stale):
    url = str(tmp_path / "store.db")
    if kind == "redis":
        url = (server := request.getfixturevalue("shared_redis")).url
        with server.client() as redis:
            redis.flushall()

    def rekey(status):
        return cli("rekey", "--store", url, env={"BRIDGE_STORE_KEYS": f"{NEW},{OLD}"}, status=status)

    async with open_bridge(Config(store=url, store_keys=stale)) as replica:
        await replica.store.put("ann", {"k:1": b"before"})
        assert f"process {os.getpid()} on" in " ".join(rekey(1).stderr.split())
        # The refusal has changed nothing, so such a replica still reads all and can restart.
        async with open_bridge(replica.config) as restarted:
            assert await restarted.store.get("ann", ["k:1"]) == [b"before"]
        await replica.store.put("ann", {"k:2": b"after"})
        await replica.reload(Config(store=url, store_keys=[NEW, OLD]))
        rekey(0)
    async with open_configured_store(Config(store=url, store_keys=[NEW])) as store:
        assert await store.get("ann", ["k:1", "k:2"]) == [b"before", b"after"]


@pytest.fixture
def rekey_during_a_pause(monkeypatch):
    """It blocks the event loop, and so the bridges of this process, until their announcements have lapsed."""
    monkeypatch.setattr(encryption, "_WRITER_SECONDS", 0.3)

    def rekey(url):
        time.sleep(0.35)
        cli("rekey", "--store", url, env={"BRIDGE_STORE_KEYS": f"{NEW},{OLD}"})

    return rekey


async def test_a_replica_that_was_paused_during_a_rekey_goes_on_under_the_new_key(rig, rekey_during_a_pause):
    rig.play(Say("Hello."), code("print('private-' + 'text')"), Say("Done."), Say("Yes."))
    async with rig.open(store_keys=[OLD, NEW], engine="local") as paused:
        chat = paused.chat()
        await chat.say("Hi")
        rekey_during_a_pause(paused.bridge.config.store)
        await chat.say("Go")
    chat.client = (await rig.start(store_keys=[NEW], engine="local")).client
    await chat.say("Sure?")
    assert chat.headers["x-bridge-history"] == "restored" and "private-text" in rig.context


@pytest.mark.parametrize("stale", [[], [OLD]], ids=["no-key", "old-key"])
async def test_one_that_lacks_the_new_key_stores_nothing_until_it_is_reloaded(
    rig, rekey_during_a_pause, stale
):
    rig.play(find("k__write"), code("await k__write({'step': 1})"), Say("It was not sent."))
    paused = (proxy := await rig.start(store_keys=stale, engine="local")).bridge
    rekey_during_a_pause(paused.config.store)
    with pytest.raises(StoreError, match="store_keys"):
        await paused.store.put("ann", {"k:1": b"refused"})
    await proxy.chat().say("Go")
    assert rig.calls("write") == []
    await paused.reload(paused.config.model_copy(update={"store_keys": [SecretStr(NEW)]}))
    await paused.store.put("ann", {"k:2": b"after"})
    assert await paused.store.get("ann", ["k:1", "k:2"]) == [None, b"after"]
    assert await paused.store.scan("record:") == []


@pytest.mark.parametrize("operation", ["put", "add", "swap"])
@pytest.mark.parametrize("stale", [[OLD], [OLD, NEW]], ids=["old-key", "old-key-first"])
async def test_a_write_that_lands_after_the_rekey_is_not_lost(store, monkeypatch, operation, stale):
    monkeypatch.setattr(encryption, "_WRITER_SECONDS", 0.06)
    paused, write = await under(store, *stale), getattr(store, operation)

    async def late(owner, *args):
        if owner == "ann":
            monkeypatch.setattr(store, operation, write)
            await anyio.sleep(0.1)
            await (await under(store, NEW, OLD)).rekey([SecretStr(NEW), SecretStr(OLD)])
        return await write(owner, *args)

    monkeypatch.setattr(encryption, "Heartbeat", lambda *_: SimpleNamespace(stop=lambda: None))
    async with paused.writing():
        monkeypatch.setattr(store, operation, late)
        args = ("k:1", None, b"late") if operation == "swap" else ({"k:1": b"late"},)
        await getattr(paused, operation)("ann", *args)
    if NEW not in stale:
        with pytest.raises(StoreError, match="Put that key back"):
            await under(store, NEW)
        await (await under(store, NEW, OLD)).rekey([SecretStr(NEW), SecretStr(OLD)])
    assert await (await under(store, NEW)).get("ann", ["k:1"]) == [b"late"]


async def test_a_replica_that_wakes_as_rekey_ends_keeps_its_key_in_use(store, monkeypatch):
    paused, rekeying, put = await under(store, OLD, NEW), await under(store, NEW, OLD), store.put

    async with AsyncExitStack() as stack:

        async def wake_first(*args):
            monkeypatch.setattr(store, "put", put)
            await stack.enter_async_context(paused.writing())
            await paused.put("ann", {"k:1": b"late"})
            await put(*args)

        monkeypatch.setattr(store, "put", wake_first)
        with pytest.raises(StoreError, match="do not write with the first"):
            await rekeying.rekey([SecretStr(NEW), SecretStr(OLD)])
    with pytest.raises(StoreError, match="Put that key back"):
        await under(store, NEW)


async def test_a_command_that_looks_in_adds_no_key(tmp_path):
    async with open_store(path := str(tmp_path / "store.db")):
        cli("report", "--store", path, env={"BRIDGE_STORE_KEYS": NEW})
    async with open_configured_store(Config(store=path)) as store:
        assert store.keys == []


@pytest.mark.parametrize("command", ["rekey", "erase"])
async def test_redis_files_lose_the_old_values(command):
    with RedisServer(durable=True) as redis, redis.client() as client:
        client.config_set("rdbcompression", "no")
        async with open_store(redis.url, KEEP_ALL) as store:
            await store.put(Scope().id, {"result:1": b"private-text"})
        client.save()
        assert on_disk(redis.folder.name).count(b"private-text") >= 2
        flags = ["--anonymous"] if command == "erase" else []
        done = cli(command, *flags, "--store", redis.url, env={"BRIDGE_STORE_KEYS": NEW})
        assert b"private-text" not in on_disk(redis.folder.name) and "may still" not in done.stderr


async def test_where_redis_refuses_to_rewrite_its_file_erase_says_what_is_left():
    with RedisServer(durable=True) as redis, redis.client() as client:
        client.execute_command("ACL", "SETUSER", "default", "-bgrewriteaof")
        async with open_store(redis.url, KEEP_ALL) as store:
            await store.put(Scope().id, {"result:1": b"private-text"})
        assert "append-only file may still hold" in cli("erase", "--anonymous", "--store", redis.url).stderr
