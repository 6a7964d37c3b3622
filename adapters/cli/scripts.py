"""`ptc-bridge scripts`."""

from typing import Any

import click

from .common import config_options, json_option, load, run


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
    from ...commands.stored import delete_script, saved_scripts
    from .terminal import console, note, plain, print_json, table

    if delete and not name:
        raise click.UsageError("--delete needs the NAME of a script.")
    config = load(flags, log_level="error")
    wanted = {"name": name and name.removeprefix("scripts__"), "agent": agent, "user": user, "scope": scope}
    every, faults = run(lambda: saved_scripts(config))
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
        run(lambda: delete_script(config, found[0]["scope"], found[0]["name"]))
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
