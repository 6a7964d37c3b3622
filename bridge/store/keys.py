"""The keys that encrypt a store's values, with AES-256-GCM.

A value is a prefix, its key's id, a nonce and the ciphertext. Its owner and key are authenticated
with it, so it cannot be moved to another scope.
"""

import os
from collections.abc import Sequence

import structlog
from pydantic import SecretStr

from ..errors import StoreError
from ..jsonio import dumps

log = structlog.get_logger()

# No text starts with this, as 0xFF is not in UTF-8.
PREFIX = b"\xffptcb\x01"
_ID_BYTES = 4
_NONCE_BYTES = 12


class Key:
    def __init__(self, secret: SecretStr) -> None:
        # Imported here, so that a store without keys starts no slower.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        kdf = HKDF(SHA256(), _ID_BYTES + 32, salt=None, info=b"ptc-bridge store")
        derived = kdf.derive(secret.get_secret_value().encode())
        self.id, self._cipher = derived[:_ID_BYTES].hex(), AESGCM(derived[_ID_BYTES:])
        self.header = PREFIX + derived[:_ID_BYTES]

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


def require_all(keys: Sequence[Key], ids: Sequence[str]) -> None:
    if not {key.id for key in keys}.issuperset(ids):
        raise missing_key(keys)


def missing_key(keys: Sequence[Key]) -> StoreError:
    if not keys:
        return StoreError(
            "The store is encrypted. Set store_keys (BRIDGE_STORE_KEYS), or name another store."
        )
    return StoreError(
        "The store holds values that were encrypted with a key that is not in store_keys. "
        "Put that key back after the new one, and run `ptc-bridge rekey` before you remove it."
    )
