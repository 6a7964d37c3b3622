"""The bridge as a long-running process: start-up, reloading and stopping."""

import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Any

import anyio
import structlog

from ...config import Config, load_config
from ...errors import BridgeError
from ...gate import operator_token
from ...gate.operators import operator_token_file
from ...logs import configure_logging
from ...runtime import Bridge, open_bridge
from ...scope import Scope
from .. import gc_settings
from .server import listen, serving, url_of

log = structlog.get_logger()

# A reload applies at once. Its log line waits this long for new servers, to give their states.
_NEW_SERVER_SECONDS = 15


@asynccontextmanager
async def running_proxy(config: Config, *, serves: bool = False) -> AsyncIterator[tuple[Bridge, str]]:
    """The bridge, and the URL at which it serves."""
    with listen(config) as listener:
        # Create the operator's token before the gate, so that the gate redacts it like any other secret.
        operator_token(config)
        has_sdk = anyio.Event()
        async with (
            open_bridge(config, has_sdk, serves=serves, is_personal=not serves) as bridge,
            anyio.create_task_group() as tasks,
        ):
            async with serving(bridge, listener):
                tasks.start_soon(_warm_up, bridge, has_sdk)
                yield bridge, url_of(listener)
            tasks.cancel_scope.cancel()


async def serve_until_stopped(config: Config, flags: dict[str, Any]) -> None:
    hang_up = getattr(signal, "SIGHUP", signal.SIGTERM)
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, hang_up) as signals:
        async with anyio.create_task_group() as tasks:
            async with running_proxy(config, serves=True) as (bridge, url):
                _configure_logging(bridge)
                log.info("listening", url=url, engine=config.engine, servers=len(config.servers))
                source = "operator_token" if config.operator_token else str(operator_token_file())
                log.info("operator's page", page=f"{url}/ui", sign_in_with=source)
                while await anext(signals) not in (signal.SIGINT, signal.SIGTERM):
                    tasks.start_soon(_reload, bridge, flags)
                log.info("stopping", running_turns=bridge.open_turns)
                tasks.start_soon(_stop_at_once, signals, tasks.cancel_scope)
            tasks.cancel_scope.cancel()


async def _stop_at_once(signals: AsyncIterator[signal.Signals], scope: anyio.CancelScope) -> None:
    """A second Ctrl-C does not wait for running turns."""
    while await anext(signals) != signal.SIGINT:
        pass
    scope.cancel()


def _configure_logging(bridge: Bridge) -> None:
    configure_logging(bridge.gate.scrub, level=bridge.config.log_level or "info")


async def _reload(bridge: Bridge, flags: dict[str, Any]) -> None:
    try:
        await bridge.reload(load_config(**flags))
    except BridgeError as error:
        log.error("the old config stays in force", error=str(error))
        return
    _configure_logging(bridge)
    with anyio.move_on_after(_NEW_SERVER_SECONDS):
        await bridge.ready()
    states = {status.name: status.state for status in bridge.gate.server_status()}
    log.info("config reloaded", rules=len(bridge.config.rules), servers=states)
    await _warn_of_rules(bridge)
    await _build_index(bridge)


async def _warn_of_rules(bridge: Bridge) -> None:
    for warning in await bridge.gate.warnings():
        log.warning(warning)


async def _warm_up(bridge: Bridge, has_sdk: anyio.Event) -> None:
    """Do what the first request would otherwise wait for, and say what the operator should know."""
    gc_settings.starting()
    if bridge.config.servers:
        # On the event loop, an import of this size would hold up the first probes and requests.
        await anyio.to_thread.run_sync(import_module, "mcp")
    has_sdk.set()
    await bridge.ready()
    await _warn_of_rules(bridge)
    statuses = bridge.gate.server_status()
    log.info(
        "ready", tools=sum(status.tools for status in statuses), servers={s.name: s.state for s in statuses}
    )
    await _build_index(bridge)
    await bridge.load_search_model()
    if bridge.gate.embedder:
        await _build_index(bridge)
    if bridge.config.engine == "local" or bridge.config.zero_data_retention:
        try:
            await bridge.sandboxes.prepare()
        except BridgeError as error:
            log.error("scripts cannot run here", error=str(error))


async def _build_index(bridge: Bridge) -> None:
    """Build the search index in a thread. All agents share it, so any agent's catalog will do."""
    catalog = await bridge.gate.catalog(Scope(next(iter(bridge.config.agents), None)))
    await anyio.to_thread.run_sync(catalog.build_index, abandon_on_cancel=True)
    gc_settings.started()
