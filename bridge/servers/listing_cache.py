"""The last listing of each server, kept so that start-up need not wait for it."""

import os
import tempfile
from pathlib import Path

import msgspec
import structlog

from ..config.models import Server
from ..jsonio import BAD_JSON, Json, digest, dumps

log = structlog.get_logger()


class CachedListing(msgspec.Struct):
    tools: list[Json]
    instructions: str | None
    # Whether it speaks the handshake protocol, which spares the next start a probe.
    legacy: bool


def fingerprint(server: Server) -> str:
    """Covers `env` and `headers`, so a list that one credential saw is not shown for another."""
    return digest(server.model_dump(mode="json"))


class ListingCache:
    def __init__(self, folder: Path, server: Server) -> None:
        # The same relative command is another program in another directory.
        self._path = folder / f"listing-{digest(fingerprint(server), server.command and os.getcwd())}.json"

    def load(self) -> CachedListing | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=CachedListing)
        except (OSError, *BAD_JSON):
            return None

    def save(self, remembered: CachedListing) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A temporary file is owner-only, and the rename hides half-written ones from other bridges.
            with tempfile.NamedTemporaryFile(dir=self._path.parent, delete=False) as file:
                file.write(dumps(remembered))
            os.replace(file.name, self._path)
        except OSError as error:
            log.warning("listing not cached", folder=str(self._path.parent), error=error.strerror)
