"""Encodes and decodes JSON-RPC messages for all transports."""

import json
import re
from collections.abc import Callable
from typing import Self, TypeVar

import anyio
import msgspec
from mcp.shared.exceptions import MCPError
from mcp.shared.message import SessionMessage
from mcp_types import (
    PARSE_ERROR,
    ErrorData,
    JSONRPCError,
    JSONRPCNotification,
    JSONRPCResponse,
    RequestId,
    jsonrpc_message_adapter,
)

from ..jsonio import BAD_JSON, MOST_ITEMS, TOO_MANY_ITEMS, Json, dumps, has_too_many_items, loads
from .results import LOST_CHARACTERS, LOST_NUMBERS, members
from .sdk_private import ErrorMetadata

T = TypeVar("T")

# The most that is parsed on the event loop.
LOOP_BYTES = 1 << 20
UNREADABLE = f"its reply is not valid JSON-RPC, is nested too deeply, or has {TOO_MANY_ITEMS}"

# Servers write a reply's id either first or last, so the ends of a reply are enough to find it.
EDGE = 200
_VERSION = rb'"jsonrpc"\s*:\s*"2\.0"'
_ID = rb'"id"\s*:\s*(\d{1,18})'
_ID_FIRST = re.compile(rb"\s*\{\s*(?:%b\s*,\s*)?%b\s*,(?!\s*\"method\")" % (_VERSION, _ID))
_ID_LAST = re.compile(rb"%b\s*(?:,\s*%b\s*)?\}\s*$" % (_ID, _VERSION))


class ServerSentError(MCPError):
    """An error that the server sent. The SDK makes up plain `MCPError`s for faults in transport."""


class Stream:
    """Empty `aclose` and context methods, which the SDK requires. Our transports clean up by themselves."""

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


def encode(item: SessionMessage) -> bytes:
    message = item.message
    fields = message.model_dump(exclude_none=True) if isinstance(message, JSONRPCError) else vars(message)
    return dumps({key: value for key, value in fields.items() if value is not None})


async def read(parse: Callable[[bytes], T], data: bytes, size: int) -> T:
    """Parse a message. A large one is parsed in a thread, so that it does not block the event loop."""
    return parse(data) if size <= LOOP_BYTES else await anyio.to_thread.run_sync(parse, data)


def decode(data: bytes | bytearray) -> SessionMessage:
    """One message. Raises `ValueError` for anything else."""
    try:
        try:
            fields = _parse(data)
        except BAD_JSON:
            _check_items(data)
            fields = _parse_leniently(data)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(fields, dict):
        raise ValueError("not an object")
    fields = {key: value for key, value in fields.items() if value is not None or key == "id"}
    if "error" in fields:
        fields.pop("result", None)
    message = jsonrpc_message_adapter.validate_python(fields, by_name=False)
    return SessionMessage(message, ErrorMetadata(error_type=ServerSentError) if "error" in fields else None)


def _parse(data: bytes | bytearray) -> object:
    """Leaves `structuredContent` unparsed: it can be huge, and it reaches code as JSON text anyway."""
    if b'"structuredContent"' not in data:
        return _loads(data)
    data.decode()  # Skipping over a value does not check that it is UTF-8.
    fields: Json = members(data)
    result = fields.pop("result", None)
    fields = {key: _loads(raw) for key, raw in fields.items()}
    if result is not None and fields.get("error") is None:
        fields["result"] = {
            key: raw if key == "structuredContent" else _loads(raw) for key, raw in members(result).items()
        }
    return fields


def _parse_leniently(data: bytes | bytearray) -> object:
    """NaN, a lone surrogate or a stray byte should not cost a result whose tool has already run."""
    constants: list[str] = []
    text = data.decode(errors="replace")
    plain = json.dumps(json.loads(text, strict=False, parse_constant=constants.append), ensure_ascii=False)
    fields = _parse(encoded := plain.encode(errors="replace"))
    match fields:
        case {"result": {"content": _} | {"structuredContent": _} | {"toolResult": _} as result}:
            result[LOST_NUMBERS] = bool(constants)
            result[LOST_CHARACTERS] = text.encode() != data or encoded.decode() != plain
    return fields


def _loads(data: bytes | bytearray | msgspec.Raw) -> object:
    _check_items(data)
    return loads(data)


def _check_items(data: bytes | bytearray | msgspec.Raw) -> None:
    if len(data) > MOST_ITEMS and has_too_many_items(bytes(data)):
        raise ValueError("too many items")


def result_of(reply: SessionMessage) -> Json:
    if isinstance(reply.message, JSONRPCError):
        kind = reply.metadata.error_type if isinstance(reply.metadata, ErrorMetadata) else MCPError
        raise kind.from_error_data(reply.message.error)
    assert isinstance(reply.message, JSONRPCResponse)
    return reply.message.result


def cancellation(request_id: RequestId) -> SessionMessage:
    params = {"requestId": request_id, "reason": "caller cancelled"}
    return SessionMessage(JSONRPCNotification(jsonrpc="2.0", method="notifications/cancelled", params=params))


def failure(request_id: RequestId, reason: str) -> SessionMessage:
    """An error reply in place of an unusable one, so that the call fails now and not at its deadline."""
    error = ErrorData(code=PARSE_ERROR, message=reason)
    return SessionMessage(JSONRPCError(jsonrpc="2.0", id=request_id, error=error))


def salvage(head: bytes | bytearray, tail: bytes | bytearray, reason: str) -> SessionMessage | None:
    """A `failure` for the request that an unreadable message answers, if its id is at either end."""
    found = _ID_FIRST.match(head[:EDGE]) or _ID_LAST.search(tail[-EDGE:])
    return failure(int(found[1]), reason) if found and b'"jsonrpc"' in head[:EDGE] + tail[-EDGE:] else None


def too_large(limit: int) -> str:
    return f"its reply is larger than the limit of {limit} bytes (limits.result_bytes)"
