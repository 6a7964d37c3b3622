"""`ptc-bridge scripts`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from .common import config_options, json_option, load, run

if TYPE_CHECKING:
    from ...config import Config
    from ...jsonio import Json


@click.command()
@click.argument("name", required=False)
@click.option("--delete", is_flag=True, help="Delete the script NAME. The operator's are files, and stay.")
@click.option("--agent", metavar="NAME", help="Only this agent's own scripts.")
@click.option("--user", metavar="ID", help="Only this user's own scripts.")
@click.option("--scope", metavar="ID", help="Only this scope's own scripts, as the list names it.")
@config_options
@json_option
def scripts(
    name: str | None,
    delete: bool,
    agent: str | None,
    user: str | None,
    scope: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """List the saved scripts, or show or delete the one called NAME."""
    from .terminal import console, note, plain, print_json, table

    if delete and not name:
        raise click.UsageError("--delete needs the NAME of a script.")
    config = load(flags, log_level="error")
    wanted = {"name": name and name.removeprefix("scripts__"), "agent": agent, "user": user, "scope": scope}
    every, faults = run(lambda: _all(config))
    found = [row for row in every if all(value in (None, row[key]) for key, value in wanted.items())]
    for fault in faults:
        note(fault)
    if name and not found:
        raise click.ClickException(f"There is no saved script named {plain(name)}.")
    if name and len(found) > 1:
        raise click.ClickException(
            f"{len(found)} scripts have that name. Choose one with --scope, --agent or --user."
        )
    if delete:
        if found[0]["scope"] == "operator":
            raise click.ClickException(f"That script is a file in {config.scripts}. Remove it there.")
        run(lambda: _delete(config, found[0]))
        click.echo(f"Deleted scripts__{found[0]['name']}.")
    elif as_json:
        print_json(found)
    elif name:
        click.echo(plain(found[0]["source"], "\n\t").rstrip("\n"))
    elif found:
        listing = table("Tool", "Scope", "Agent", "User", "About")
        for row in found:
            cells = (
                row["scope"],
                row["agent"] or "-",
                row["user"] or "-",
                row["description"].splitlines()[0],
            )
            listing.add_row(f"scripts__{row['name']}", *map(plain, cells))
        console().print(listing)
    else:
        click.echo("There are no saved scripts.")


async def _all(config: Config) -> tuple[list[Json], list[str]]:
    from ...saved_scripts import Library, stored_scripts
    from ...store.factory import open_store_or_empty

    async with open_store_or_empty(config) as store:
        library = Library(config, store)
        owners = [("operator", None, None, library.of_operator)]
        owned = [(scope, own.agent, own.user, own.scripts) async for scope, own in stored_scripts(store)]
    rows = [
        {"name": name, "scope": scope, "agent": agent, "user": user}
        | {"description": saved.definition["description"], "source": saved.source}
        for scope, agent, user, saved_scripts in (*owners, *owned)
        for name, saved in saved_scripts.items()
    ]
    return rows, library.faults


async def _delete(config: Config, row: Json) -> None:
    from ...saved_scripts.library import delete
    from ...store.factory import existing_store

    async with existing_store(config) as store:
        await delete(store, row["scope"], row["name"])
