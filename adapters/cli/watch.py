"""`ptc-bridge watch`."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any

import click

from .common import config_options, json_option, load, run

if TYPE_CHECKING:
    from ...config import Config
    from ...jsonio import Json

_UNKNOWN = "There is no turn with the id {!r}."
_COLOURS = {"write": "cyan", "approval": "yellow", "file": "green"}


@click.command()
@click.argument("turn", required=False)
@click.option("--url", metavar="URL", help="Ask a running bridge, with the operator's token.")
@config_options
@json_option
def watch(turn: str | None, url: str | None, as_json: bool, **flags: Any) -> None:
    """Show searches, scripts, calls and waits for approval as they happen.

    With the id of a TURN, show all of that one. Without, show every turn until Ctrl-C.

    Give the same --config or --store as the running bridge. For a memory:// store or another host,
    give --url, and the bridge's token in BRIDGE_OPERATOR_TOKEN.
    """
    config = load(flags, log_level="error")
    from .terminal import note, print_json

    async def show_all() -> None:
        is_listening = False
        async for events in _from_bridge(config, url, turn) if url else _from_store(config, turn):
            if not (turn or is_listening):
                note("Watching every turn. Ctrl-C ends this.")
            is_listening = True
            for event in events:
                (print_json if as_json else _show)(event)

    with suppress(KeyboardInterrupt):
        run(show_all)


async def _from_store(config: Config, turn: str | None) -> AsyncIterator[list[Json]]:
    from ...report.feed import Feed
    from ...store.factory import existing_store
    from .approval_clients import require_shared_store

    require_shared_store(config)
    if not (turn or config.store):
        await _wait_for_default_store(config)
    async with existing_store(config) as store:
        feed = Feed(store)
        if turn is None:
            batches = feed.follow_all()
        elif owner := await feed.find(turn, lambda owner, log: True):
            batches = feed.follow(owner, turn)
        else:
            raise click.ClickException(_UNKNOWN.format(turn))
        async for events in batches:
            yield events


async def _wait_for_default_store(config: Config) -> None:
    """The first bridge to start makes it."""
    import anyio

    from ...errors import NoStoreError
    from ...store.factory import existing_store
    from .terminal import note

    for attempt in count():
        with suppress(NoStoreError):
            async with existing_store(config):
                return
        if not attempt:
            note("Waiting for a bridge to start. If one runs, give its --config or --store.")
        await anyio.sleep(0.5)


async def _from_bridge(config: Config, url: str, turn: str | None) -> AsyncIterator[list[Json]]:
    from urllib.parse import quote

    from ...upstream import sse
    from .approval_clients import RemoteBridge

    path, parser = f"/turns/{quote(turn, safe='')}/events" if turn else "/events", sse.Parser()
    async with RemoteBridge(config, url).open("GET", path) as response:
        if response.status == 404:
            raise click.ClickException(
                _UNKNOWN.format(turn) if turn else "What answers at --url is not a bridge."
            )
        async for chunk in response.chunks:
            events = parser.feed(chunk)
            if events and events[-1]["type"] == "error":
                raise click.ClickException(events[-1]["error"]["message"])
            yield events


def _show(event: Json) -> None:
    from .terminal import plain

    when = time.strftime("%H:%M:%S", time.localtime(event.get("at")))
    whose = " ".join(filter(None, (event["turn"], event.get("agent"), event.get("user"))))
    text = event.get("text") or f"The turn ended: {event['outcome']}"
    colour = "red" if event.get("failed") else _COLOURS.get(event.get("kind", ""))
    click.echo(f"{click.style(plain(f'{when} {whose}'), dim=True)}  {click.style(plain(text), fg=colour)}")
