// The list of turns, with its search, and one turn on its own.

const OUTCOMES = {
  "": "Any outcome",
  problem: "Any problem",
  call_failed: "A call failed",
  script_failed: "A script failed",
  error: "Error",
  cancelled: "Cancelled",
  ok: "No problem",
  untouched: "Passed untouched",
};
const TURNS_PER_PAGE = 25;

function turnRow(turn) {
  const who = (kind) =>
    turn[kind] ? h("a.plain", { href: address("turns", { [kind]: turn[kind] }) }, turn[kind]) : "–";
  return h(
    "tr",
    h("td.tight.when", h("a", { href: `#turns/${turn.id}`, "data-key": turn.id }, moment(turn.started))),
    h("td.tight.id", h("code.muted", { title: turn.id }, `…${turn.id.slice(-8)}`)),
    h("td.who.agent", who("agent")),
    h("td.who.user", who("user")),
    h("td.called", turn.engine === "none" ? h("span.muted", "untouched") : h("code", turn.tools.join(", "))),
    h(
      "td.number.wide",
      turn.failed_calls > 0 && h("span.bad", `${number(turn.failed_calls)} failed of `),
      number(turn.calls),
    ),
    h("td.number.wide", number(turn.input_tokens)),
    h("td.number.wide", duration(turn.seconds)),
    h("td.outcome", badge(turn.outcome)),
  );
}

function turns(id, settings, status) {
  if (id) return oneTurn(id);
  // Where each earlier page ended.
  let cursors = settings.get("pages")?.split(",") ?? [];
  let [searches, isLoaded] = [0, false];
  const restart = () => turnTo([]);
  const oninput = whenTyped(restart);
  const field = (name, type, label, placeholder) =>
    h("input", {
      type,
      "aria-label": label,
      placeholder,
      value: settings.get(name),
      oninput,
    });
  const agents = [...new Set([...status.agents, settings.get("agent")])].filter(Boolean);
  const filters = {
    q: field("q", "search", "Search turns", "Search by id, user, tool or model"),
    user: field("user", "search", "User", "Exact user"),
    agent: choice("Agent", withAny("All agents", agents), restart, settings.get("agent")),
    outcome: choice("Outcome", Object.entries(OUTCOMES), restart, settings.get("outcome")),
    since: field("since", "datetime-local", "From"),
    until: field("until", "datetime-local", "Until"),
  };
  filters.agent.hidden = !agents.length;
  const isFiltered = () => Object.values(filters).some((control) => control.value);
  const heads = [
    ["Started"],
    ["Id"],
    ["Agent"],
    ["User"],
    ["Tools"],
    ["Calls", "number.wide"],
    ["Input tokens", "number.wide"],
    ["Time", "number.wide"],
    ["Outcome"],
  ];
  const list = region(".turns", ({ found, next, partial, page, filtered }) => [
    found.length > 0 && table(heads, found.map(turnRow)),
    !(found.length || partial) &&
      empty(filtered ? "No turn matches" : "No turns yet", "A turn shows up when it ends."),
    pager(
      page > 1 && (() => turnTo(cursors.slice(0, -1))),
      next && !partial && (() => turnTo([...cursors, next])),
      partial
        ? `Searching, now at ${moment(parseInt(next.slice(0, 13), 16) / 1e6)}…`
        : (page > 1 || next) && `Page ${page}`,
    ),
  ]);

  function turnTo(ends) {
    cursors = ends;
    remember("turns", { ...valuesOf(filters), pages: cursors.join() });
    return search();
  }

  async function search() {
    const mine = ++searches;
    const query = new URLSearchParams(valuesOf(filters));
    // The last minute counts whole.
    for (const [name, extra] of [
      ["since", 0],
      ["until", 60],
    ])
      if (query.get(name)) query.set(name, Math.max(new Date(query.get(name)) / 1000 + extra, 0));
    let [found, answer] = [[], { next: cursors.at(-1) ?? "" }];
    do {
      query.set("before", answer.next);
      query.set("limit", TURNS_PER_PAGE - found.length);
      answer = await api(`ui/turns?${query}`);
      if (mine !== searches || !list.isConnected) return;
      found = [...found, ...answer.turns];
      answer.partial &&= found.length < TURNS_PER_PAGE;
      list.show({
        found,
        next: answer.next,
        partial: answer.partial,
        page: cursors.length + 1,
        filtered: isFiltered(),
      });
    } while (answer.partial);
    isLoaded = true;
  }

  const labelled = (text, control) => h("label", h("span.muted", text), control);
  const { since, until, ...others } = filters;
  const form = h(
    "form.controls.filters",
    { onsubmit: (event) => search(event.preventDefault()) },
    Object.values(others),
    labelled("From", since),
    labelled("Until", until),
    h("button", "Search"),
  );
  return {
    content: card("Turns", h("span.muted", "Newest first"), form, list),
    // A search may read the whole store, so it is not repeated unasked.
    refresh: () => (!isLoaded || !isFiltered()) && search(),
  };
}

function oneTurn(id) {
  const body = h("div");
  const back = h("a", { href: navLink("turns").hash }, "All turns");
  return {
    content: card(["Turn ", h("code.muted", id)], back, body),
    async refresh() {
      if (!body.hasChildNodes()) fill(body, timeline(await api(`ui/turns/${encodeURIComponent(id)}`)));
    },
  };
}
