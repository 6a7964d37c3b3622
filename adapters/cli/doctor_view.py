"""How `doctor` shows its findings."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import click
from rich.text import Text

from .terminal import console, count, plain, table

if TYPE_CHECKING:
    from ...doctor.checks import Check
    from ...doctor.live import LiveReport

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def show_checks(checks: list[Check]) -> None:
    listing = table("Status", "Check", "Finding")
    for check in checks:
        finding = Text(plain(check.detail, "\n"))
        if check.fix:
            finding.append(f"\nFix: {plain(check.fix)}", "cyan")
        listing.add_row(Text(check.status, _COLOURS[check.status]), plain(check.name), finding)
    statuses = [check.status for check in checks]
    out = console()
    out.print(listing)
    out.print(
        f"\n{count(statuses.count('problem'), 'problem')}, {count(statuses.count('warning'), 'warning')}."
    )


def show_live(report: LiveReport) -> None:
    """As Markdown, which is what a bug report takes."""
    click.echo(
        f"\nptc-bridge {report.version} against {report.upstream}, with {plain(report.model)}. "
        f"The tokens cost about ${report.dollars:.3f}. An answer in bold is not the assumed one.\n"
    )
    width = max(len(finding.question) for finding in report.findings)
    click.echo(f"| {'Question':{width}} | {'Answer':11} | Assumed | Evidence |")
    click.echo(f"|{'-' * (width + 2)}|{'-' * 13}|---------|----------|")
    for each in report.findings:
        answer = each.answer if re.fullmatch("[a-z0-9 ]+", each.answer) else _code(each.answer)
        answer = f"**{answer}**" if each.differs else answer
        evidence = _code(each.evidence) if each.evidence else ""
        click.echo(f"| {each.question:{width}} | {answer:11} | {each.assumed or '':7} | {evidence} |")


def _code(text: str) -> str:
    """The API's words stay text in a table's cell."""
    return "`" + plain(" ".join(text.split())).replace("`", "'").replace("|", "\\|") + "`"
