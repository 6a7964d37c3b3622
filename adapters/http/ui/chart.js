// What was billed beside the classic way's estimate: as totals, and over time.

const MEASURES = {
  input_tokens: { label: "Input tokens", format: compact },
  dollars: { label: "Cost", format: dollars },
};
const STEP_SECONDS = { hour: 3600, day: 86400 };
const MIN_COLUMNS = 12;

function tiles({ summary, period }) {
  const tile = (label, value, note, mark) =>
    h(
      ".card.tile",
      h("span", label),
      h(".figure", h("strong", value), mark),
      h("span.muted", note),
      h("span.muted.period", period),
    );
  const compared = (field, gain, loss) => {
    const [billed, classic, { format }] = [summary.billed[field], summary.classic[field], MEASURES[field]];
    if (!classic)
      return tile(gain, "–", summary.billed.passes ? "No price for these models" : "Nothing billed yet");
    // Rounded as `report` rounds it.
    const [lost, percent] = [billed > classic, Math.round((100 * Math.abs(classic - billed)) / classic)];
    const share = lost ? percent : Math.min(percent, 99);
    const mark = h(`span.badge.${lost ? "bad" : "good"}`, `${share}% ${lost ? "more" : "less"}`);
    const note = `${format(billed)} billed, about ${format(classic)} classic`;
    return tile(lost ? loss : gain, format(Math.abs(classic - billed)), note, mark);
  };
  return [
    compared("input_tokens", "Input tokens saved", "Input tokens lost"),
    compared("dollars", "Money saved", "Money lost"),
    tile(
      "Results kept out of context",
      compact(summary.kept_out_tokens),
      `tokens, from ${counted(summary.calls, "call")}`,
    ),
    tile("Turns", number(summary.turns), counted(summary.billed.passes, "model pass", "model passes")),
  ];
}

/** Every period up to the last one, with or without turns. */
function periods(summary) {
  const step = STEP_SECONDS[summary.step];
  const known = new Map(summary.by_time.map((period) => [period.start, period]));
  const last = summary.by_time.at(-1).start;
  const length = Math.max((last - summary.by_time[0].start) / step + 1, MIN_COLUMNS);
  const starts = Array.from({ length }, (_, index) => last - (length - 1 - index) * step);
  return starts.map((start) => known.get(start) ?? { start, turns: 0, billed: {}, classic: {} });
}

/** A round step, four of which reach the highest value. */
function gridStep(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / 4));
  return power * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((factor) => 4 * factor * power >= highest);
}

function chart({ summary, field }) {
  if (!summary.turns) {
    return empty(
      "No turns in this period",
      "Point an agent at the bridge: ",
      h("code", `ANTHROPIC_BASE_URL=${location.origin}`),
    );
  }
  const { format, label } = MEASURES[field];
  const columns = periods(summary);
  const value = (period, side) => period[side][field] ?? 0;
  const highest = Math.max(
    ...columns.flatMap((period) => [value(period, "billed"), value(period, "classic")]),
  );
  if (!highest)
    return empty("Nothing to compare", "These turns billed nothing through the bridge, or have no price.");
  const step = gridStep(highest);
  const isDaily = summary.step === "day";
  const tick = (period) => dated(period.start, isDaily ? { ...DAY, timeZone: "UTC" } : CLOCK);
  const every = Math.ceil(columns.length / 5);

  const readout = h("span.readout", { "aria-live": "polite" });
  let current = columns.length;
  const point = (index) => {
    const period = columns[(current = index)];
    bars.forEach((bar, place) => bar.classList.toggle("current", place === index));
    if (!period) return fill(readout);
    const when = isDaily ? tick(period) : dated(period.start, { ...DAY, ...CLOCK });
    const [billed, classic] = ["billed", "classic"].map((side) => format(value(period, side)));
    fill(readout, `${when}: ${billed} billed, ${classic} classic, ${counted(period.turns, "turn")}`);
  };
  const bars = columns.map((period, index) =>
    h(
      ".column",
      { onpointerenter: () => point(index) },
      ["classic", "billed"].map((side) =>
        h(`.${side}`, { style: { height: percent(value(period, side) / (4 * step)) } }),
      ),
      (columns.length - 1 - index) % every === 0 && h("span.tick", tick(period)),
    ),
  );
  const keys = {
    tabindex: 0,
    role: "group",
    "data-key": "chart",
    "aria-label": `${label} by ${summary.step}. The arrow keys read out each one.`,
    onpointerleave: () => point(columns.length),
    onkeydown: ({ key }) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (move) point(Math.min(Math.max(current + move, 0), columns.length - 1));
    },
  };
  return [
    h(
      ".legend",
      h("span", h("i.billed"), "Billed"),
      h("span", h("i.classic"), "Classic way, estimated"),
      readout,
    ),
    h(
      ".chart",
      h(
        ".axis",
        [4, 3, 2, 1, 0].map((line) => h("span", format(line * step))),
      ),
      h(".plot", keys, bars),
    ),
  ];
}
