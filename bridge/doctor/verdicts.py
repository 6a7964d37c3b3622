"""Runs `doctor --live` against either provider, and sums up the answers as one check."""

from collections.abc import Callable

from ..config import Config
from ..errors import BridgeError
from . import live
from . import openai as live_openai
from .assumptions import ESSENTIAL
from .checks import Check
from .live import LiveReport


async def ask_api(
    config: Config,
    model: str | None,
    budget: float,
    progress: Callable[[int, int], None],
    *,
    slow: bool,
    openai: bool,
) -> tuple[LiveReport | None, Check]:
    """`progress` is told how many questions are done, and how many there are."""
    try:
        if openai:
            key, model = live_openai.live_key(config), model or "gpt-5.4-mini"
            report = await live_openai.check_live(config, key, model, budget=budget, progress=progress)
            return report, _openai_verdict(report)
        key, model = live.live_key(config), model or "claude-haiku-5-5"
        report = await live.check_live(config, key, model, budget=budget, slow=slow, progress=progress)
        return report, _container_verdict(config, report)
    except BridgeError as error:
        upstream = "upstream.openai_url" if openai else "--upstream"
        return None, Check("api", "problem", str(error), f"Check the key, {upstream} and --model.")


def _openai_verdict(report: LiveReport) -> Check:
    answers = {finding.name: finding.answer for finding in report.findings}
    formats = {"chat_round": "Chat Completions", "responses_round": "Responses"}
    if working := [name for question, name in formats.items() if answers[question] == "yes"]:
        return Check("api", "ok", f"hidden rounds work with {report.model} on {' and '.join(working)}")
    return Check(
        "api", "warning", "no hidden round was seen to work", "Run this again, or with another --model."
    )


def _container_verdict(config: Config, report: LiveReport) -> Check:
    essential = [finding for finding in report.findings if finding.name in ESSENTIAL]
    if failed := next((finding for finding in essential if finding.differs), None):
        detail = f"the container engine cannot work here, as this is not so: {failed.question}"
        fix = "Use --engine local, or auto, which changes to it by itself."
        return Check("api", "problem" if config.engine == "container" else "warning", detail, fix)
    if unclear := next((finding for finding in essential if finding.answer == "unclear"), None):
        detail = f"it is unclear whether the container engine works: {unclear.evidence}"
        return Check("api", "warning", detail, "Run this again, or with another --model.")
    return Check("api", "ok", f"the container engine works with {report.model}")
