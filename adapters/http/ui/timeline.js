// One turn as a waterfall: its rounds, scripts and calls, and what each put into the context.

const BARS_SHOWN = 200;
const CALLS_SHOWN = 200;
const FAILURES_SHOWN = 5;
const promptTokens = (pass) =>
  pass.input_tokens + pass.cache_creation_input_tokens + pass.cache_read_input_tokens;
const hasFailed = (call) => !["ok", "replayed"].includes(call.outcome);

function roundSteps(turn) {
  const passes = [...turn.passes];
  const steps = turn.rounds.map((round) => {
    const own = passes.splice(0, round.passes);
    const failed = /^\d+$|^cancelled$/.test(round.outcome);
    const [read, written] = [sum(own, promptTokens), sum(own, (pass) => pass.output_tokens)];
    const cached = sum(own, (pass) => pass.cache_read_input_tokens);
    const isPause = !own.length && !failed && turn.engine === "container";
    return {
      kind: isPause ? "pause" : "round",
      label: isPause ? "Script resumes" : "Model",
      note: failed ? round.outcome : own.length > 0 && `${compact(read)} in, ${compact(written)} out`,
      failed,
      spans: [round],
      details: () =>
        h(
          "p",
          isPause
            ? "The bridge gave the script its results. The model was not asked, so no tokens were billed."
            : `${number(read)} input tokens, ${number(cached)} of them from the cache, and ${number(written)} output tokens. It ended with ${round.outcome}.`,
        ),
    };
  });
  // A script in the container resumes after each of its waits, so those rounds share a row.
  const rows = [];
  for (const step of steps) {
    const last = rows.at(-1);
    if (step.kind === "pause" && last?.kind === "pause")
      last.note = `×${number(last.spans.push(...step.spans))}`;
    else rows.push(step);
  }
  return rows;
}

/** The first items, and a button for more. */
function someOf(selector, items, draw, size) {
  const list = h(selector);
  const more = h("button", { onclick: extend });
  function extend() {
    list.append(...items.slice(list.children.length, list.children.length + size).map(draw));
    more.hidden = list.children.length >= items.length;
    fill(more, `Show more (${number(items.length - list.children.length)})`);
    size = CALLS_SHOWN;
  }
  extend();
  return [list, more];
}

/** Who let a call through or stopped it, and the tool's own message. */
function whyOf(call) {
  const answered =
    ["approved", "refused"].includes(call.decision) && `${call.decision} by ${call.approver || "a person"}`;
  const policy = [
    !call.error.includes(call.rule) && call.rule,
    answered || (call.decision === "expired" && "nobody answered in time"),
  ].filter(Boolean);
  return [
    call.error && h("pre.error", call.error),
    policy.length > 0 && h("p.muted", `Policy: ${policy.join("; ")}.`),
  ];
}

function callLine(call) {
  return h(
    "li",
    h("code", call.arguments),
    badge(call.outcome),
    h("span.muted", `${duration(call.seconds)}, ${counted(call.result_tokens, "token")}`),
    whyOf(call),
  );
}

/** A failed script's traceback, or else its last lines. */
function endOf(output) {
  const start = output.lastIndexOf("Traceback (most recent call last)");
  return (start < 0 ? output.trimEnd().split("\n").slice(-8).join("\n") : output.slice(start)).trimEnd();
}

/** Each thing that failed, with its reason, above the timeline. Calls that failed alike share an entry. */
function failures(turn) {
  const entry =
    (title, ...body) =>
    () =>
      h("li", h("h3", title), body);
  const alike = Map.groupBy(
    turn.calls.filter(hasFailed),
    (call) => `${call.tool} ${call.outcome} ${call.error}`,
  );
  const entries = [
    ...(turn.error ? [entry(["The turn ", badge(turn.outcome)], h("pre.error", turn.error))] : []),
    ...[...alike.values()].map(
      ([call, ...others]) =>
        () =>
          h(
            "li",
            h(
              "h3",
              h("code", call.tool),
              " ",
              badge(call.outcome),
              others.length > 0 && h("span.muted", ` and ${number(others.length)} more like it`),
            ),
            h("code", call.arguments),
            whyOf(call),
          ),
    ),
    ...turn.scripts
      .filter((script) => script.failed)
      .map((script) => entry(["Script ", badge("failed")], h("pre.error", endOf(script.output)))),
  ];
  return (
    entries.length > 0 &&
    h(
      "section.failures",
      { "aria-label": "What went wrong" },
      someOf("ul", entries, (draw) => draw(), FAILURES_SHOWN),
    )
  );
}

