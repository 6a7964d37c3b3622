"""A store in Redis, which replicas share. The operations themselves are in `redis.lua`."""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import anyio
from redis import RedisError, ResponseError
from redis import TimeoutError as RedisTimeout
from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from .. import jsonio
from ..config.models import Limits
from ..errors import StoreError
from .base import Entry
from .common import ENTRY_OVERHEAD, FORMAT, WAIT_SECONDS, key_range, wrong_format
from .redis_files import rewrite_files
from .retention import KEEP_ALL, RetentionLimits, StoredLimits, decode_limits, settle

CONNECTIONS = 32
REWRITE_ENTRIES = 50
CONNECT_SECONDS = 2
# After a timeout, and until Redis answers again, an operation waits only this long for that answer.
SILENT_WAIT_SECONDS = 0.1
# A ttl past this, some 300 years, would reach Redis in exponent form.
MAX_MILLISECONDS = 10**13


class RedisStore:
    def __init__(self, client: Redis, place: str, limits: RetentionLimits) -> None:
        self._script = client.register_script(files(__package__).joinpath("redis.lua").read_bytes())
        self._client, self._place = client, place
        self._limits = limits
        # First come, first served. The client's own blocking pool starves some callers under load.
        self._connections = anyio.Semaphore(client.connection_pool.max_connections, fast_acquire=True)
        # Runs from a timeout until Redis answers again.
        self._probe: asyncio.Task[None] | None = None
        # The last item says whether the store's recorded limits override these.
        self._script_terms = (FORMAT, ENTRY_OVERHEAD, _script_limits(limits), False)

    async def get(self, owner: str, keys: Sequence[str]) -> list[bytes | None]:
        return _unpack(*await self._run("get", owner, keys))

    async def put(self, owner: str, items: Mapping[str, bytes], ttl: float | None = None) -> None:
        self._limits.admit(items)
        await self._run("put", owner, items, _milliseconds(ttl), items.values())

    async def add(self, owner: str, items: Mapping[str, bytes]) -> dict[str, bytes]:
        self._limits.admit(items)
        held = _unpack(*await self._run("add", owner, items, None, items.values()))
        return {key: value for key, value in zip(items, held, strict=True) if value is not None}

    async def swap(
        self, owner: str, key: str, old: bytes | None, new: bytes | None, ttl: float | None = None
    ) -> bool:
        self._limits.admit({key: new})
        option = (_milliseconds(ttl), old is not None, new is not None)
        return bool(await self._run("swap", owner, [key], option, (old or b"", new or b"")))

    async def increment(self, owner: str, key: str, ttl: float, by: int = 1) -> int:
        return int(await self._run("increment", owner, [key], _milliseconds(ttl), [b"%d" % by]))

    async def scan(
        self, prefix: str, *, owner: str | None = None, before: str | None = None, limit: int = 1000
    ) -> list[Entry]:
        bounds = key_range(_escape(prefix), before and _escape(before))
        return [entry for _, entry in _entries(await self._run("scan", owner, [], limit, bounds))]

    async def erase(self, owner: str) -> int:
        return int(await self._run("erase", owner, []))

    async def purge(self) -> list[str]:
        return await rewrite_files(self._client)

    async def rewrite(self, change: Callable[[Entry], bytes | None]) -> int:
        count, before = 0, b"\xff"
        while page := _entries(await self._run("scan", None, [], REWRITE_ENTRIES, (b"", before))):
            for _, entry in page:
                value: bytes | None = entry.value
                # Another process may change it meanwhile. The script then returns what it holds now.
                while value is not None and (new := change(entry._replace(value=value))) is not None:
                    is_done, *now = await self._run("rewrite", entry.owner, [entry.key], None, (value, new))
                    count, value = count + is_done, next(iter(now), None)
            before = page[-1][0]
        return count

    async def share_limits(self, limits: Limits, *, serves: bool) -> StoredLimits:
        while True:
            old, has_entries = await self._run("read_limits", None, [])
            stored = settle(decode_limits(old), limits, serves=serves, has_entries=bool(has_entries))
            applied = [_script_limits(RetentionLimits(each)) for each in (stored, KEEP_ALL)]
            values = (old, jsonio.dumps(stored), jsonio.dumps([stored.starts * 1000, *applied]))
            if await self._run("write_limits", None, [], None, values):
                self._limits.use(stored)
                self._script_terms = (FORMAT, ENTRY_OVERHEAD, _script_limits(self._limits), True)
                return stored

    async def stop_probing(self) -> None:
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])

    def _request(self, operation: str, owner: str | None, keys: Iterable[str], option: object) -> bytes:
        return jsonio.dumps((self._script_terms, operation, owner, [*map(_escape, keys)], option))

    async def _run(
        self,
        operation: str,
        owner: str | None,
        keys: Iterable[str],
        option: object = None,
        values: Iterable[bytes] = (),
    ) -> Any:
        try:
            request = self._request(operation, owner, keys, option)
            # Shielded, so that a cancelled caller still gives its connection back to the pool.
            with anyio.CancelScope(shield=True):
                return await self._send([request, *values])
        except (RedisError, OSError, ValueError) as error:
            if isinstance(error, ResponseError) and str(error).startswith("FORMAT "):
                raise wrong_format(self._place, str(error).removeprefix("FORMAT ")) from None
            raise StoreError(f"Cannot use the store at {self._place}: {error}") from error

    async def _send(self, args: list[bytes]) -> Any:
        if self._probe:
            await asyncio.wait([self._probe], timeout=SILENT_WAIT_SECONDS)
        async with self._connections:
            if self._probe:
                raise RedisTimeout("Timeout earlier, and no answer since")
            try:
                return await self._script(args=args)
            except RedisTimeout:
                self._probe = self._probe or asyncio.create_task(self._ask_until_answered())
                raise

    async def _ask_until_answered(self) -> None:
        # Any other error comes quickly, so operations can find it for themselves.
        try:
            with suppress(RedisError, OSError):
                while True:
                    with suppress(RedisTimeout):
                        async with self._connections:
                            await self._script(args=[self._request("get", "", [], None)])
                        return
        finally:
            self._probe = None


