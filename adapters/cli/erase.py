"""`ptc-bridge erase`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from .common import config_options, json_option, load, run

if TYPE_CHECKING:
    from ...commands.erasure import Owner


@click.command()
@click.option("--user", metavar="ID", help="The end user, as named in x-bridge-user or metadata.user_id.")
@click.option("--agent", metavar="NAME", help="The agent. Without --user, all of its users.")
@click.option("--key", is_flag=True, help="Without agents: the caller's API key, read from standard input.")
@click.option("--turn", metavar="ID", help="Whoever made this turn, as named in x-bridge-turn.")
@click.option("--anonymous", is_flag=True, help="Callers with no agent, user or key, such as `exec`.")
@click.option("--dry-run", is_flag=True, help="Only show whose data would be erased.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Only a terminal is asked.")
@config_options
@json_option
def erase(
    user: str | None,
    agent: str | None,
    key: bool,
    turn: str | None,
    anonymous: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Erase a user's data from the store.

    That is hidden rounds, results, learned shapes, journals and turn logs. The audit log stays.
    --user can be narrowed with --agent or --key.
    """
    if any(
        text is not None and (not text or text.encode(errors="replace").decode() != text)
        for text in (user, agent, turn)
    ):
        raise click.UsageError("--user, --agent and --turn cannot be empty, and must be valid text.")
    if [bool(user or agent or key), bool(turn), anonymous].count(True) != 1 or (agent and key):
        raise click.UsageError(
            "Say whose data: --user, --agent or --key (--user with one of those two), --turn, or --anonymous."
        )
    config = load(flags, log_level="error")
    from ...commands.erasure import EraseFilter, erase_owners, find_owners, find_unattributed
    from ...commands.stored import require_lasting_store
    from .terminal import count, is_interactive, note, print_json, working

    require_lasting_store(config)
    whose = EraseFilter(agent, user, _read_key() if key else None, turn)
    with working("Reading the turn logs"):
        owners = run(lambda: find_owners(config, whose))
        unattributed = run(lambda: find_unattributed(config, whose)) if user else []
    left: list[str] = []
    if not dry_run:
        if is_interactive() and not yes:
            turns = count(sum(owner.turns for owner in owners), "turn")
            click.confirm(f"Erase {turns} and all that belongs to them, for good?", abort=True, err=True)
        with working("Erasing"):
            owners, left = run(lambda: erase_owners(config, owners))
    owners = [owner for owner in owners if owner.turns or owner.erased]
    if as_json:
        print_json(owners)
    elif owners:
        _show(owners)
    else:
        click.echo("No turn log matches." if dry_run else "Nothing matches, so nothing was erased.")
    for turn_id in unattributed:
        note(
            "Data from release 0.1.0 is left, which may be this user's: it did not record metadata.user_id. "
            f"To erase it, with that of all its caller's unnamed users: ptc-bridge erase --turn {turn_id}"
        )
    for sentence in left:
        note(sentence)


def _show(owners: list[Owner]) -> None:
    from .terminal import console, plain, table

    listing = table("Scope", "Agent", "User", "Turns", "Entries erased", right=("Turns", "Entries erased"))
    for owner in owners:
        cells = (owner.scope, owner.agent or "-", owner.user or "-", f"{owner.turns:,}", f"{owner.erased:,}")
        listing.add_row(*map(plain, cells))
    console().print(listing)


def _read_key() -> str:
    """Read the key from standard input: other users could see a flag's value in the process list."""
    key: str = (
        click.prompt("API key", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline()
    )
    if not key.strip():
        raise click.UsageError("--key found no API key on standard input.")
    return key.strip()
