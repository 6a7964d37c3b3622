// The catalog, with what policy says of each tool.

// A tool's definition or label can change with no sign in the status.
const TOOLS_STALE_MS = 20_000;

function toolRow(tool) {
  return h(
    "tr",
    h(
      "td.tool",
      h("code", tool.name),
      tool.full_name !== tool.name && h("span.muted.spelling", tool.full_name),
      tool.may_write && h("span.badge", "may write"),
      h("p.muted", { title: tool.description }, tool.description),
    ),
    h("td.policy", badge(tool.effect), h("p.muted", tool.reason)),
    h("td.number", number(tool.tokens)),
  );
}

function tools(_, settings, status) {
  let offset = Number(settings.get("offset")) || 0;
  let [listed, loaded] = [null, 0];
  const turnTo = (from) => {
    remember("tools", { ...valuesOf(filters), offset: (offset = from) });
    return load();
  };
  const restart = () => turnTo(0);
  const select = (name, label, options) => choice(label, options, restart, settings.get(name));
  const servers = status.servers.map(({ name }) => name);
  const filters = {
    q: h("input", {
      type: "search",
      placeholder: "Search names and descriptions",
      "aria-label": "Search tools",
      value: settings.get("q"),
      oninput: whenTyped(restart),
    }),
    server: select("server", "Server", withAny("All servers", servers)),
    effect: select(
      "effect",
      "Policy",
      withAny("Any policy", ["allow", "conditional", "ask", "deny", "excluded"]),
    ),
    order: select("order", "Order", Object.entries({ "": "By name", tokens: "Costliest first" })),
  };
  if (status.agents.length)
    filters.agent = select(
      "agent",
      "Agent",
      status.agents.map((name) => [name, `As ${name}`]),
    );
  if (status.groups.length)
    filters.group = select("group", "Group", [
      ["", "No signed user"],
      ...status.groups.map((name) => [name, `In ${name}`]),
    ]);
  const heads = [["Tool"], ["Policy"], ["Tokens", "number"]];
  const list = region(".catalog", (page) => {
    if (!page.total)
      return empty("No tools", "No server has listed any. Tools that a client sends are not shown here.");
    if (!page.found) return empty("No tool matches", "Try fewer words, or other filters.");
    const end = offset + page.tools.length;
    const caption = `${number(offset + 1)}–${number(end)} of ${counted(page.found, "tool")}, about ${number(page.tokens)} tokens if all were sent`;
    return [
      pager(
        offset > 0 && (() => turnTo(Math.max(offset - page.page_size, 0))),
        end < page.found && (() => turnTo(end)),
        caption,
      ),
      table(heads, page.tools.map(toolRow)),
    ];
  });
  const ask = newestOnly();

  async function load() {
    const page = await ask(`ui/tools?${new URLSearchParams({ ...valuesOf(filters), offset })}`);
    if (page) await (offset > 0 && offset >= page.found ? restart() : list.show(page));
  }

  return {
    content: card("Tools", h(".controls.grow", Object.values(filters)), list),
    async refresh({ servers, config_version }) {
      const state = JSON.stringify([servers, config_version]);
      if (state === listed && Date.now() - loaded < TOOLS_STALE_MS) return;
      await load();
      [listed, loaded] = [state, Date.now()];
    },
  };
}
