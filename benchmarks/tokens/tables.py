"""The results as Markdown. `results` maps a side to its measures by run and conversation."""

from benchmarks.tokens.sides import BRIDGED, CLASSIC, COLD, DOCUMENTED, FIRST, HAND_WIRED, WARM
from benchmarks.tokens.workload import CONVERSATIONS
from bridge.report.prices import Cost
from bridge.report.summary import summarise

# What is compared: its title, the run that it is read from, its field and its format.
MEASURES = [
    ("Input tokens", COLD, "input_tokens", "{:,}"),
    ("Dollars, cold cache", COLD, "dollars", "${:.4f}"),
    ("Dollars, warm cache", WARM, "dollars", "${:.4f}"),
]
RIVALS = (CLASSIC, HAND_WIRED, DOCUMENTED)


def total(measures, run):
    return sum((measures[run, name].cost for name in CONVERSATIONS), Cost())


def estimate(measures, run, field):
    """What `report` says of the classic way. Each conversation stands alone, as the cache saw it."""

    def classic(turns):
        return getattr(summarise(turns, {}).classic, field) or 0

    chosen = (measures[run, name] for name in CONVERSATIONS)
    return sum(classic(each.warming + each.turns) - classic(each.warming) for each in chosen)


def markdown(results):
    parts = [_comparison(results, *measure) for measure in MEASURES]
    return "\n\n".join([*parts, _losses(results), _estimates(results)])


def _table(header, rows):
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _comparison(results, title, run, field, form):
    def row(label, costs, field=field, form=form):
        return [label, *(form.format(getattr(cost, field)) for cost in costs)]

    totals = {side: total(measures, run) for side, measures in results.items()}
    rows = [row(name, (each[run, name].cost for each in results.values())) for name in CONVERSATIONS]
    rows.append(row("**Total**", totals.values()))
    for rival in (CLASSIC, HAND_WIRED):
        ratios = (getattr(totals[rival], field) / getattr(cost, field) for cost in totals.values())
        rows.append([f"{rival} ÷ this", *(f"{ratio:.2f}" for ratio in ratios)])
    if field == "input_tokens":
        rows.append(row("Total on a first run", (total(each, FIRST) for each in results.values())))
        firsts = {side: total(each, FIRST).input_tokens for side, each in results.items()}
        for rival in (CLASSIC, HAND_WIRED):
            rows.append([f"{rival} ÷ that", *(f"{firsts[rival] / first:.2f}" for first in firsts.values())])
        rows.append(row("Model passes", totals.values(), "passes"))
        breaks = (sum(len(measure.cache_breaks) for measure in each.values()) for each in results.values())
        rows.append(["Broken cache prefixes", *map(str, breaks)])
    return _table([f"{title} (stand-in)", *results], rows)


def _losses(results):
    rows = []
    for side in BRIDGED:
        for name in CONVERSATIONS:
            cells = [_loss(results, side, run, name, field) for _, run, field, _ in MEASURES]
            if any(cells):
                rows.append([f"{side}: {name}", *cells])
    header = ["Where the bridge loses (stand-in)", *(title for title, *_ in MEASURES)]
    return _table(header, rows) if rows else "The bridge loses on no task."


def _loss(results, side, run, name, field):
    ours = getattr(results[side][run, name].cost, field)
    excess = {rival: ours / getattr(results[rival][run, name].cost, field) - 1 for rival in RIVALS}
    # Where writing shapes by hand changes nothing, the two hand-wired sides are one.
    if abs(excess[DOCUMENTED] - excess[HAND_WIRED]) < 0.01:
        del excess[DOCUMENTED]
    return "; ".join(f"+{share:.0%} on {rival.lower()}" for rival, share in excess.items() if share >= 0.005)


def _estimates(results):
    rows = []
    for title, run, field, _ in MEASURES:
        measured = getattr(total(results[CLASSIC], run), field)
        errors = (estimate(results[side], run, field) / measured - 1 for side in BRIDGED)
        rows.append([title, *(f"{error:+.1%}" for error in errors)])
    return _table(["Error of `report`'s classic estimate (stand-in)", *BRIDGED], rows)
