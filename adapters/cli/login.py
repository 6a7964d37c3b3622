"""`ptc-bridge login`."""

import os
from typing import Any
from urllib.parse import urlsplit

import click

from .common import config_options, load, run


@click.command()
@click.argument("server")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option("--paste", is_flag=True, help="Sign in with a browser on another machine, as from a pod.")
@config_options
def login(server: str, no_browser: bool, paste: bool, **flags: Any) -> None:
    """Sign in to a remote MCP server with OAuth.

    The tokens are kept in your state folder, and refreshed as needed. A running bridge picks them up.
    """
    config = load(flags, log_level="error")
    import webbrowser

    import anyio

    from ...servers.oauth import login as sign_in
    from .terminal import plain

    if reason := config.skipped_servers.get(server):
        raise click.ClickException(f"Server {server!r} is left out: {reason}")
    if server not in config.servers:
        remote = ", ".join(name for name, each in config.servers.items() if each.url)
        known = f"The remote ones are: {remote}." if remote else "Pass --config with a file that has it."
        raise click.ClickException(f"There is no server {server!r}. {known}")

    async def open_url(url: str) -> None:
        click.echo(f"Sign in at this address, in a browser on this machine:\n{plain(url)}", err=True)
        if not no_browser:
            await anyio.to_thread.run_sync(webbrowser.open, url, abandon_on_cancel=True)

    run(lambda: sign_in(server, config.servers[server], open_url=_by_pasting if paste else open_url))
    click.secho(f"Signed in to {server}.", fg="green")


async def _by_pasting(start: str) -> None:
    """Sign in with a browser that cannot reach `start`, which is on our own loopback listener.

    We show the user the issuer's address. They paste back the address that the issuer redirects them to, and
    we pass that to the listener.
    """
    import anyio
    import httpx2

    from .terminal import plain

    async with httpx2.AsyncClient(trust_env=False) as listener:
        address = (await listener.get(start)).headers["location"]
        click.echo(f"Sign in at this address, in any browser:\n{plain(address)}", err=True)
        click.echo("It will end on a page at 127.0.0.1 that does not load.", err=True)
        while True:
            click.echo("Paste that page's address: ", err=True, nl=False)
            line = await anyio.to_thread.run_sync(os.read, 0, 65536, abandon_on_cancel=True)
            if not line:
                click.echo("\nNothing was pasted. With kubectl exec, add -it.", err=True)
                raise EOFError
            try:
                pasted = urlsplit(line.decode().strip().strip("'\""))
                path = pasted.path[pasted.path.find("/") :]
                back = httpx2.URL(start).copy_with(path=path, query=pasted.query.encode())
                if (await listener.get(back)).is_success:
                    return
            except (ValueError, httpx2.InvalidURL):
                pass
            click.echo("That is not the address that this sign-in ended on.", err=True)
