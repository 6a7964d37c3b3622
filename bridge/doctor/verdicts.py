"""Sums up a live report as one check."""

from ..config import Config
from .assumptions import ESSENTIAL
from .checks import Check
from .live import LiveReport


def openai_verdict(report: LiveReport) -> Check:
    answers = {finding.name: finding.answer for finding in report.findings}
    formats = {"chat_round": "Chat Completions", "responses_round": "Responses"}
    if working := [name for question, name in formats.items() if answers[question] == "yes"]:
        return Check("api", "ok", f"hidden rounds work with {report.model} on {' and '.join(working)}")
    return Check(
        "api", "warning", "no hidden round was seen to work", "Run this again, or with another --model."
    )


def container_verdict(config: Config, report: LiveReport) -> Check:
    essential = [finding for finding in report.findings if finding.name in ESSENTIAL]
    if failed := next((finding for finding in essential if finding.differs), None):
        detail = f"the container engine cannot work here, as this is not so: {failed.question}"
        fix = "Use --engine local, or auto, which changes to it by itself."
        return Check("api", "problem" if config.engine == "container" else "warning", detail, fix)
    if unclear := next((finding for finding in essential if finding.answer == "unclear"), None):
        detail = f"it is unclear whether the container engine works: {unclear.evidence}"
        return Check("api", "warning", detail, "Run this again, or with another --model.")
    return Check("api", "ok", f"the container engine works with {report.model}")
