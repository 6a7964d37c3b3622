"""A store whose values are encrypted, and the rotation of its keys. Owners, keys and counters stay plain."""

import os
import socket
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import structlog
from pydantic import SecretStr

from ..errors import StoreError
from ..heartbeat import Heartbeat
from .base import FOR_GOOD, SHARED, Entry, Store
from .keys import PREFIX, Key, missing_key, require_all

log = structlog.get_logger()

# The ids of the keys that values may be encrypted with. It is itself plain.
_KEYS_IN_USE = "keys:in-use"
# For each running bridge, the id of the key that it writes with, and where it runs. These are plain too.
_WRITERS = "writer:"
_WRITER_SECONDS = 30


class EncryptedStore:
    """Writes with the first key, or plainly if there is none. Reads plain values and those of any key.

    `rekey` cannot see a bridge whose announcement has lapsed, as after a pause. So such a bridge checks the
    keys in use before it writes again.
    """

    def __init__(self, inner: Store) -> None:
        self._inner = inner
        self.keys: list[Key] = []
        self._writer = _WRITERS + os.urandom(8).hex()
        # The value of `keys` that was checked under the present announcement, and until when that is certain.
        self._checked: list[Key] | None = None
        self._certain_until = 0.0
        self._announces = False
        self.increment, self.erase = inner.increment, inner.erase
        self.share_limits, self.rewrite, self.purge = inner.share_limits, inner.rewrite, inner.purge

    async def prepare_keys(self, secrets: Sequence[SecretStr], *, may_add: bool = True) -> list[Key]:
        """A value for `keys`. Raises `StoreError` if the store needs a key that is not among these.

        Without `may_add`, only keys that the store has already are used, so a running bridge can read all.
        """
        keys = list(map(Key, secrets))
        in_use = await self._ids_in_use()
        require_all(keys, in_use)
        if not (may_add and keys):
            return [key for key in keys if key.id in in_use]
        require_all(keys, await self._record_in_use(keys[0].id))
        return keys

    async def _ids_in_use(self) -> list[str]:
        [held] = await self._inner.get(SHARED, [_KEYS_IN_USE])
        return _ids_in(held)

    async def _record_in_use(self, key_id: str) -> list[str]:
        """Returns all the ids that are then in use."""
        while True:
            [held] = await self._inner.get(SHARED, [_KEYS_IN_USE])
            if key_id in (ids := _ids_in(held)):
                return ids
            await self._inner.swap(SHARED, _KEYS_IN_USE, held, " ".join([*ids, key_id]).encode(), FOR_GOOD)

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Within this block, record which key this process writes with, so that `rekey` can check it."""
        self._announces = True
        await self.announce_key()
        heartbeat = Heartbeat(_WRITER_SECONDS / 3, self.announce_key)
        try:
            yield
        finally:
            self._announces = False
            heartbeat.stop()
            with suppress(StoreError):
                await self._inner.swap(SHARED, self._writer, self._announcement(), None)

    async def announce_key(self) -> None:
        with suppress(StoreError):
            await self._announce()

    async def _announce(self) -> None:
        """If `rekey` has retired the first key, turn to the new one. Raises `StoreError` if it lacks that."""
        while True:
            keys, said, began = self.keys, self._announcement(), time.time()
            is_renewed = await self._inner.swap(SHARED, self._writer, said, said, _WRITER_SECONDS)
            if is_renewed and keys is self._checked:
                break
            self._checked = None
            # `rekey` does these two in the other order, so at least one of the processes sees the other.
            await self._inner.put(SHARED, {self._writer: said}, _WRITER_SECONDS)
            in_use = await self._ids_in_use()
            if keys is not self.keys:
                continue
            require_all(keys, in_use)
            if not in_use or keys[0].id in in_use:
                self._checked = keys
                break
            log.warning("rekey has retired the first of store_keys, so this bridge writes with the new key")
            self.keys = sorted(keys, key=lambda key: key.id not in in_use)
        self._certain_until = began + _WRITER_SECONDS * 2 / 3

    async def _key_to_write_with(self) -> Key | None:
        # The wall clock, unlike the monotonic one, counts the time for which the machine was suspended.
        if self._announces and (self.keys is not self._checked or time.time() > self._certain_until):
            await self._announce()
        return self.keys[0] if self.keys else None

    def _announcement(self) -> bytes:
        key = self.keys[0].id if self.keys else "none"
        return f"{key} process {os.getpid()} on {socket.gethostname()}".encode(errors="replace")

    async def rekey(self, secrets: Sequence[SecretStr]) -> int:
        """Encrypt every value with the first key, so that the others can go. Returns how many changed."""
        await self._require_writers_to_use(Key(secrets[0]))
        self.keys = await self.prepare_keys(secrets)
        first = self.keys[0]

        def change(entry: Entry) -> bytes | None:
            is_plain = entry.value.isdigit() or entry.key == _KEYS_IN_USE or entry.key.startswith(_WRITERS)
            if is_plain or entry.value.startswith(first.header):
                return None
            value = self._open(*entry)
            # A damaged value is replaced by a bare header. It still reads as missing, and no longer needs its
            # old key.
            return first.header if value is None else first.encrypt(entry.owner, entry.key, value)

        count, changed = 0, None
        # A process with another key may have started, or come and gone, during a pass.
        while changed != 0:
            count += (changed := await self._inner.rewrite(change))
            await self._require_writers_to_use(first)
        retired = await self._ids_in_use()
        await self._inner.put(SHARED, {_KEYS_IN_USE: first.id.encode()}, FOR_GOOD)
        try:
            await self._require_writers_to_use(first)
        except StoreError:
            for key_id in retired:
                await self._record_in_use(key_id)
            raise
        return count

    async def _require_writers_to_use(self, key: Key) -> None:
        """Refuse if a running bridge writes with another key or none.

        Its later writes would be lost or plain.
        """
        writers = await self._inner.scan(_WRITERS, owner=SHARED)
        said = [entry.value.decode(errors="replace").partition(" ") for entry in writers]
        if others := sorted(where for key_id, _, where in said if key_id != key.id):
            raise StoreError(
                f"These bridges do not write with the first of store_keys: {', '.join(others)}. Put it first "
                f"in their store_keys, reload them, and try again. One that was killed counts for "
                f"{_WRITER_SECONDS} s."
            )

    async def get(self, owner: str, keys: Sequence[str]) -> list[bytes | None]:
        values = await self._inner.get(owner, keys)
        return [
            self._open(owner, key, value) if value and value.startswith(PREFIX) else value
            for key, value in zip(keys, values, strict=True)
        ]

    async def put(self, owner: str, items: Mapping[str, bytes], ttl: float | None = None) -> None:
        used = await self._key_to_write_with()
        await self._inner.put(owner, sealed := _sealed(used, owner, items), ttl)
        await self._catch_up(used, owner, sealed, ttl)

    async def add(self, owner: str, items: Mapping[str, bytes]) -> dict[str, bytes]:
        used, taken = await self._key_to_write_with(), {}
        held = await self._inner.add(owner, sealed := _sealed(used, owner, items))
        await self._catch_up(used, owner, sealed, None)
        for key, stored in held.items():
            if (value := self._open(owner, key, stored)) is None:
                await self.swap(owner, key, None, items[key])
            else:
                taken[key] = value
        return taken

    async def swap(
        self, owner: str, key: str, old: bytes | None, new: bytes | None, ttl: float | None = None
    ) -> bool:
        used = await self._key_to_write_with()
        sealed = _sealed(used, owner, {} if new is None else {key: new})
        if used is None and not await self._inner.swap(owner, key, old, new, ttl):
            return False
        # Compare with the stored ciphertext, since encrypting `old` again would give other bytes.
        while used:
            [stored] = await self._inner.get(owner, [key])
            if (stored and self._open(owner, key, stored)) != old:
                return False
            if await self._inner.swap(owner, key, stored, sealed.get(key), ttl):
                break
        await self._catch_up(used, owner, sealed, ttl)
        return True

    async def _catch_up(
        self, used: Key | None, owner: str, sealed: Mapping[str, bytes], ttl: float | None
    ) -> None:
        """Encrypt the values just written again if their key was retired meanwhile, as during a pause."""
        try:
            current = await self._key_to_write_with()
        except StoreError:
            # The values stay under their key, so no process may start without it until the next `rekey`.
            if used and sealed:
                await self._record_in_use(used.id)
            return
        if current and current is not used:
            for key, stored in sealed.items():
                if (value := used.decrypt(owner, key, stored) if used else stored) is not None:
                    await self._inner.swap(owner, key, stored, current.encrypt(owner, key, value), ttl)

    async def scan(
        self, prefix: str, *, owner: str | None = None, before: str | None = None, limit: int = 1000
    ) -> list[Entry]:
        entries = await self._inner.scan(prefix, owner=owner, before=before, limit=limit)
        opened = ((entry, self._open(*entry)) for entry in entries)
        return [Entry(entry.owner, entry.key, value) for entry, value in opened if value is not None]

    def _open(self, owner: str, key: str, stored: bytes) -> bytes | None:
        if not stored.startswith(PREFIX):
            return stored
        for each in self.keys:
            if stored.startswith(each.header):
                return each.decrypt(owner, key, stored)
        raise missing_key(self.keys)


def _sealed(used: Key | None, owner: str, items: Mapping[str, bytes]) -> Mapping[str, bytes]:
    return {key: used.encrypt(owner, key, value) for key, value in items.items()} if used else items


def _ids_in(held: bytes | None) -> list[str]:
    return held.decode(errors="replace").split() if held else []
