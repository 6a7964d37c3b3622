"""Checks of one installation. Each problem comes with its fix."""

import os
import secrets
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from ..catalog import Catalog
from ..config import Config
from ..config.isolation import kept_state
from ..engines.container import PAUSE_SECONDS
from ..errors import BridgeError
from ..gate import operator_token
from ..gate.oidc import fetch_keys
from ..gate.validation import schema_fault
from ..result import Result
from ..runtime import Bridge, open_bridge
from ..sandbox import Finished, Job
from ..scope import Scope
from ..store import SHARED, open_configured_store
from ..turn.plan import Situation, cheapest_engine, choose_tools, required_engine
from .isolation import describe_sharing


@dataclass(frozen=True)
class Check:
    name: str
    # Only a problem keeps the bridge from doing what the config asks.
    status: Literal["ok", "warning", "problem"]
    detail: str
    fix: str | None = None


async def check_engine(config: Config) -> AsyncIterator[Check]:
    """Starts the servers, but calls none of their tools and sends nothing to the API."""
    yield (store_check := await _store(config))
    try:
        operator_token(config)
    except BridgeError as error:
        yield Check("token", "problem", str(error), "Set BRIDGE_OPERATOR_TOKEN to a long random text.")
    if config.oidc:
        yield await _issuer(config.oidc.issuer)
    required = required_engine(config)
    if (not required or required.engine == "container") and config.approvals.timeout > PAUSE_SECONDS:
        detail = (
            f"approvals.timeout is {config.approvals.timeout:g} s, "
            f"but a call from a script in the container is cancelled after {PAUSE_SECONDS:g} s"
        )
        fix = f"Set approvals.timeout below {PAUSE_SECONDS:g}, or use --engine local."
        yield Check("approvals", "warning", detail, fix)
    for name, reason in config.skipped_servers.items():
        yield Check(f"server {name}", "warning", f"left out: {reason}", "Mend that entry, or remove it.")
    try:
        # Open the store, or one in memory if that fails, so that the other checks still run.
        usable = Config(store="memory://") if store_check.status == "problem" else config
        async with (
            open_configured_store(usable, may_add_key=False) as store,
            open_bridge(config, store=store) as bridge,
        ):
            await bridge.ready()
            checks = [
                *_servers(bridge),
                *await _schemas(bridge),
                *await _isolation(bridge),
                *await _policy(bridge),
                await _sandbox(bridge),
            ]
            checks.append(await _search_model(bridge))
    except BridgeError as error:
        checks = [Check("policy", "problem", str(error), "Mend that setting in the config.")]
    for check in checks:
        yield check


async def _issuer(url: str) -> Check:
    try:
        _, keys = await fetch_keys(url)
        problem = "" if keys else "it publishes no key that signs with a public-key algorithm"
    except BridgeError as error:
        problem = str(error)
    if problem:
        return Check("issuer", "problem", problem, "Check oidc.issuer. For a private CA, set SSL_CERT_FILE.")
    return Check("issuer", "ok", f"{url} publishes its keys")


async def _store(config: Config) -> Check:
    try:
        async with open_configured_store(config, may_add_key=False) as store:
            await store.put(SHARED, {f"doctor:{secrets.token_hex(8)}": b"written"}, ttl=1)
    except BridgeError as error:
        fix = "Give --store a path that you can write, or the URL of a Redis that is running."
        return Check("store", "problem", str(error), fix)
    if config.store_is_in_memory:
        fix = "Leave out --store to use SQLite."
        return Check("store", "warning", "in memory, so hidden rounds are lost at a restart", fix)
    return Check("store", "ok", f"{config.store or 'SQLite in the state folder'} can be written")


