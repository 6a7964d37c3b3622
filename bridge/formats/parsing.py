"""A request body as JSON, with the fields that the bridge reads checked."""

import threading
from hashlib import sha256
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from ..caches import on_forget
from ..config.models import MB
from ..errors import RequestError
from ..jsonio import BAD_JSON, Json, loads, why_unreadable
from .request import MANY_TOOLS_BYTES

# As JSON. Parsed, they take about four times as much.
_REMEMBERED_BYTES = 16 * MB


class _Tools(NamedTuple):
    tools: list[Json]
    size: int


_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_remembered: LRUCache[tuple[type, str], _Tools] = LRUCache(_REMEMBERED_BYTES, lambda known: known.size)
# Each bridge in a process has a thread of its own.
_lock = threading.Lock()


def _forget() -> None:
    with _lock:
        _remembered.clear()


on_forget(_forget)


def parse_body(data: bytes, fields: type, format_name: str) -> tuple[Json, str]:
    """The body, and a digest of its tools if they are many. Those are shared, and must not be changed."""
    try:
        members = _members(data) if len(data) > MANY_TOOLS_BYTES else {}
        if len(members.get("tools", b"")) > MANY_TOOLS_BYTES:
            return _with_many_tools(members, fields)
        return _checked(loads(data), fields), ""
    except msgspec.ValidationError as error:
        raise RequestError(400, f"The request body is not a {format_name} request: {error}") from None
    except BAD_JSON as error:
        raise RequestError(
            400, f"The request body is not valid JSON: {why_unreadable(data, error)}"
        ) from None


def _with_many_tools(members: dict[str, msgspec.Raw], fields: type) -> tuple[Json, str]:
    key, size = sha256(members["tools"]).hexdigest(), len(members["tools"])
    with _lock:
        known = _remembered.get((fields, key))
    body = _checked(
        {name: None if known and name == "tools" else loads(raw) for name, raw in members.items()}, fields
    )
    if known:
        body["tools"] = known.tools
    elif size <= _REMEMBERED_BYTES:
        with _lock:
            _remembered[fields, key] = _Tools(body["tools"], size)
    return body, key


def _checked(body: Json, fields: type) -> Json:
    msgspec.convert(body, fields)
    return body
