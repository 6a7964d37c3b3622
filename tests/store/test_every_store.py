"""What holds for memory, SQLite and Redis alike."""

import itertools
import os

import anyio
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.config import Limits
from bridge.errors import StoreError
from bridge.store import Entry, open_store

KB = 1024


async def test_owners_are_kept_apart_whatever_their_names(store):
    await store.put("a", {"k:b:c": b"1"})
    await store.put("a:k", {"b:c": b"2"})
    assert await store.get("a", ["k:b:c", "b:c"]) == [b"1", None]
    assert await store.erase("a") == 1
    assert await store.get("a:k", ["b:c"]) == [b"2"]


async def test_many_keys_and_a_large_value(store):
    items = {f"turn:{n}": b"%d" % n for n in range(5000)} | {"result:1": os.urandom(10_000 * KB)}
    assert await store.add("a", items) == {}
    assert await store.get("a", [*items, "turn:none"]) == [*items.values(), None]
    assert await store.get("a", ["result:1"]) == [items["result:1"]]
    assert await store.add("a", {"result:1": b""}) == {"result:1": items["result:1"]}
    assert await store.swap("a", "result:1", items["result:1"], None)
    assert len(await store.scan("turn:")) == 1000
    assert await store.erase("a") == 5000


async def test_an_expired_entry_is_absent_to_every_operation(store):
    await store.put("a", dict.fromkeys(["k:get", "k:add", "k:swap", "k:erase"], b"old"), ttl=0.05)
    await store.put("a", {"k:renewed": b"old"}, ttl=0.05)
    await store.put("a", {"k:renewed": b"new"})
    await anyio.sleep(0.1)
    assert await store.get("a", ["k:get"]) == [None]
    assert await store.scan("k:", limit=1, before="k:z") == [Entry("a", "k:renewed", b"new")]
    assert await store.add("a", {"k:add": b"new"}) == {}
    assert not await store.swap("a", "k:swap", b"old", b"new")
    assert await store.swap("a", "k:swap", None, b"new")
    assert await store.erase("a") == 3


async def test_only_the_first_count_starts_the_ttl(store):
    assert [await store.increment("a", "rate:1", ttl) for ttl in (0.5, 3600, 3600)] == [1, 2, 3]
    await anyio.sleep(0.55)
    assert await store.increment("a", "rate:1", 60) == 1


async def test_counting_on_other_data_fails_and_keeps_it(store):
    await store.put("a", {"k:1": b"text"})
    with pytest.raises(StoreError):
        await store.increment("a", "k:1", 60)
    assert await store.get("a", ["k:1"]) == [b"text"]


async def test_one_of_many_takes_a_lease_and_no_count_is_lost(store):
    won, counts = [], []

    async def compete(n):
        won.append(await store.swap("a", "lease:1", None, b"%d" % n, ttl=60))
        counts.append(await store.increment("a", "rate:1", 60))

    async with anyio.create_task_group() as tasks:
        for n in range(200):
            tasks.start_soon(compete, n)
    assert won.count(True) == 1
    assert sorted(counts) == list(range(1, 201))


async def test_a_cancelled_task_can_still_write(store):
    with anyio.CancelScope() as scope:
        scope.cancel()
        await store.put("a", {"k:small": b"1"})
        await store.put("a", {"k:large": bytes(1000 * KB)})
    assert [entry.key for entry in await store.scan("k:")] == ["k:small", "k:large"]


async def test_retention_drops_what_goes_unread(url):
    async with open_store(url, Limits(retention_days=1 / 86_400)) as store:
        await store.put("a", {"k:read": b"1", "k:added": b"2", "k:scanned": b"3"})
        await store.put("a", {"k:timed": b"4"}, ttl=60)
        for _ in range(7):
            await anyio.sleep(0.2)
            await store.get("a", ["k:read"])
            await store.add("a", {"k:added": b"again"})
            await store.scan("k:")
        assert await store.get("a", ["k:read", "k:added", "k:scanned", "k:timed"]) == [b"1", b"2", None, b"4"]


async def test_the_size_limit_drops_the_least_recently_used_but_nothing_with_a_ttl(url):
    value = bytes(100 * KB)
    # A read counts as use at a tenth of the retention period, which is 3 s here.
    async with open_store(url, Limits(store_bytes=1100 * KB, retention_days=3 / 86_400)) as store:
        await store.put("a", {"k:journal": value}, ttl=60)
        for n in range(8):
            await store.put("a", {f"k:{n}": value})
        await anyio.sleep(0.35)
        await store.get("a", ["k:0"])
        await store.put("b", {f"k:new{n}": value for n in range(5)})
        with anyio.fail_after(2):
            while len(kept := {entry.key for entry in await store.scan("k:")}) > 10:
                await anyio.sleep(0.01)
    assert kept == {"k:journal", "k:0", "k:5", "k:6", "k:7", *(f"k:new{n}" for n in range(5))}