def _servers(bridge: Bridge) -> Iterator[Check]:
    if not bridge.config.servers:
        detail = "none is configured, so the bridge can only adopt the tools that a client sends"
        yield Check("servers", "warning", detail, "Pass --config with an MCP client's JSON file.")
    for status in bridge.gate.server_status():
        name, server = f"server {status.name}", bridge.config.servers[status.name]
        if status.state == "per-user":
            yield Check(name, "ok", "not tried, as each request brings its user's credential")
        elif status.error and server.command:
            fix = f"Run `{server.command}` by hand with its args. If it is not found, give its full path."
            yield Check(name, "problem", status.error, fix)
        elif status.error:
            fix = f"Check its url and headers. If it wants a sign-in, run `ptc-bridge login {status.name}`."
            yield Check(name, "problem", status.error, fix)
        elif status.tools:
            yield Check(name, "ok", f"connected, tools: {status.tools:,}")
        else:
            fix = "Check its include_tools and exclude_tools, and its own settings."
            yield Check(name, "warning", "connected, but it lists no tools", fix)


async def _isolation(bridge: Bridge) -> list[Check]:
    tools = [(tool.server, tool.original_name) for tool in (await bridge.gate.whole(Scope())).tools.values()]
    tools += [(server, tool) for server, tool, _ in await bridge.gate.excluded()]
    checks = []
    for name, server in bridge.config.servers.items():
        if state := kept_state(tool for owner, tool in tools if owner == name):
            detail, fix = describe_sharing(server, state)
            checks.append(Check(f"server {name}", "warning" if fix else "ok", detail, fix))
    return checks


async def _schemas(bridge: Bridge) -> list[Check]:
    fix = "Its calls are still sent, but the model may miss what that part says. Tell the server's makers."
    return [
        Check("schema", "warning", f"{tool.name} has a faulty input schema: {fault}", fix)
        for tool in (await bridge.gate.whole(Scope())).tools.values()
        if (fault := schema_fault(tool.input_schema))
    ]


async def _policy(bridge: Bridge) -> list[Check]:
    agents: list[str | None] = [*bridge.config.agents] or [None]
    total = len((await bridge.gate.whole(Scope())).tools)
    catalogs = {agent: await bridge.gate.catalog(Scope(agent)) for agent in agents}
    reach = [
        f"{agent or 'a caller'} can use {len(catalog.tools):,}{_plan(bridge.config, catalog)}"
        for agent, catalog in catalogs.items()
    ]
    fix = "If that is not meant, change the rules. `ptc-bridge tools` shows the one behind each tool."
    warnings = [Check("policy", "warning", warning, fix) for warning in await bridge.gate.warnings()]
    return [Check("policy", "ok", f"of {total:,} tools, {', '.join(reach)}"), *warnings]


def _plan(config: Config, catalog: Catalog) -> str:
    """What a first request would get, if the upstream has a container."""
    if not catalog.tools:
        return ""
    engine = (required_engine(config) or cheapest_engine(catalog)).engine
    return f" ({engine} engine: {choose_tools(Situation(config, catalog), engine).reason})"


async def _sandbox(bridge: Bridge) -> Check:
    config = bridge.config
    try:
        script = await bridge.sandboxes.start("doctor", Job("print(6 * 7)", ()))
        finished = await script.run(_no_tool)
        if not isinstance(finished, Finished) or finished.output.strip() != "42":
            raise BridgeError(f"a test script gave {finished!r}")
    except BridgeError as error:
        required = required_engine(config)
        needed = required is None or required.engine == "local"
        fix = "Set BRIDGE_CACHE_DIR to a new folder of your own, or do without it by --engine direct."
        return Check("sandbox", "problem" if needed else "warning", str(error), fix)
    return Check("sandbox", "ok", "it ran a script")


async def _no_tool(name: str, arguments: object) -> Result:
    return Result.error(f"There is no tool named {name}.")


async def _search_model(bridge: Bridge) -> Check:
    if os.environ.get("BRIDGE_SEMANTIC_MODEL") == "off":
        return Check("search", "ok", "by keyword, as BRIDGE_SEMANTIC_MODEL is off")
    if not find_spec("onnxruntime"):
        return Check("search", "ok", "by keyword; the `semantic` extra adds search by meaning")
    await bridge.load_search_model()
    if bridge.gate.embedder:
        return Check("search", "ok", "by keyword and by meaning")
    fix = "Set BRIDGE_SEMANTIC_MODEL to a folder with model.onnx and tokenizer.json, or to off."
    return Check("search", "warning", "by keyword only, as the model could not be loaded", fix)
