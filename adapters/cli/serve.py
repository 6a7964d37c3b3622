"""`ptc-bridge serve`."""

from typing import Any

import click

from .common import config_options, load, proxy_options, run


@click.command()
@config_options
@click.option("--host", help="Beyond loopback, agent tokens are required. [default: 127.0.0.1]")
@click.option("--port", type=int, help="0 takes a free one. [default: 8642]")
@proxy_options
def serve(**flags: Any) -> None:
    """Run the proxy. Point ANTHROPIC_BASE_URL at it.

    SIGHUP reloads the config. SIGTERM lets running turns finish.
    """
    config = load(flags)
    from ..http.service import serve_until_stopped

    run(lambda: serve_until_stopped(config, flags))