def _script_limits(limits: RetentionLimits) -> tuple[int, int | None, int | None]:
    return limits.max_bytes, _milliseconds(limits.idle_seconds), _milliseconds(limits.refresh_seconds)


def _entries(packed: Sequence[bytes]) -> list[tuple[bytes, Entry]]:
    """A scan's entries, each with its name in Redis."""
    found: list[Any] = _unpack(*packed)
    entries = []
    for name, value in zip(found[::2], found[1::2], strict=True):
        key, _, owner = name.decode().partition("\0")
        entries.append((name, Entry(owner, _unescape(key), value)))
    return entries


def _escape(key: str) -> str:
    """Escape zero bytes, so that one can end the key. The sort order of keys is kept."""
    return key.replace("\1", "\1\2").replace("\0", "\1\1")


def _unescape(key: str) -> str:
    return re.sub("\1(.)", lambda match: chr(ord(match[1]) - 1), key)


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else max(1, math.ceil(min(seconds * 1000, MAX_MILLISECONDS)))


def _unpack(lengths: bytes, joined: bytes) -> list[bytes | None]:
    values: list[bytes | None] = []
    offset = 0
    for length in map(int, lengths.split()):
        values.append(None if length < 0 else joined[offset : offset + length])
        offset += max(length, 0)
    return values


def _pool(url: str) -> tuple[ConnectionPool, str]:
    """The connections, and the URL without what may be secret in it."""
    try:
        parts = urlsplit(url)
        if parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment:
            raise ValueError("The password ends the host early.")
        pool = ConnectionPool.from_url(
            url,
            max_connections=CONNECTIONS,
            socket_timeout=WAIT_SECONDS,
            socket_connect_timeout=CONNECT_SECONDS,
            # A command whose answer was lost may have run, so it is never sent again.
            retry=Retry(NoBackoff(), 0),
        )
        pool.connection_kwargs["decode_responses"] = False
        # An unknown option in the URL shows only when a connection is made.
        pool.make_connection()  # type: ignore[no-untyped-call]
    except (ValueError, TypeError, RedisError):
        # The cause is left out, as it may quote a part of the password.
        raise StoreError(
            "The store's URL is not a valid Redis URL. Check its port and options, "
            "and percent-encode any @ / ? # [ ] in its password."
        ) from None
    return pool, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@asynccontextmanager
async def open_redis(url: str, limits: Limits) -> AsyncIterator[RedisStore]:
    pool, place = _pool(url)
    client = Redis.from_pool(pool)
    store = RedisStore(client, place, RetentionLimits(limits))
    try:
        # A wrong address, password or format should show now and not at the first request.
        await store.get("", [])
        yield store
    finally:
        with anyio.CancelScope(shield=True):
            await store.stop_probing()
            await client.aclose()
