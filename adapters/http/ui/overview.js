// The first section: savings, who spends, the servers, and the latest turn.

const PERIODS = { 1: "Last 24 hours", 7: "Last 7 days", 30: "Last 30 days" };
const STATE_ORDER = ["failed", "connecting"];
const SPENDERS_SHOWN = 8;

function serverList(servers) {
  if (!servers.length)
    return empty("No servers", "Start the bridge with ", h("code", "--config mcp.json"), " to add some.");
  const row = (server) =>
    h(
      "li",
      h("a", { href: address("tools", { server: server.name }), "data-key": server.name }, server.name),
      h(
        "span.muted",
        server.state !== "per-user" && counted(server.tools, "tool"),
        server.restarts > 0 && `, ${counted(server.restarts, "restart")}`,
      ),
      badge(server.state),
      server.error && h("p.bad", server.error),
    );
  const rank = ({ state }) => (STATE_ORDER.includes(state) ? STATE_ORDER.indexOf(state) : STATE_ORDER.length);
  return h("ul.servers", servers.toSorted((one, other) => rank(one) - rank(other)).map(row));
}

/** Spend and savings by agent or by user, the largest spend first. */
function spendCard(kind) {
  let rows = [];
  const draw = () => {
    const wanted = filter.value.trim().toLowerCase();
    const found = rows.filter(({ name }) => name.toLowerCase().includes(wanted));
    filter.hidden = rows.length <= SPENDERS_SHOWN && !wanted;
    list.show({ found: found.slice(0, most), hidden: found.length - most, any: rows.length > 0 });
  };
  let most = SPENDERS_SHOWN;
  const filter = h("input", {
    type: "search",
    placeholder: "Find",
    "aria-label": `Find ${kind}`,
    oninput: draw,
  });
  const money = (value) => (value == null ? "–" : dollars(Math.abs(value)));
  const row = ({ name, is_named, turns, input_tokens, billed, saved }) =>
    h(
      "tr",
      h(
        "td.who",
        is_named ? h("a", { href: address("turns", { [kind]: name }), "data-key": name }, name) : name,
      ),
      h("td.number", number(turns)),
      h("td.number.wide", compact(input_tokens)),
      h("td.number", money(billed)),
      h(`td.number.${saved < 0 ? "bad" : ""}`, saved < 0 && "−", money(saved)),
    );
  const heads = [
    ["Name"],
    ["Turns", "number"],
    ["Input tokens", "number.wide"],
    ["Spent", "number"],
    ["Saved", "number"],
  ];
  const list = region(`.spend.by-${kind}`, ({ found, hidden, any }) => [
    found.length
      ? table(heads, found.map(row))
      : h("p.empty", any ? "No name matches." : "Nothing in this period."),
    hidden > 0 &&
      h(
        "button",
        { "data-key": "more", onclick: () => draw((most += 100)) },
        `Show more (${number(hidden)})`,
      ),
  ]);
  filter.hidden = true;
  const element = card(`By ${kind}`, filter, list);
  element.show = (all) => draw((rows = all));
  return element;
}

function budgetTable(budgets) {
  const row = ({ name, per, period, spent, dollars: limit }) =>
    h(
      "tr",
      h("td.who", h("span.muted", `${per} `), name),
      h(
        "td.wide",
        h("meter", { value: spent, max: limit, high: 0.8 * limit, optimum: 0, "aria-label": "Share used" }),
      ),
      h(
        "td.used",
        `${dollars(spent)} of ${dollars(limit)} a ${period} `,
        spent >= limit && h("span.badge.bad", "used up"),
      ),
    );
  return table([["For"], ["", "wide"], ["Spent", "number"]], budgets.map(row));
}

function overview(_, settings) {
  const [totals, plot, servers] = [region(".tiles", tiles), region("", chart), region("", serverList)];
  const [agents, users] = [spendCard("agent"), spendCard("user")];
  const latest = region("", (turn) => (turn ? timeline(turn) : empty("No turns yet")));
  const labels = Object.entries(MEASURES).map(([field, { label }]) => [field, label]);
  const controls = {
    measure: choice("Measure", labels, changed, settings.get("measure")),
    days: choice("Period", Object.entries(PERIODS), changed, settings.get("days") ?? "30"),
  };
  const caveats = region("p.muted.caveats", caveatsOf);
  const budgets = region(".budgets", budgetTable);
  const budgetCard = card("Budgets", h("span.muted", "Nearest their end first"), budgets);
  budgetCard.hidden = true;
  const ask = newestOnly();
  let shownId;

  function changed() {
    remember("overview", valuesOf(controls));
    return savings();
  }

  async function savings() {
    const days = controls.days.value;
    const answer = await ask(`ui/savings?days=${days}`);
    if (!answer) return;
    const { summary, partial } = answer;
    totals.show({ summary, period: partial ? `Latest ${counted(summary.turns, "turn")}` : PERIODS[days] });
    caveats.show({ summary, partial });
    plot.show({ summary, field: controls.measure.value });
    agents.show(answer.agents);
    users.show(answer.users);
    budgets.show(answer.budgets);
    budgetCard.hidden = !answer.budgets.length;
  }

  async function latestTurn() {
    const id = (await api("ui/turns?limit=1")).turns[0]?.id ?? null;
    const isBeingRead = latest.matches(":focus-within") || latest.querySelector("[open]");
    if (id === shownId || isBeingRead) return;
    latest.show(id && (await api(`ui/turns/${id}`)));
    shownId = id;
  }

  fill(caveats);
  return {
    content: [
      totals,
      caveats,
      h(
        ".split",
        card("Savings over time", h(".controls", Object.values(controls)), plot),
        card("Servers", null, servers),
      ),
      h(".halves", agents, users),
      budgetCard,
      card("Latest turn", h("a", { href: "#turns" }, "All turns"), latest),
    ],
    onStatus: (status) => servers.show(status.servers),
    refresh: () => Promise.all([savings(), latestTurn()]),
  };
}

/** What the totals leave out. */
function caveatsOf({ summary, partial }) {
  return [
    partial && [
      "The period holds more turns than these. ",
      h("code", "ptc-bridge report"),
      " reads them all. ",
    ],
    summary.unpriced_models.length > 0 &&
      `Cost leaves out ${summary.unpriced_models.join(", ")}: no price is set. `,
    summary.untouched_turns > 0 &&
      `${counted(summary.untouched_turns, "turn")} passed untouched, with spend but no saving. `,
    summary.overflowing_turns > 0 &&
      `No saving is counted for ${counted(summary.overflowing_turns, "turn")} that the classic way could not have fitted in the context window.`,
  ];
}
