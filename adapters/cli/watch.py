"""`ptc-bridge watch`."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from .common import config_options, json_option, load, run

if TYPE_CHECKING:
    from ...jsonio import Json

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
    from ...commands.watching import events_at_url, events_in_store
    from . import terminal
    from .terminal import note, print_json

    async def show_all() -> None:
        is_listening = False
        batches = events_at_url(config, url, turn) if url else events_in_store(config, turn, terminal)
        async for events in batches:
            if not (turn or is_listening):
                note("Watching every turn. Ctrl-C ends this.")
            is_listening = True
            for event in events:
                (print_json if as_json else _show)(event)

    with suppress(KeyboardInterrupt):
        run(show_all)


def _show(event: Json) -> None:
    from .terminal import plain

    when = time.strftime("%H:%M:%S", time.localtime(event.get("at")))
    whose = " ".join(filter(None, (event["turn"], event.get("agent"), event.get("user"))))
    text = event.get("text") or f"The turn ended: {event['outcome']}"
    colour = "red" if event.get("failed") else _COLOURS.get(event.get("kind", ""))
    click.echo(f"{click.style(plain(f'{when} {whose}'), dim=True)}  {click.style(plain(text), fg=colour)}")
