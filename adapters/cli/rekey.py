"""`ptc-bridge rekey`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from .common import config_options, load, run

if TYPE_CHECKING:
    from ...config import Config


@click.command()
@config_options
def rekey(**flags: Any) -> None:
    """Encrypt all of the store with the first of store_keys.

    Run it once every bridge on the store has that key first. The other keys can then be removed.
    """
    config = load(flags, log_level="warning")
    from .terminal import note, working

    if not config.store_keys:
        raise click.ClickException("There is no key to encrypt with. Set store_keys or BRIDGE_STORE_KEYS.")
    if config.store_is_in_memory:
        raise click.ClickException("A memory:// store is inside the running bridge, and ends with it.")
    with working("Encrypting"):
        changed, left = run(lambda: _rekey(config))
    click.echo(f"Entries encrypted anew: {changed:,}. The store now needs only the first key.")
    for sentence in left:
        note(sentence)


async def _rekey(config: Config) -> tuple[int, list[str]]:
    from ...store import open_configured_store

    async with open_configured_store(config, create=False) as store:
        return await store.rekey(), await store.purge()
