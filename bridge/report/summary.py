"""What was billed, beside what the classic way would have cost."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Literal

import msgspec

from ..config.models import Price
from .baseline import UserRequest, compare
from .prices import MONEY_DIGITS, Cost, Rates, billed_model, rates_for
from .turn_log import UNTOUCHED, Pass, TurnLog

NO_AGENT, NO_USER, NO_SERVER, NOT_BRIDGED = "(no agent)", "(no user)", "(no calls)", "(untouched)"
_STEP_SECONDS = {"hour": 3600, "day": 86_400}
_MAX_HOURS = 48


class Totals(msgspec.Struct, kw_only=True):
    turns: int = 0
    # Of the turns, those that were only passed on, and those whose classic way would not have fitted the
    # context window. For both, `classic` holds what was billed.
    untouched_turns: int = 0
    overflowing_turns: int = 0
    # Calls to tools. The bridge's own searches are not among them.
    calls: int = 0
    # An estimate of the results that the model did not have to read.
    kept_out_tokens: int = 0
    # The API's own counts, and an estimate.
    billed: Cost = msgspec.field(default_factory=Cost)
    classic: Cost = msgspec.field(default_factory=Cost)


class Period(Totals, kw_only=True):
    # Unix time. Days are those of UTC.
    start: int


class Summary(Totals, kw_only=True):
    billed_input_tokens: int = 0
    # Negative for a loss.
    saved_input_tokens: int = 0
    saved_dollars: float | None = None
    # Their tokens are in every total, and their dollars in none.
    unpriced_models: list[str] = []
    # A turn goes to the model that it asked for, and each pass's cost to the model that made it.
    by_model: dict[str, Totals] = {}
    by_agent: dict[str, Totals] = {}
    by_user: dict[str, Totals] = {}
    # A turn and its cost go to the server that it called most.
    by_server: dict[str, Totals] = {}
    step: Literal["hour", "day"] = "hour"
    # Oldest first, and only those with a turn.
    by_time: list[Period] = []


def summarise(turns: Iterable[TurnLog], prices: Mapping[str, Price]) -> Summary:
    """`prices` are the user's own, which come before the list."""
    requests, summary = list(compare(turns)), Summary()
    if requests and requests[-1].turns[0].started - requests[0].turns[0].started > _MAX_HOURS * 3600:
        summary.step = "day"
    rates = cache(partial(rates_for, prices=prices))
    for request in requests:
        _add(summary, request, rates)
    summary.unpriced_models = sorted(
        model for model, row in summary.by_model.items() if row.billed.passes and row.billed.dollars is None
    )
    summary.billed_input_tokens = summary.billed.input_tokens
    summary.saved_input_tokens = summary.classic.input_tokens - summary.billed.input_tokens
    if summary.billed.dollars is not None and summary.classic.dollars is not None:
        summary.saved_dollars = summary.classic.dollars - summary.billed.dollars
    return summary


