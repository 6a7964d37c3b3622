"""The catalog as the operator sees it. The servers run only for as long as it takes to list them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

from ..catalog import Catalog
from ..config import Config
from ..errors import BridgeError, StoreError, UsageError
from ..gate import Explanation
from ..logs import configure_logging
from ..runtime import Bridge, open_bridge
from ..scope import Scope
from ..store import EncryptedStore
from ..store.factory import empty_store, open_store_or_empty
from . import Reporter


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
    reporter: Reporter,
    *,
    semantic: bool = False,
    accept: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> CatalogSnapshot:
    """Start the servers and list their tools. `reporter` is told which servers are missing, and why.

    The new labels of the tools that match `accept` are accepted first. `semantic` loads the search model.
    """
    if accept and config.store_is_in_memory:
        raise BridgeError(
            "A memory:// store is inside the running bridge. Restart it, or set read_only under [tools.NAME]."
        )
    scope = replace(scope_of(config, agent, reporter), groups=frozenset(groups) or None)
    async with (
        _store(config, reporter, is_needed=bool(accept)) as store,
        open_bridge(config, store=store) as bridge,
    ):
        with reporter.working("Connecting to the servers"):
            await bridge.ready()
        _tell_of_missing_servers(bridge, reporter)
        if accept:
            names = ", ".join(await bridge.gate.accept_labels(accept))
            reporter.note(f"Accepted as read-only: {names}." if names else "No relabelled tool matches.")
        if semantic:
            # A model that cannot be loaded is reported as a warning.
            configure_logging(bridge.gate.scrub, level=config.log_level or "warning")
            with reporter.working("Loading the search model"):
                await bridge.load_search_model()
        whole = await bridge.gate.whole(scope)
        return CatalogSnapshot(
            await bridge.gate.catalog(scope),
            whole,
            await bridge.gate.explain(scope),
            await bridge.shapes.latest(whole.tools.values()),
            await bridge.gate.warnings(),
        )


def _tell_of_missing_servers(bridge: Bridge, reporter: Reporter) -> None:
    statuses, note = bridge.gate.server_status(), reporter.note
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
        raise BridgeError("No server could be reached.")


@asynccontextmanager
async def _store(config: Config, reporter: Reporter, *, is_needed: bool) -> AsyncIterator[EncryptedStore]:
    """A config's tools can be listed before its bridge has ever run, or while its store is down."""
    async with AsyncExitStack() as stack:
        try:
            store = await stack.enter_async_context(open_store_or_empty(config))
        except StoreError as error:
            if is_needed:
                raise
            reporter.note(f"Learned result shapes and earlier labels are left out. {error}")
            store = await stack.enter_async_context(empty_store())
        yield store


def scope_of(config: Config, agent: str | None, reporter: Reporter) -> Scope:
    """The scope that `--agent` names. A config with one agent needs no flag."""
    names = ", ".join(config.agents)
    if agent is not None and agent not in config.agents:
        known = f"The config has: {names}." if names else "The config has none."
        raise UsageError(f"--agent: there is no agent {agent!r}. {known}")
    if agent is None and len(config.agents) == 1:
        return Scope(next(iter(config.agents)))
    if agent is None and config.agents:
        reporter.note(
            f"Only the rules for all agents apply here. For one agent's view, pass --agent ({names})."
        )
    return Scope(agent)
