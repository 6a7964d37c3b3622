"""What the commands share: their flags, loading the config, and running async work."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

import click

if TYPE_CHECKING:
    from ...config import Config

T = TypeVar("T")
Command = Callable[..., Any]


def options(*each: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(each):
            command = option(command)
        return command

    return apply


def _only_one(context: click.Context, option: click.Parameter, paths: tuple[str, ...]) -> str | None:
    if len(paths) > 1:
        raise click.BadParameter("give it once. A bridge.toml can join several files with `import`.")
    return paths[0] if paths else None


config_options = options(
    click.option(
        "--config",
        "path",
        type=click.Path(),
        multiple=True,
        callback=_only_one,
        help="An MCP client's file, or bridge.toml.",
    ),
    click.option(
        "--allow", multiple=True, metavar="GLOB", help="Let in tools that are not read-only. Repeatable."
    ),
    click.option("--store", metavar="URL", help="A SQLite path, memory:// or redis://. [default: SQLite]"),
)
proxy_options = options(
    click.option("--upstream", metavar="URL", help="The Messages API. [default: https://api.anthropic.com]"),
    click.option(
        "--engine",
        type=click.Choice(["auto", "container", "local", "direct"]),
        help="Where scripts run. [default: auto]",
    ),
    click.option(
        "--search",
        type=click.Choice(["bridge", "bm25", "regex", "off"]),
        help="Who searches. [default: bridge]",
    ),
    click.option(
        "--show",
        type=click.Choice(["none", "text", "blocks"]),
        help="How replies show searches, scripts and calls. [default: none]",
    ),
)
agent_option = click.option("--agent", metavar="NAME", help="Apply this agent's rules.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def load(flags: dict[str, Any], *, log_level: str | None = None, log_to: TextIO | None = None) -> Config:
    """The settings, with logging set up. `log_level` is for commands that log less than `serve`."""
    from ...config import load_config
    from ...logs import configure_logging

    configure_logging(stream=log_to, level="error")  # Start-up reports skipped servers.
    config = load_config(**flags)
    start_logging(config, log_level or "info", log_to)
    return config


def start_logging(config: Config, level: str, stream: TextIO | None = None) -> None:
    """A level in the config wins over the command's own."""
    from ...gate import Scrubber
    from ...logs import configure_logging

    configure_logging(Scrubber(config), stream=stream, level=config.log_level or level)


def run(work: Callable[[], Awaitable[T]]) -> T:
    """Run async work. An error that is meant for the user is raised without its `ExceptionGroup`."""
    import anyio

    from ...errors import BridgeError

    try:
        return anyio.run(work, backend_options={"use_uvloop": sys.platform != "win32"})
    except Exception as raised:
        error = raised
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, BridgeError | click.ClickException | click.Abort):
            raise error from None
        raise
