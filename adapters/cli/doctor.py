"""`ptc-bridge doctor`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from .common import config_options, json_option, load, proxy_options, run

if TYPE_CHECKING:
    from ...config import Config
    from ...doctor.checks import Check


@click.command()
@config_options
@click.option("--host", help="As for serve. [default: 127.0.0.1]")
@click.option("--port", type=int, help="As for serve. [default: 8642]")
@proxy_options
@click.option("--live", is_flag=True, help="Also ask the real API what its documentation leaves open.")
@click.option("--openai", is_flag=True, help="With --live, ask upstream.openai_url about OpenAI's formats.")
@click.option("--model", help="The model for --live. [default: claude-haiku-5-5, or gpt-5.4-mini]")
@click.option(
    "--budget",
    type=click.FloatRange(min=0, min_open=True),
    default=0.05,
    show_default=True,
    metavar="DOLLARS",
    help="--live begins no request after it has spent this much.",
)
@click.option("--slow", is_flag=True, help="With --live, also keep a script waiting for 95 seconds.")
@json_option
def doctor(
    live: bool, openai: bool, model: str | None, budget: float, slow: bool, as_json: bool, **flags: Any
) -> None:
    """Check the config, servers, policy, store, sandbox and port.

    Each problem comes with its fix, and makes the exit status 1.

    --live takes its key from BRIDGE_LIVE_API_KEY, upstream.api_key or ANTHROPIC_API_KEY, and prints a
    table to paste into a bug report. With --openai the key is upstream.openai_api_key or OPENAI_API_KEY.
    """
    if openai and not live:
        raise click.UsageError("--openai needs --live.")
    from .doctor_view import show_checks, show_live
    from .terminal import print_json, progress_bar, working

    with working("Checking. The sandbox's first build can take a minute"):
        config, checks = run(lambda: _examine(flags))
    report = None
    if live and config:
        from ...doctor.verdicts import ask_api

        with progress_bar("Asking the API") as progress:
            report, verdict = run(lambda: ask_api(config, model, budget, progress, slow=slow, openai=openai))
        checks.append(verdict)
    healthy = all(check.status != "problem" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": checks, "live": report})
    else:
        show_checks(checks)
        if report:
            show_live(report)
    if not healthy:
        raise click.exceptions.Exit(1)


async def _examine(flags: dict[str, Any]) -> tuple[Config | None, list[Check]]:
    from dataclasses import replace

    from ...config import config_path
    from ...doctor.checks import Check, check_engine
    from ...errors import BridgeError
    from ...gate import Scrubber
    from ..http.port_check import check_port

    try:
        config = load(flags, log_level="error")
    except BridgeError as error:
        fix = "Mend it at that place. The other checks need it."
        return None, [Check("config", "problem", str(error), fix)]
    path = config_path(flags["path"])
    checks = [Check("config", "ok", str(path) if path else "no file, so flags, variables and defaults")]
    checks += [check async for check in check_engine(config)]
    checks.append(await check_port(config))
    scrub = Scrubber(config)
    return config, [replace(check, detail=scrub(check.detail), fix=scrub.json(check.fix)) for check in checks]
