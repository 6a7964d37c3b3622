"""Follows turns as they run, through the store or a running bridge's HTTP, for `ptc-bridge watch`."""

from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count
from urllib.parse import quote

import anyio

from ..config import Config
from ..errors import BridgeError, NoStoreError
from ..jsonio import Json
from ..report.feed import Feed
from ..store.factory import existing_store
from ..upstream import sse
from . import Reporter
from .approval_clients import RemoteBridge, require_shared_store

_UNKNOWN = "There is no turn with the id {!r}."


async def events_in_store(config: Config, turn: str | None, reporter: Reporter) -> AsyncIterator[list[Json]]:
    """Batches of one turn's events, or of every turn's."""
    require_shared_store(config)
    if not (turn or config.store):
        await _wait_for_default_store(config, reporter)
    async with existing_store(config) as store:
        feed = Feed(store)
        if turn is None:
            batches = feed.follow_all()
        elif owner := await feed.find(turn, lambda owner, log: True):
            batches = feed.follow(owner, turn)
        else:
            raise BridgeError(_UNKNOWN.format(turn))
        async for events in batches:
            yield events


async def _wait_for_default_store(config: Config, reporter: Reporter) -> None:
    """The default store does not exist until the first bridge has started."""
    for attempt in count():
        with suppress(NoStoreError):
            async with existing_store(config):
                return
        if not attempt:
            reporter.note("Waiting for a bridge to start. If one runs, give its --config or --store.")
        await anyio.sleep(0.5)


async def events_at_url(config: Config, url: str, turn: str | None) -> AsyncIterator[list[Json]]:
    path, parser = f"/turns/{quote(turn, safe='')}/events" if turn else "/events", sse.Parser()
    async with RemoteBridge(config, url).open("GET", path) as response:
        if response.status == 404:
            raise BridgeError(_UNKNOWN.format(turn) if turn else "What answers at --url is not a bridge.")
        async for chunk in response.chunks:
            events = parser.feed(chunk)
            if events and events[-1]["type"] == "error":
                raise BridgeError(events[-1]["error"]["message"])
            yield events
