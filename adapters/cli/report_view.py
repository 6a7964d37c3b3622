"""A summary of turns, for people."""

from collections.abc import Mapping

from rich.table import Table
from rich.text import Text

from ...report.prices import MONEY_DIGITS, Cost
from ...report.summary import NO_AGENT, Summary, Totals, money, sentence
from .terminal import console, plain, table

_PROSE_WIDTH = 100
_ASSUMED = (
    "Billed counts are the API's own. The classic way is an estimate: the same calls with every result in "
    "the context, and every definition that the client would not defer, at four bytes to a token. It has "
    "prompt caching, unless the client runs every tool itself and asks for none. Dollars are each pass's "
    "list prices, with five minutes for each container even where your free hours cover it."
)


def prose(text: str, style: str = "") -> None:
    out = console()
    out.print(Text(text, style), width=min(out.width, _PROSE_WIDTH))


def balance(ours: Cost, classic: Cost) -> Text:
    """In dollars, or in input tokens for a model without a price. It needs no colour to be read."""
    if not classic.input_tokens:
        return Text("-")
    if ours.dollars is None or classic.dollars is None:
        saved: float = classic.input_tokens - ours.input_tokens
        amount = f"{abs(saved):,} tokens"
    else:
        saved = round(classic.dollars - ours.dollars, MONEY_DIGITS)
        amount = money(abs(saved))
    if not saved:
        return Text("even")
    return Text(f"saves {amount}", "green") if saved > 0 else Text(f"LOSES {amount}", "red")


def show(summary: Summary) -> None:
    if not summary.turns:
        prose("There are no turns to report. Pass the --config or --store that `serve` has.")
        return
    gain = summary.saved_input_tokens if summary.saved_dollars is None else summary.saved_dollars
    prose(sentence(summary), "bold red" if gain < 0 else "bold green")
    tables = [
        side_by_side({"Billed": summary.billed, "Classic way": summary.classic}),
        _breakdown("Model", summary.by_model),
    ]
    if summary.by_agent.keys() != {NO_AGENT}:
        tables.append(_breakdown("Agent", summary.by_agent))
    tables.append(_breakdown("Server called most", summary.by_server))
    for each in tables:
        console().print(Text(), each)
    if summary.unpriced_models:
        names = plain(", ".join(summary.unpriced_models))
        prose(f"\nNo price is known for {names}, so dollars leave it out. Add one under [prices].", "yellow")
    prose(f"\n{_ASSUMED}", "dim")


def side_by_side(costs: Mapping[str, Cost]) -> Table:
    made, sides = table("", *costs, right=tuple(costs)), costs.values()
    for label, field in {
        "Input tokens": "input_tokens",
        "  read from the cache": "cache_read_tokens",
        "  written to the cache": "cache_write_tokens",
        "Output tokens": "output_tokens",
        "Passes": "passes",
        "Container minutes": "container_minutes",
    }.items():
        made.add_row(label, *(f"{getattr(cost, field):,}" for cost in sides))
    if all(cost.dollars is not None for cost in sides):
        made.add_row("Dollars", *(money(cost.dollars) for cost in sides), style="bold")
    return made


def _breakdown(title: str, rows: Mapping[str, Totals]) -> Table:
    figures = ("Turns", "Calls", "Input", "Classic", "Cost", "Balance")
    made = table(title, *figures, right=figures)
    for name, row in sorted(rows.items(), key=lambda item: -item[1].billed.input_tokens):
        counts = (row.turns, row.calls, row.billed.input_tokens, row.classic.input_tokens)
        cells = (f"{number:,}" for number in counts)
        made.add_row(plain(name), *cells, money(row.billed.dollars), balance(row.billed, row.classic))
    return made
