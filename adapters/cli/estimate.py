"""`ptc-bridge estimate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, BinaryIO

import click

from .common import agent_option, config_options, json_option, load, run

if TYPE_CHECKING:
    from ...catalog import Catalog
    from ...config import Config

_MAX_FILE_BYTES = 500_000_000


@click.command()
@click.argument("saved", metavar="[FILE]", type=click.File("rb"), required=False)
@config_options
@agent_option
@click.option("--model", help="Whose prices to use. [default: the file's, or claude-opus-5-5]")
@click.option(
    "--engine", type=click.Choice(["container", "local", "direct"]), help="[default: as configured]"
)
@json_option
def estimate(
    saved: BinaryIO | None, agent: str | None, model: str | None, as_json: bool, **flags: Any
) -> None:
    """Say whether the bridge will pay, with no API key.

    FILE is a saved conversation or a Claude Code log, which is replayed with and without the bridge,
    or the saved body of a request to /v1/messages. For a request, and for the configured servers,
    it also prices five typical jobs.
    """
    config = load(flags, log_level="error")
    from msgspec import to_builtins

    from ...commands.estimate import estimate_for
    from ...replay.reading import is_one_request, read_runs
    from ..simulation.replay import replay
    from .estimate_view import show, show_replay
    from .terminal import print_json, working

    data = saved.read(_MAX_FILE_BYTES + 1) if saved else b""
    if len(data) > _MAX_FILE_BYTES:
        raise click.ClickException(f"The file is over {_MAX_FILE_BYTES:,} bytes.")
    text = data.decode("utf-8-sig", errors="replace")
    runs = read_runs(text)
    forecast, replayed = None, None
    body = text.encode() if saved and (not runs or is_one_request(text)) else None
    if body is not None or config.servers or not runs:
        forecast = run(lambda: estimate_for(config, body, model, lambda: _served_tools(config, agent)))
    if runs:
        with working("Replaying, with the bridge and without it"):
            replayed = run(lambda: replay(config, runs, model))
    if as_json:
        print_json({**to_builtins(forecast or {}), "replay": replayed})
        return
    if replayed:
        show_replay(replayed)
    # A replay says more of the agent's own tools than typical jobs do.
    if forecast and (config.servers or not replayed):
        show(forecast)


async def _served_tools(config: Config, agent: str | None) -> Catalog:
    from ...commands.catalog_snapshot import take_snapshot
    from . import terminal

    found = await take_snapshot(config, agent, terminal)
    for warning in found.warnings:
        terminal.note(warning)
    return found.visible
