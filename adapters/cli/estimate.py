"""`ptc-bridge estimate`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...errors import BridgeError
from .common import agent_option, config_options, json_option, load, run

if TYPE_CHECKING:
    from ...catalog import Catalog
    from ...config import Config
    from ...replay.runs import Run

_MAX_BYTES = 500_000_000


@click.command()
@click.argument(
    "files",
    metavar="[FILE]...",
    nargs=-1,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
)
@config_options
@agent_option
@click.option("--model", help="Whose prices to use. [default: the file's, or claude-opus-5-5]")
@click.option(
    "--engine", type=click.Choice(["container", "local", "direct"]), help="[default: as configured]"
)
@json_option
def estimate(
    files: Sequence[Path], agent: str | None, model: str | None, as_json: bool, **flags: Any
) -> None:
    """Say whether the bridge will pay, with no API key.

    Each FILE is a saved conversation or a Claude Code log, which is replayed with and without the bridge,
    or the saved body of a request to /v1/messages. For a single request, and for the configured servers,
    it also prices five typical jobs.
    """
    config = load(flags, log_level="error")
    from msgspec import to_builtins

    from ...commands.estimate import estimate_for
    from ..simulation.replay import replay
    from .estimate_view import show, show_replay
    from .terminal import print_json, working

    runs, body = _read(files)
    forecast, replayed = None, None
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


def _read(files: Sequence[Path]) -> tuple[list[Run], bytes | None]:
    """The conversations in the files, and the body of the request if that is all that was given."""
    from ...replay.reading import is_one_request, read_runs, with_subagents
    from .terminal import note

    paths = {path.resolve(): path for file in files for path in with_subagents(file)}.values()
    runs: list[Run] = []
    body, room, unanswered = None, _MAX_BYTES, []
    for path in paths:
        try:
            with click.open_file(path, "rb") as file:
                data = file.read(room + 1)
            if (room := room - len(data)) < 0:
                raise BridgeError(f"The input is over {_MAX_BYTES:,} bytes in all.")
            text = data.decode("utf-8-sig", errors="replace")
            found = read_runs(text)
        except (BridgeError, OSError) as error:
            raise BridgeError(f"{path}: {error}") from None
        runs += found
        if len(paths) == 1 and is_one_request(text):
            body = text.encode()
        elif not found:
            unanswered.append(str(path))
    if unanswered:
        lack = f"There is no reply of a model's to price in {', '.join(unanswered)}."
        if not runs:
            raise BridgeError(lack)
        note(lack)
    return runs, body


async def _served_tools(config: Config, agent: str | None) -> Catalog:
    from ...commands.catalog_snapshot import take_snapshot
    from . import terminal

    found = await take_snapshot(config, agent, terminal)
    for warning in found.warnings:
        terminal.note(warning)
    return found.visible
