// Building blocks. Strings only ever become text nodes, so nothing from a tool or a model is markup.

/** h("a.row", {href}, "text", child). Styles go through the DOM, as the policy forbids the attribute. */
function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  fill(element, rest);
  return element;
}

function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child != null && child !== false);
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : visible(`${child}`))));
}

/** Characters that hide or reorder text could make a call look like another, so they are spelled out. */
function visible(text) {
  const unseen =
    /(?!\r?\n|\t|(?<=\p{Extended_Pictographic})\ufe0f)[\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}]/gu;
  return text.replace(unseen, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

/** A place that is drawn again only when its data changes, and that keeps the keyboard's focus. */
function region(selector, draw) {
  const element = h(selector, h("p.empty", "Loading…"));
  let drawn;
  element.show = (data) => {
    const state = JSON.stringify(data);
    if (state === drawn) return;
    drawn = state;
    const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
    fill(element, draw(data));
    if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  };
  return element;
}

const card = (title, aside, ...body) => h("section.card", h(".head", h("h2", title), aside), body);
const empty = (title, ...advice) => h(".empty", h("strong", title), advice.length > 0 && h("p", advice));

const TONES = {
  good: ["ready", "allow", "approved", "ok", "end_turn", "tool_use", "stop_sequence"],
  bad: [
    "failed",
    "deny",
    "error",
    "refused",
    "invalid",
    "unknown_tool",
    "unknown_outcome",
    "rate_limited",
    "script_failed",
  ],
  warn: ["connecting", "ask", "conditional", "cancelled", "expired", "max_tokens", "refusal", "call_failed"],
};
const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "";
const badge = (word) => h(`span.badge.${tone(word)}`, word.replaceAll("_", " "));

function choice(label, options, onchange, selected) {
  const items = options.map(([value, text]) =>
    h("option", { value, selected: value === selected ? "" : null }, text),
  );
  return h("select", { "aria-label": label, onchange }, items);
}

const withAny = (text, values) => [["", text], ...values.map((value) => [value, value])];
const valuesOf = (controls) =>
  Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, control.value]));

function whenTyped(act) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(act, 200);
  };
}

function table(heads, rows) {
  const head = ([text, kind = ""]) => h(`th.${kind}`, { scope: "col" }, text);
  return h("table", h("thead", h("tr", heads.map(head))), h("tbody", rows));
}

function pager(back, forward, caption) {
  const button = (text, onclick) =>
    h("button", { onclick: onclick || null, "data-key": text, disabled: onclick ? null : "" }, text);
  return h(
    ".pager",
    h("span.muted", { role: "status" }, caption),
    (back || forward) && [button("Previous", back), button("Next", forward)],
  );
}

const number = (value) => Math.round(value).toLocaleString("en-US");
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
const percent = (share) => `${100 * share}%`;
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);

function dollars(value) {
  const digits = value && value < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return value.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  return seconds < 1 ? `${number(seconds * 1000)} ms` : `${seconds.toFixed(seconds < 100 ? 1 : 0)} s`;
}

const DAY = { month: "short", day: "numeric" };
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const dated = (seconds, format) => new Date(seconds * 1000).toLocaleString(undefined, format);
const moment = (seconds) => dated(seconds, { ...DAY, ...CLOCK, second: "2-digit" });
