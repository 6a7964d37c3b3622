"""`ptc-bridge demo`."""

import os

import click

from .common import json_option, run


@click.command()
@click.option(
    "--engine",
    type=click.Choice(["auto", "container", "local", "direct"]),
    default="auto",
    show_default=True,
    help="Where scripts run.",
)
@json_option
def demo(engine: str, as_json: bool) -> None:
    """See the bridge at work, with no key and no config.

    The Anthropic SDK asks one question with the bridge and without it. The proxy and the MCP server
    are real. The API is a local stand-in with a scripted model.
    """
    _forget_settings()
    from ...logs import configure_logging
    from ..simulation.demo import compare
    from . import terminal
    from .demo_view import show, show_activity, show_question

    configure_logging(level="error")
    if not as_json:
        show_question()
    comparison = run(lambda: compare(engine, terminal, None if as_json else show_activity))
    (terminal.print_json if as_json else show)(comparison)


def _forget_settings() -> None:
    """The cache folder stays, as it may hold the built sandbox. All traffic is on loopback."""
    for name in list(os.environ):
        ours = name.startswith(("BRIDGE_", "ANTHROPIC_", "OTEL_")) and name != "BRIDGE_CACHE_DIR"
        if ours or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(BRIDGE_SEMANTIC_MODEL="off", NO_PROXY="*")