def _add(summary: Summary, request: UserRequest, rates: Callable[[str], Rates | None]) -> None:
    first, step = request.turns[0], _STEP_SECONDS[summary.step]
    start = int(first.started // step * step)
    if not summary.by_time or summary.by_time[-1].start != start:
        summary.by_time.append(Period(start=start))
    calls, kept_out = _by_server(request)
    for server in calls:
        row = _row(summary.by_server, server)
        row.calls += calls[server]
        row.kept_out_tokens += kept_out[server]
    is_untouched = first.engine == UNTOUCHED
    busiest = max(calls, key=calls.__getitem__, default=NOT_BRIDGED if is_untouched else NO_SERVER)
    asked_model, main_server = (
        _row(summary.by_model, first.model or first.engine),
        _row(summary.by_server, busiest),
    )
    rows = [
        summary,
        summary.by_time[-1],
        _row(summary.by_agent, first.agent or NO_AGENT),
        _row(summary.by_user, first.user or NO_USER),
    ]
    for row in (*rows, asked_model):
        row.calls += calls.total()
        row.kept_out_tokens += kept_out.total()
    for row in (*rows, asked_model, main_server):
        row.turns += len(request.turns)
        row.untouched_turns += is_untouched
        row.overflowing_turns += len(request.turns) * request.overflows

    billed, classic = _by_model(request.passes, first.model), _by_model(request.classic or (), first.model)
    containers = sum(turn.new_containers for turn in request.turns)
    for model, passes in billed.items():
        ours = Cost.of(passes, rates(model), containers)
        theirs = ours if request.classic is None else Cost.of(classic.get(model, ()), rates(model))
        containers = 0
        for row in (*rows, _row(summary.by_model, model), main_server):
            row.billed += ours
            row.classic += theirs


def _row(rows: dict[str, Totals], name: str) -> Totals:
    return rows.get(name) or rows.setdefault(name, Totals())


def _by_model(passes: Iterable[Pass], asked: str) -> dict[str, list[Pass]]:
    groups: dict[str, list[Pass]] = {}
    for one in passes:
        groups.setdefault(billed_model(one, asked), []).append(one)
    return groups


def one_line(turns: Iterable[TurnLog], prices: Mapping[str, Price]) -> str:
    return sentence(summarise(turns, prices))


def sentence(summary: Summary) -> str:
    if not summary.turns:
        return "No turn used the bridge's tools, so nothing was saved or lost."
    scope = " on the models with a price" if summary.unpriced_models else ""
    cost = "" if summary.billed.dollars is None else f", and cost {money(summary.billed.dollars)}{scope}"
    took = f"took {summary.billed.input_tokens:,} input tokens"
    if summary.untouched_turns == summary.turns:
        return f"{_turns(summary.turns)} passed untouched, {took}{cost}. Nothing was saved or lost."
    if not summary.billed.passes:
        return (
            f"{_turns(summary.turns)} billed nothing through the bridge, and kept about "
            f"{summary.kept_out_tokens:,} tokens of results out of the context."
        )
    tokens = difference(summary.billed.input_tokens, summary.classic.input_tokens, "fewer")
    text = f"{_turns(summary.turns)} {took}, {tokens} the classic way's estimate{cost}"
    if saved := round(summary.saved_dollars or 0, MONEY_DIGITS):
        text += f": {'a saving' if saved > 0 else 'a loss'} of about {money(abs(saved))}"
    if summary.untouched_turns:
        text += f". {_turns(summary.untouched_turns)} passed untouched"
    if summary.overflowing_turns:
        text += (
            f". No saving is counted for {_turns(summary.overflowing_turns)} that the classic way could "
            "not have fitted in the context window"
        )
    return f"{text}."


def _turns(count: int) -> str:
    return f"{count:,} turn{'s' * (count != 1)}"


def difference(ours: float, theirs: float, less: str = "less") -> str:
    """Such as "40% less than". The operator's page rounds in the same way."""
    percent = int(100 * abs(ours - theirs) / theirs + 0.5) if theirs else 0
    if not percent:
        return "about the same as"
    return f"{percent}% more than" if ours > theirs else f"{min(percent, 99)}% {less} than"


def money(dollars: float | None) -> str:
    if dollars is None:
        return "-"
    if dollars and not round(dollars, MONEY_DIGITS):
        return f"<{money(10**-MONEY_DIGITS)}"
    return f"${dollars:,.2f}" if dollars >= 1 else f"${dollars:.{MONEY_DIGITS}f}"


def _by_server(request: UserRequest) -> tuple[Counter[str], Counter[str]]:
    """The number of calls, and the tokens of their results less what the scripts printed of them."""
    calls: Counter[str] = Counter()
    kept_out: Counter[str] = Counter()
    for call in request.calls:
        if call.server != "bridge":
            calls[call.server] += 1
            kept_out[call.server] += max(call.result_tokens - call.context_tokens, 0)
    printed = sum(script.context_tokens for turn in request.turns for script in turn.scripts)
    share = max(1 - printed / max(kept_out.total(), 1), 0)
    return calls, Counter({server: round(tokens * share) for server, tokens in kept_out.items()})
