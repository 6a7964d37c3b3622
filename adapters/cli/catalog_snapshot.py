"""The catalog as the operator sees it. The servers run only for as long as it takes to list them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

import click

from ...catalog import Catalog
from ...config import Config
from ...errors import StoreError
from ...gate import Explanation
from ...runtime import Bridge, open_bridge
from ...scope import Scope
from ...store import EncryptedStore
from ...store.factory import empty_store, open_store_or_empty
from .common import start_logging
from .terminal import note, working


@dataclass(frozen=True)
class CatalogSnapshot:
    # The tools that the agent can call, and all tools, including those hidden from it.
    visible: Catalog
    whole: Catalog
    explanations: list[Explanation]
    # Learned from results, by tool name.
    shapes: dict[str, str]
    warnings: list[str]


async def take_snapshot(
    config: Config,
    agent: str | None,
    *,
    semantic: bool = False,
    accept: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> CatalogSnapshot:
    """Says on standard error which servers are missing from it, and why.

    The new labels of the tools that match `accept` are accepted first.
    """
    scope = replace(scope_of(config, agent), groups=frozenset(groups) or None)
    async with _store(config, is_needed=bool(accept)) as store, open_bridge(config, store=store) as bridge:
        with working("Connecting to the servers"):
            await bridge.ready()
        _tell_of_missing_servers(bridge)
        if accept:
            accepted = await bridge.gate.accept_labels(accept)
            note(
                f"Accepted as read-only: {', '.join(accepted)}."
                if accepted
                else "No relabelled tool matches."
            )
        if semantic:
            start_logging(config, "warning")
            with working("Loading the search model"):
                await bridge.load_search_model()
        whole = await bridge.gate.whole(scope)
        return CatalogSnapshot(
            await bridge.gate.catalog(scope),
            whole,
            await bridge.gate.explain(scope),
            await bridge.shapes.latest(whole.tools.values()),
            await bridge.gate.warnings(),
        )


def _tell_of_missing_servers(bridge: Bridge) -> None:
    statuses = bridge.gate.server_status()
    for name, reason in bridge.config.skipped_servers.items():
        note(f"Server {name!r} is left out: {reason}")
    for status in statuses:
        if status.state == "per-user":
            note(f"Server {status.name!r} is per_user, so it lists its tools only to a user's request.")
        elif status.error:
            stale = "\nIts tools here are those that it listed before." if status.tools else ""
            note(f"Server {status.name!r} failed: {status.error}{stale}")
    if not statuses and not bridge.config.skipped_servers:
        note("No MCP server is configured. Pass --config with an MCP client's JSON file or a bridge.toml.")
    elif statuses and all(status.error and not status.tools for status in statuses):
        raise click.ClickException("No server could be reached.")


@asynccontextmanager
async def _store(config: Config, *, is_needed: bool) -> AsyncIterator[EncryptedStore]:
    """A config's tools can be listed before its bridge has ever run, or while its store is down."""
    async with AsyncExitStack() as stack:
        try:
            store = await stack.enter_async_context(open_store_or_empty(config))
        except StoreError as error:
            if is_needed:
                raise
            note(f"Learned result shapes and earlier labels are left out. {error}")
            store = await stack.enter_async_context(empty_store())
        yield store


def scope_of(config: Config, agent: str | None) -> Scope:
    names = ", ".join(config.agents)
    if agent is not None and agent not in config.agents:
        known = f"The config has: {names}." if names else "The config has none."
        raise click.BadParameter(f"there is no agent {agent!r}. {known}", param_hint="--agent")
    if agent is None and len(config.agents) == 1:
        return Scope(next(iter(config.agents)))
    if agent is None and config.agents:
        note(f"Only the rules for all agents apply here. For one agent's view, pass --agent ({names}).")
    return Scope(agent)