function scriptStep(script, turn) {
  const isOpen = !script.seconds;
  return {
    kind: "script",
    label: "Script",
    note: script.failed
      ? "failed"
      : isOpen
        ? "not finished"
        : script.code && counted(script.code.trim().split("\n").length, "line"),
    failed: script.failed,
    spans: [isOpen ? { ...script, seconds: turn.started + turn.seconds - script.started } : script],
    context: script.context_tokens,
    details: () => [
      script.code ? h("pre", script.code.trimEnd()) : h("p", "It began in an earlier turn."),
      !isOpen && [
        h("h3", "What entered the context"),
        h("pre.output", script.output.trimEnd() || "(nothing)"),
      ],
    ],
  };
}

/** A script's calls to one tool share a row. */
function callSteps(turn) {
  const groups = Map.groupBy(turn.calls, (call) => `${call.script} ${call.tool}`);
  return [...groups.values()].map((calls) => {
    const failed = calls.filter(hasFailed);
    const count = calls.length > 1 ? `×${number(calls.length)}` : "";
    return {
      kind: calls[0].script ? "call.nested" : "call",
      label: h("code", calls[0].tool),
      note: !failed.length
        ? count
        : count
          ? `${count}, ${number(failed.length)} failed`
          : failed[0].outcome.replaceAll("_", " "),
      failed: failed.length > 0,
      spans: calls,
      result: sum(calls, (call) => call.result_tokens),
      context: sum(calls, (call) => call.context_tokens),
      details: () =>
        someOf("ul.calls", [...failed, ...calls.filter((call) => !hasFailed(call))], callLine, CALLS_SHOWN),
    };
  });
}

function stepRow(step, turn) {
  const share = (seconds) => percent(Math.min(Math.max(seconds / turn.seconds, 0), 1));
  const bar = (span) =>
    h("i", { style: { left: share(span.started - turn.started), width: share(span.seconds) } });
  const end = step.spans.reduce((latest, span) => Math.max(latest, span.started + span.seconds), 0);
  const body = h(".details");
  return h(
    `details.step.${step.kind}`,
    { ontoggle: () => body.hasChildNodes() || fill(body, step.details()) },
    h(
      "summary",
      h("span.name", step.label, " ", h(step.failed ? "span.bad" : "span.muted", step.note)),
      h("span.track", step.spans.slice(0, BARS_SHOWN).map(bar)),
      h("span.number.muted.time", duration(end - step.start)),
      h("span.number.muted", step.result == null ? "" : number(step.result)),
      h(
        step.context ? "strong.number" : "span.number.muted",
        step.context == null ? "" : number(step.context),
      ),
    ),
    body,
  );
}

function timeline(turn) {
  const steps = [
    ...roundSteps(turn),
    ...turn.scripts.map((script) => scriptStep(script, turn)),
    ...callSteps(turn),
  ];
  for (const step of steps)
    step.start = step.spans.reduce((first, span) => Math.min(first, span.started), Infinity);
  const facts = {
    Started: moment(turn.started),
    Took: duration(turn.seconds),
    Agent: turn.agent,
    User: turn.user,
    Model: turn.model,
    Engine: turn.engine === "none" ? "passed untouched" : turn.engine,
    History: turn.history,
    Tokens:
      turn.passes.length > 0 &&
      `${compact(sum(turn.passes, promptTokens))} in, ${compact(sum(turn.passes, (pass) => pass.output_tokens))} out`,
  };
  const heads = ["Time", "Result tokens", "Into context"].map((text, index) =>
    h(`span.number.${index ? "" : "time"}`, text),
  );
  return [
    h(
      "dl.facts",
      Object.entries(facts).map(([name, value]) => (value ? h("div", h("dt", name), h("dd", value)) : null)),
      h(
        "div",
        h("dt", "Outcome"),
        h("dd", (turn.problems.length ? turn.problems : [turn.outcome]).map(badge)),
      ),
    ),
    failures(turn),
    steps.length > 0 &&
      h(
        ".timeline",
        h(".heads", h("span", "Step"), h("span.track"), heads),
        steps.sort((one, other) => one.start - other.start).map((step) => stepRow(step, turn)),
      ),
  ];
}
