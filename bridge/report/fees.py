"""What a response costs besides its tokens at the standard rate: searches, containers and OpenAI's tiers."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from ..errors import Provider
from ..jsonio import BAD_JSON, data_lines
from .prices import CONTAINER_DOLLARS_PER_HOUR, CONTAINER_MINUTES

WEB_SEARCH, FILE_SEARCH = 0.01, 0.0025
_OPENAI_SESSION_SECONDS, _OPENAI_SESSION_DOLLARS_PER_GB = 20 * 60, 0.03
_TIERS = {"flex": 0.5, "priority": 2.0, "fast": 2.0, "ultrafast": 6.0}
_MEMORY_GB = re.compile(rb'"memory_limit"\s*:\s*"(\d{1,3})g"')
# A stream has its usage and its fees in its last events.
_LAST_EVENTS = 4


class _Detail(msgspec.Struct):
    type: str | None = None
    id: str | None = None
    container_id: str | None = None
    web_search_requests: int | None = None


class _Item(_Detail):
    action: _Detail | None = None
    environment: _Detail | None = None


class _Usage(msgspec.Struct):
    server_tool_use: _Detail | None = None


class _Body(msgspec.Struct):
    """A response or an event, of either provider."""

    usage: _Usage | None = None
    container: _Detail | None = None
    output: list[_Item] | None = None
    service_tier: str | None = None
    delta: "_Body | None" = None
    response: "_Body | None" = None


_decode = msgspec.json.Decoder(_Body).decode


@dataclass(slots=True)
class Fees:
    search_dollars: float = 0
    # The ids of the containers that it used.
    containers: set[str] = field(default_factory=set)
    # What the price of its tokens is multiplied by.
    factor: float = 1


def last_bodies(end: bytes | bytearray, *, streams: bool) -> list[bytes | bytearray]:
    """The JSON texts that say what was billed. `end` is a whole response, or the end of a stream."""
    return data_lines(end)[-_LAST_EVENTS:] if streams else [end]


def fees_in(end: bytes | bytearray, *, streams: bool) -> Fees:
    fees = Fees()
    for data in last_bodies(end, streams=streams):
        with suppress(*BAD_JSON):
            body = _decode(data)
            body = body.response or body
            fees.factor = _TIERS.get(body.service_tier or "", fees.factor)
            if body.usage and (used := body.usage.server_tool_use):
                fees.search_dollars = (used.web_search_requests or 0) * WEB_SEARCH
            if (container := (body.delta or body).container) and container.id:
                fees.containers.add(container.id)
            if body.output:
                fees.search_dollars = sum(map(_search_dollars, body.output))
                fees.containers.update(filter(None, ((i.environment or i).container_id for i in body.output)))
    return fees


def container_session(provider: Provider, request: bytes) -> tuple[float, float]:
    """The seconds and the dollars of the shortest use of a container that is billed."""
    if provider == "anthropic":
        return CONTAINER_MINUTES * 60, CONTAINER_MINUTES / 60 * CONTAINER_DOLLARS_PER_HOUR
    gigabytes = max(map(int, _MEMORY_GB.findall(request)), default=1)
    return _OPENAI_SESSION_SECONDS, gigabytes * _OPENAI_SESSION_DOLLARS_PER_GB


def _search_dollars(item: _Item) -> float:
    """Opening a page, or finding text in it, is free."""
    if item.type == "web_search_call" and (item.action is None or item.action.type == "search"):
        return WEB_SEARCH
    return FILE_SEARCH if item.type == "file_search_call" else 0
