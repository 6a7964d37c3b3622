"""`ptc-bridge rekey`."""

from typing import Any

import click

from .common import config_options, load, run


@click.command()
@config_options
def rekey(**flags: Any) -> None:
    """Encrypt all of the store with the first of store_keys.

    Run it once every bridge on the store has that key first. The other keys can then be removed.
    """
    config = load(flags, log_level="warning")
    from ...commands import stored
    from .terminal import note, working

    with working("Encrypting"):
        changed, left = run(lambda: stored.rekey(config))
    click.echo(f"Entries encrypted anew: {changed:,}. The store now needs only the first key.")
    for sentence in left:
        note(sentence)
