"""What `doctor` does, in order."""

from __future__ import annotations

import errno
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import anyio
import click

from ...config import Config, config_path
from ...doctor.checks import Check, check_engine
from ...errors import BridgeError, ConfigError
from ...gate import Scrubber
from ...upstream.api import Request
from ...upstream.http import HttpUpstream
from ..http.server import listen
from .common import load
from .terminal import console

if TYPE_CHECKING:
    from ...doctor.live import LiveReport

_HEALTH_SECONDS = 2


async def examine(flags: dict[str, Any]) -> tuple[Config | None, list[Check]]:
    try:
        config = load(flags, log_level="error")
    except click.ClickException as error:
        return None, [
            Check("config", "problem", error.message, "Mend it at that place. The other checks need it.")
        ]
    path = config_path(flags["path"])
    checks = [Check("config", "ok", str(path) if path else "no file, so flags, variables and defaults")]
    checks += [check async for check in check_engine(config)]
    checks.append(await _port(config))
    scrub = Scrubber(config)
    return config, [replace(check, detail=scrub(check.detail), fix=scrub.json(check.fix)) for check in checks]


async def _port(config: Config) -> Check:
    place = f"{config.host}:{config.port}"
    try:
        listen(config).close()
    except ConfigError as error:
        if not isinstance(error.__cause__, OSError):
            return Check("port", "problem", str(error), "Set BRIDGE_TOKEN to a long random text.")
        if error.__cause__.errno == errno.EADDRINUSE and await _is_bridge(config):
            return Check("port", "ok", f"{place} is taken by what answers as a running bridge")
        return Check("port", "problem", str(error), "Stop what uses it, or choose another --host or --port.")
    return Check("port", "ok", f"{place} is free")


async def _is_bridge(config: Config) -> bool:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
    url = f"http://[{host}]:{config.port}" if ":" in host else f"http://{host}:{config.port}"
    with anyio.move_on_after(_HEALTH_SECONDS), suppress(BridgeError):
        async with HttpUpstream(url) as other, other.send(Request("GET", "/readyz", {})) as response:
            return await anext(response.chunks, b"") in (b'{"status":"ready"}', b'{"status":"starting"}')
    return False


async def ask_api(
    config: Config, model: str | None, budget: float, *, slow: bool, openai: bool
) -> tuple[LiveReport | None, Check]:
    from rich.progress import Progress

    from ...doctor import live, verdicts
    from ...doctor import openai as live_openai

    errors = console(stderr=True)
    try:
        with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
            task = bar.add_task("Asking the API")

            def progress(done: int, total: int) -> None:
                bar.update(task, completed=done, total=total)

            if openai:
                key, model = live_openai.live_key(config), model or "gpt-5.4-mini"
                report = await live_openai.check_live(config, key, model, budget=budget, progress=progress)
                return report, verdicts.openai_verdict(report)
            key, model = live.live_key(config), model or "claude-haiku-5-5"
            report = await live.check_live(config, key, model, budget=budget, slow=slow, progress=progress)
            return report, verdicts.container_verdict(config, report)
    except BridgeError as error:
        upstream = "upstream.openai_url" if openai else "--upstream"
        return None, Check("api", "problem", str(error), f"Check the key, {upstream} and --model.")
