"""`ptc-bridge report`."""

import re
import time
from datetime import datetime
from typing import Any

import click

from .common import config_options, json_option, load, run

_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _moment(_context: click.Context, _option: click.Parameter, text: str | None) -> float:
    if text is None:
        return 0
    if age := re.fullmatch(r"(\d{1,9})([mhdw])", text):
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is neither an age such as 90m, 12h, 7d or 2w, nor a date such as 2027-01-31."
        ) from None


@click.command()
@config_options
@click.option(
    "--since", metavar="WHEN", callback=_moment, help="An age (90m, 12h, 7d, 2w), or an ISO date or time."
)
@json_option
def report(since: float, as_json: bool, **flags: Any) -> None:
    """Show what turns were billed, and what they saved or lost.

    The billed counts are the API's own. Beside them is an estimate of the same calls made the
    classic way. Requests that passed untouched count the same on both sides.
    """
    config = load(flags, log_level="error")
    from ...commands.stored import turns_since
    from ...report.summary import summarise
    from .report_view import show
    from .terminal import print_json, working

    with working("Reading the turns"):
        summary = summarise(run(lambda: turns_since(config, since)), config.prices)
    if as_json:
        print_json(summary)
    else:
        show(summary)
