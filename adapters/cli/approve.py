"""`ptc-bridge approve`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import click

from .common import config_options, json_option, load, run

if TYPE_CHECKING:
    from ...commands.approval_clients import ApprovalClient
    from ...gate import ApprovalRequest

_POLL_SECONDS = 0.5
_GONE = "No call waits under the id {!r}. It may have been answered, or have expired."


@click.command()
@click.argument("id", required=False)
@click.option("--deny", is_flag=True, help="Refuse the call with this ID.")
@click.option("--list", "only_list", is_flag=True, help="Only list, even on a terminal.")
@click.option("--watch", is_flag=True, help="Keep waiting for new calls, until Ctrl-C.")
@click.option("--url", metavar="URL", help="Ask a running bridge, with the operator's token.")
@config_options
@json_option
def approve(
    id: str | None, deny: bool, only_list: bool, watch: bool, url: str | None, as_json: bool, **flags: Any
) -> None:
    """List and answer the calls that wait for a person.

    With an ID, approve that call. Without one, a terminal asks about each call in turn.

    Give the same --config or --store as the running bridge. For a memory:// store or another host,
    give --url, and the bridge's token in BRIDGE_OPERATOR_TOKEN.
    """
    if deny and id is None:
        raise click.UsageError("--deny needs the ID of a call.")
    if id is not None and (only_list or watch):
        raise click.UsageError("--list and --watch take no ID.")
    config = load(flags, log_level="error")
    from ...commands.approval_clients import RemoteBridge, StoreApprovals
    from .terminal import is_interactive, note, plain, print_json

    client = RemoteBridge(config, url) if url else StoreApprovals(config)
    if id is not None:
        if not run(lambda: client.answer(id, not deny)):
            raise click.ClickException(_GONE.format(id))
        if as_json:
            print_json({"id": id, "approve": not deny})
        else:
            _confirm(not deny)
        return
    asking = is_interactive() and not (only_list or as_json)
    if watch:
        note("Waiting for calls. Ctrl-C ends this.")
    # Their values are not repeated, as a URL may hold a password.
    given = {"--url": url, "--config": flags["path"], "--store": flags["store"]}
    same = "".join(f", and the same {flag}" for flag, value in given.items() if value)
    seen: set[str] = set()
    while True:
        new = [request for request in run(client.pending) if request.id not in seen]
        if as_json and (new or not watch):
            print_json(new)
        elif not (new or seen or watch):
            click.echo("No call is waiting.")
        elif asking and new:
            # The list is read again after each answer, as calls come and go while a person reads.
            seen.add(new[0].id)
            _ask(client, new[0])
            continue
        else:
            for request in new:
                _show(request)
                click.echo(f"Answer with: ptc-bridge approve {plain(request.id)} [--deny]{same}\n")
        if not watch:
            return
        seen.update(request.id for request in new)
        time.sleep(_POLL_SECONDS)


def _show(request: ApprovalRequest) -> None:
    """All of the arguments, since the answer covers all of them."""
    import msgspec

    from ...jsonio import dumps
    from .terminal import plain

    click.echo(plain(msgspec.json.format(dumps(request.arguments)).decode(), "\n"))
    # These come last, so that long arguments cannot push them off the screen.
    who = [f"{role} {name!r}" for role, name in (("agent", request.agent), ("user", request.user)) if name]
    facts = [f"id {request.id}", *who, f"{max(request.expires - time.time(), 0):.0f} s left"]
    click.echo(
        f"{click.style(plain(request.tool), bold=True)} with these arguments ({plain(', '.join(facts))})"
    )


def _ask(client: ApprovalClient, request: ApprovalRequest) -> None:
    from .terminal import forget_typing, note

    _show(request)
    forget_typing()
    choices = click.Choice(["y", "n", "s"], case_sensitive=False)
    choice = click.prompt("Run it? y: yes, n: no, s: skip", type=choices, show_choices=False)
    if choice == "s":
        return
    if run(lambda: client.answer(request.id, choice == "y")):
        _confirm(choice == "y")
    else:
        note(_GONE.format(request.id))


def _confirm(approved: bool) -> None:
    click.secho("Approved." if approved else "Refused.", fg="green" if approved else "red")