async def test_a_write_larger_than_the_store_is_refused_and_evicts_nothing(url):
    async with open_store(url, Limits(store_bytes=200 * KB)) as store:
        await store.put("a", {"k:1": b"1"})
        with pytest.raises(StoreError, match=r"limits\.store_bytes"):
            await store.add("a", {"k:2": bytes(201 * KB)})
        assert await store.get("a", ["k:1", "k:2"]) == [b"1", None]


@pytest.mark.parametrize(
    "url", ["postgres://me:hunter2@db/x", "redis:/:hunter2@db", "localhost:6379", ":memory:"]
)
async def test_an_unknown_kind_of_store_is_not_taken_for_a_path(url):
    with pytest.raises(StoreError, match="Use a path") as caught:
        async with open_store(url):
            pass
    assert "hunter2" not in str(caught.value)


class Model:
    """The contract, as one dictionary."""

    def __init__(self):
        self.data = {}

    def get(self, owner, keys):
        return [self.data.get((key, owner)) for key in keys]

    def put(self, owner, items, ttl):
        self.data |= {(key, owner): value for key, value in items.items()}

    def add(self, owner, items):
        held = {key: self.data[key, owner] for key in items if (key, owner) in self.data}
        self.put(owner, items | held, None)
        return held

    def swap(self, owner, key, old, new, ttl):
        if self.data.get((key, owner)) != old:
            return False
        self.data[key, owner] = new
        if new is None:
            del self.data[key, owner]
        return True

    def increment(self, owner, key, ttl, by):
        count = int(self.data.get((key, owner), 0)) + by
        self.data[key, owner] = b"%d" % count
        return count

    def scan(self, prefix, owner, before, limit):
        return [
            Entry(holder, key, value)
            for (key, holder), value in sorted(self.data.items(), reverse=True)
            if key.startswith(prefix) and owner in (None, holder) and (before is None or key < before)
        ][:limit]

    def erase(self, owner):
        before = len(self.data)
        self.data = {name: value for name, value in self.data.items() if name[1] != owner}
        return before - len(self.data)


def call(method, **arguments):
    return st.tuples(st.just(method), st.fixed_dictionaries(arguments))


owners = st.sampled_from(["a", "a:", "", "é\0"])
keys = st.text("a\0\1%é\U0010ffff", max_size=2).map("k:".__add__)
values = st.sampled_from([b"", b"1", b"\0\xff \r\n"])
items = st.dictionaries(keys, values, max_size=5)
ttls = st.sampled_from([None, 3600, 1e30])
calls = st.one_of(
    call("get", owner=owners, keys=st.lists(keys, max_size=6)),
    call("put", owner=owners, items=items, ttl=ttls),
    call("add", owner=owners, items=items),
    call("swap", owner=owners, key=keys, old=st.none() | values, new=st.none() | values, ttl=ttls),
    call(
        "increment",
        owner=owners,
        key=st.sampled_from(["n:1", "n:2"]),
        ttl=st.just(3600),
        by=st.integers(0, 10**12),
    ),
    call("scan", prefix=keys, owner=st.none() | owners, before=st.none() | keys, limit=st.integers(0, 6)),
    call("erase", owner=owners),
)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(calls=st.lists(calls, min_size=20, max_size=40))
def test_any_sequence_of_calls_matches_the_model(url, calls):
    async def compare():
        model = Model()
        everything = [
            ("scan", {"prefix": p, "owner": None, "before": None, "limit": 999}) for p in ("k:", "n:")
        ]
        async with open_store(url) as store:
            for owner in ("a", "a:", "", "é\0"):
                await store.erase(owner)
            for method, arguments in itertools.chain(calls, everything):
                assert await getattr(store, method)(**arguments) == getattr(model, method)(**arguments)

    anyio.run(compare)


async def test_a_write_that_has_to_queue_is_not_overtaken_for_ever(store):
    finished = 0

    async def write(n):
        nonlocal finished
        for turn in range(30):
            await store.put("a", {f"k:{n}": bytes(600 * KB if n == turn == 0 else 1)})
            if n == turn == 0:
                assert finished == 0
            await anyio.sleep(0)
        finished += 1

    async with anyio.create_task_group() as tasks:
        for n in range(100):
            tasks.start_soon(write, n)
