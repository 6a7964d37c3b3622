"""One JSON line for each decision."""

import os
from datetime import UTC, datetime
from pathlib import Path

import structlog

from ..errors import ConfigError
from ..jsonio import Json, digest, dumps
from .redaction import Scrubber

log = structlog.get_logger()

_ARGUMENT_BYTES = 4096
_VALUE_CHARS = 256
_FIELDS = 32


class Audit:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        if path:
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                _append(path, b"")
            except OSError as error:
                raise ConfigError(f"audit_log: cannot write {path}: {error.strerror}") from error

    def write(self, line: Json) -> None:
        if self._path is None:
            log.info("audit", **line)
            return
        try:
            _append(self._path, dumps({"timestamp": datetime.now(UTC), **line}) + b"\n")
        except OSError as error:
            log.error("audit", **line, audit_log_error=error.strerror)


def printable(text: str, scrub: Scrubber) -> str:
    """A caller's text, short and safe to encode. It is scrubbed first, or a cut could split a secret."""
    return scrub(text)[:_VALUE_CHARS].encode(errors="backslashreplace").decode()


def argument_fields(arguments: Json | None, scrub: Scrubber) -> Json:
    clean = scrub.json(arguments)
    size = len(dumps(clean))
    if size <= _ARGUMENT_BYTES:
        return {"arguments": clean}
    return {"arguments": cut_values(clean), "arguments_bytes": size, "arguments_digest": digest(clean)}


def cut_values(arguments: Json) -> Json:
    """Large arguments, cut value by value, so that padding one cannot hide the others."""
    shortest = sorted(((dumps(v).decode(), k) for k, v in arguments.items()), key=lambda pair: len(pair[0]))
    return {key[:_VALUE_CHARS]: _cut(arguments[key], text) for text, key in shortest[:_FIELDS]}


def _cut(value: object, as_json: str) -> object:
    text = value if isinstance(value, str) else as_json
    return value if len(text) <= _VALUE_CHARS else f"{text[:_VALUE_CHARS]}…"


def _append(path: Path, data: bytes) -> None:
    # Opened for each line, so the file can be rotated at any time. One write keeps a line whole.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, data)
    finally:
        os.close(descriptor)
