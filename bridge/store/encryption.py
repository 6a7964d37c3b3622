"""Encrypts a store's values with AES-256-GCM. Owners, keys and counters stay plain.

A value is a prefix, its key's id, a nonce and the ciphertext. Its owner and key are authenticated
with it, so it cannot be moved to another scope.
"""

import os
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import structlog
from pydantic import SecretStr

from ..errors import StoreError
from ..heartbeat import Heartbeat
from ..jsonio import dumps
from .base import FOR_GOOD, SHARED, Entry, Store

log = structlog.get_logger()

# No text starts with this, as 0xFF is not in UTF-8.
_PREFIX = b"\xffptcb\x01"
_ID_BYTES = 4
_NONCE_BYTES = 12
# The ids of the keys that values may be encrypted with. It is itself plain.
_KEYS_IN_USE = "keys:in-use"
# For each running bridge, the id of the key that it writes with, and where it runs. These are plain too.
_WRITERS = "writer:"
_WRITER_SECONDS = 30


class Key:
    def __init__(self, secret: SecretStr) -> None:
        # Imported here, so that a store without keys starts no slower.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        kdf = HKDF(SHA256(), _ID_BYTES + 32, salt=None, info=b"ptc-bridge store")
        derived = kdf.derive(secret.get_secret_value().encode())
        self.id, self._cipher = derived[:_ID_BYTES].hex(), AESGCM(derived[_ID_BYTES:])
        self.header = _PREFIX + derived[:_ID_BYTES]

    def encrypt(self, owner: str, key: str, value: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return b"".join((self.header, nonce, self._cipher.encrypt(nonce, value, dumps((owner, key)))))

    def decrypt(self, owner: str, key: str, stored: bytes) -> bytes | None:
        from cryptography.exceptions import InvalidTag

        body = memoryview(stored)[len(self.header) :]
        try:
            return self._cipher.decrypt(body[:_NONCE_BYTES], body[_NONCE_BYTES:], dumps((owner, key)))
        except (InvalidTag, ValueError):
            log.warning("a damaged entry in the store counts as missing", kind=key.partition(":")[0])
            return None


class EncryptedStore:
    """Writes with the first key, or plainly if there is none. Reads plain values and those of any key."""

    def __init__(self, inner: Store) -> None:
        self._inner = inner
        self.keys: list[Key] = []
        self._writer = _WRITERS + os.urandom(8).hex()
        self.increment, self.erase = inner.increment, inner.erase
        self.share_limits, self.rewrite, self.purge = inner.share_limits, inner.rewrite, inner.purge

    async def prepare_keys(self, secrets: Sequence[SecretStr], *, may_add: bool = True) -> list[Key]:
        """A value for `keys`. Raises `StoreError` if the store needs a key that is not among these.

        Without `may_add`, only keys that the store has already are used, so a running bridge can read all.
        """
        keys = list(map(Key, secrets))
        while True:
            [held] = await self._inner.get(SHARED, [_KEYS_IN_USE])
            in_use = held.decode(errors="replace").split() if held else []
            if not {key.id for key in keys}.issuperset(in_use):
                raise _missing_key(keys)
            if not (may_add and keys):
                return [key for key in keys if key.id in in_use]
            ids = " ".join([*in_use, keys[0].id]).encode()
            if keys[0].id in in_use or await self._inner.swap(SHARED, _KEYS_IN_USE, held, ids, FOR_GOOD):
                return keys

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Within this block, record which key this process writes with, so that `rekey` can check it."""
        await self.announce_key()
        heartbeat = Heartbeat(_WRITER_SECONDS / 3, self.announce_key)
        try:
            yield
        finally:
            heartbeat.stop()
            with suppress(StoreError):
                await self._inner.swap(SHARED, self._writer, self._announcement(), None)

    async def announce_key(self) -> None:
        with suppress(StoreError):
            await self._inner.put(SHARED, {self._writer: self._announcement()}, _WRITER_SECONDS)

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
        await self._inner.put(SHARED, {_KEYS_IN_USE: first.id.encode()}, FOR_GOOD)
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
            self._open(owner, key, value) if value and value.startswith(_PREFIX) else value
            for key, value in zip(keys, values, strict=True)
        ]

    async def put(self, owner: str, items: Mapping[str, bytes], ttl: float | None = None) -> None:
        await self._inner.put(owner, self._sealed(owner, items), ttl)

    async def add(self, owner: str, items: Mapping[str, bytes]) -> dict[str, bytes]:
        taken = {}
        for key, stored in (await self._inner.add(owner, self._sealed(owner, items))).items():
            if (value := self._open(owner, key, stored)) is None:
                await self.swap(owner, key, None, items[key])
            else:
                taken[key] = value
        return taken

    async def swap(
        self, owner: str, key: str, old: bytes | None, new: bytes | None, ttl: float | None = None
    ) -> bool:
        if not self.keys:
            return await self._inner.swap(owner, key, old, new, ttl)
        sealed = None if new is None else self.keys[0].encrypt(owner, key, new)
        # Compare with the stored ciphertext, since encrypting `old` again would give other bytes.
        while True:
            [stored] = await self._inner.get(owner, [key])
            if (stored and self._open(owner, key, stored)) != old:
                return False
            if await self._inner.swap(owner, key, stored, sealed, ttl):
                return True

    async def scan(
        self, prefix: str, *, owner: str | None = None, before: str | None = None, limit: int = 1000
    ) -> list[Entry]:
        entries = await self._inner.scan(prefix, owner=owner, before=before, limit=limit)
        opened = ((entry, self._open(*entry)) for entry in entries)
        return [Entry(entry.owner, entry.key, value) for entry, value in opened if value is not None]

    def _sealed(self, owner: str, items: Mapping[str, bytes]) -> Mapping[str, bytes]:
        if not self.keys:
            return items
        return {key: self.keys[0].encrypt(owner, key, value) for key, value in items.items()}

    def _open(self, owner: str, key: str, stored: bytes) -> bytes | None:
        if not stored.startswith(_PREFIX):
            return stored
        for each in self.keys:
            if stored.startswith(each.header):
                return each.decrypt(owner, key, stored)
        raise _missing_key(self.keys)


def _missing_key(keys: Sequence[Key]) -> StoreError:
    if not keys:
        return StoreError(
            "The store is encrypted. Set store_keys (BRIDGE_STORE_KEYS), or name another store."
        )
    return StoreError(
        "The store holds values that were encrypted with a key that is not in store_keys. "
        "Put that key back after the new one, and run `ptc-bridge rekey` before you remove it."
    )
