// The calls that wait for a person.

function endingOf({ status, by }) {
  const words = {
    expired: "Nobody answered in time, so it did not run.",
    cancelled: "Its turn ended first, so it did not run.",
  };
  return [badge(status), " ", words[status] ?? (by && `by ${by}`)];
}

/** A settled call keeps its place, so that no other slides under the pointer just before a click. */
function approvalCard(call, { operator, roles }) {
  const state = h("span.muted");
  const lock = (isLocked) => buttons.forEach((button) => (button.disabled = isLocked));
  const answer = (approve) => async () => {
    lock(true);
    element.focus();
    try {
      await api(`approvals/${call.id}`, { approve });
      element.settle({ status: approve ? "approved" : "refused", by: operator });
    } catch (error) {
      // With a 404 it has just ended in another way, which the next refresh tells.
      if (error.status === 404) return;
      lock(element.isSettled);
      throw error;
    }
  };
  const buttons = [
    h("button", { onclick: answer(false) }, "Refuse"),
    h("button.primary", { onclick: answer(true) }, "Approve"),
  ];
  const who = [call.agent && `agent ${call.agent}`, call.user && `user ${call.user}`]
    .filter(Boolean)
    .join(", ");
  const mayAnswer = roles.includes("approve");
  const element = h(
    "article.approval",
    { tabindex: -1, "aria-label": call.tool },
    h(".head", h("h3", h("code", call.tool), " ", h("span.muted", who))),
    h("pre", call.arguments),
    h(".controls", state, mayAnswer && buttons),
  );
  element.isSettled = false;
  element.tick = (seconds) =>
    element.isSettled ||
    fill(state, `Refused in ${number(seconds)} s unless ${mayAnswer ? "you answer" : "an approver answers"}`);
  element.settle = (ending) => {
    lock(true);
    if (element.isSettled) return;
    element.isSettled = Boolean(ending);
    fill(state, ending ? endingOf(ending) : "No longer waiting");
  };
  return element;
}

function approvals(_, __, status) {
  const cards = new Map();
  const list = h(
    "div",
    empty("No call is waiting", "Calls that an ", h("code", "ask"), " rule covers wait here for an answer."),
  );
  return {
    content: card("Approvals", null, list),
    async refresh() {
      const open = [...cards.keys()].filter((id) => !cards.get(id).isSettled);
      const { waiting, ended } = await api(`ui/approvals?shown=${open.slice(-200)}`);
      for (const call of waiting) {
        if (!cards.size) fill(list);
        if (!cards.has(call.id)) cards.set(call.id, list.appendChild(approvalCard(call, status)));
        cards.get(call.id).tick(call.seconds_left);
      }
      for (const id of open) if (!waiting.some((call) => call.id === id)) cards.get(id).settle(ended[id]);
    },
  };
}
