"""The calls of a stored response that passed untouched, for a request that names it and sends only results.

How a result may be shortened depends on its call's tool and arguments. Such a response has no link, so the
replica that relayed it remembers its calls, and any other asks the API.
"""

from contextlib import suppress
from functools import partial
from urllib.parse import quote
from weakref import WeakKeyDictionary

import anyio
import msgspec
from cachetools import TTLCache

from ..caches import on_forget
from ..config.models import MB
from ..core.blocks import result_of
from ..formats.openai.blocks import result_block
from ..formats.openai_responses import Responses
from ..formats.openai_responses.parsing import ItemFields
from ..formats.openai_responses.request import Held
from ..jsonio import BAD_JSON, Json, dumps
from ..report.openai_usage import OpenAIMeter
from ..results import MIN_CHARS, shorten
from ..runtime import Bridge
from ..store.base import Store
from ..upstream.api import Request, UnreachableError, Upstream
from .turn import Exchange

_KEPT_BYTES, _KEPT_SECONDS = 8 * MB, 3600
_ASK_SECONDS = 5


class _Usage(msgspec.Struct):
    total_tokens: int | None = None


class _Response(msgspec.Struct):
    """A response, or an event that has one."""

    id: str = ""
    output: list[ItemFields] = []
    usage: _Usage | None = None
    response: "_Response | None" = None


_decode = msgspec.json.Decoder(_Response).decode
# By owner, and by the id of the response or of its conversation.
_relayed: WeakKeyDictionary[Store, TTLCache[tuple[str, str], Held]] = WeakKeyDictionary()
on_forget(_relayed.clear)


def remember(exchange: Exchange, meter: OpenAIMeter) -> None:
    """This runs once the client has its reply."""
    wire, store = exchange.wire, exchange.bridge.store
    if not (isinstance(wire, Responses) and wire.parsed.is_stored and wire.parsed.raw.get("tools")):
        return
    for body in meter.last_bodies():
        if b'"call_id"' in body and (found := _held_in(body)):
            if store not in _relayed:
                _relayed[store] = TTLCache(_KEPT_BYTES, _KEPT_SECONDS, getsizeof=_size)
            with suppress(ValueError):  # It is larger than the whole cache.
                _relayed[store][exchange.caller.scope.id, wire.parsed.conversation or found[0]] = found[1]


async def recall(bridge: Bridge, wire: Responses, http: Request, upstream: Upstream) -> Held | None:
    """What the API holds before a request that has no link. None if no result needs that.

    It has no calls if they cannot be found.
    """
    parsed = wire.parsed
    if wire.chain or not (parsed.follows and parsed.raw.get("tools")):
        return None
    outputs = [item for item in parsed.items if item.get("type") == "function_call_output"]
    own_calls = {item.get("call_id") for item in parsed.items if item.get("type") == "function_call"}
    outputs = [item for item in outputs if item.get("call_id") not in own_calls]
    texts = [result_of(result_block("", item, "output")).text for item in outputs]
    if not (texts := [text for text in texts if len(text) >= MIN_CHARS]):
        return None
    relayed = _relayed.get(bridge.store)
    held = relayed.get((wire.links.owner, parsed.follows)) if relayed else None
    if not held:
        if not await anyio.to_thread.run_sync(_any_has_short_form, texts, bridge.config.limits.context_chars):
            return None
        held = Held([], 0) if parsed.conversation else await _ask(parsed.follows, http, upstream)
    answered = {item.get("call_id") for item in outputs}
    return Held([call for call in held.calls if call["call_id"] in answered], held.tokens)


def _any_has_short_form(texts: list[str], limit: int) -> bool:
    form = partial(shorten, limit=limit, advice="…")
    return any(form(text, "", {}).text != text for text in texts)


async def _ask(response_id: str, http: Request, upstream: Upstream) -> Held:
    _, mark, query = http.target.partition("?")
    target = f"/v1/responses/{quote(response_id, safe='')}{mark}{query}"
    with anyio.move_on_after(_ASK_SECONDS), suppress(UnreachableError):
        async with upstream.send(msgspec.structs.replace(http, method="GET", target=target, body=b"")) as got:
            if found := _held_in(await got.read()):
                return found[1]
    return Held([], 0)


def _held_in(body: bytes | bytearray) -> tuple[str, Held] | None:
    """The id of a response that has calls, and what it leaves with the API."""
    with suppress(*BAD_JSON):
        decoded = _decode(body)
        response = decoded.response or decoded
        calls: list[Json] = [
            {"type": item.type, "call_id": item.call_id, "name": item.name, "arguments": item.arguments}
            for item in response.output
            if item.type == "function_call" and item.call_id
        ]
        if calls:
            return response.id, Held(calls, (response.usage and response.usage.total_tokens) or 0)
    return None


def _size(held: Held) -> int:
    # A small entry takes several times its JSON in memory.
    return len(dumps(held.calls)) + 1000
