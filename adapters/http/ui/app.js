// Signing in, moving between sections, and keeping the open one fresh. A section gives its content, and a
// `refresh` that is called every few seconds. Its settings live in the address, so Back and a reload keep them.

const VIEWS = new Map(Object.entries({ overview, turns, tools, approvals }));
const REFRESH_MS = 2000;
const PATIENCE_MS = 4000;
const byId = (id) => document.getElementById(id);
const navLink = (section) => document.querySelector(`nav a[href^="#${section}"]`);

class SignedOut extends Error {}

// Unlike a cookie, session storage belongs to this port and this tab alone.
let token = sessionStorage.getItem("token");
// Counts the sections opened, so that a slow answer for an earlier one is dropped.
let visit = 0;

function address(section, settings) {
  const query = new URLSearchParams(Object.entries(settings).filter(([, value]) => value));
  return `#${section}${query.size ? `?${query}` : ""}`;
}

function remember(section, settings) {
  navLink(section).setAttribute("href", address(section, settings));
  if (navLink(section).ariaCurrent) history.replaceState(null, "", navLink(section).hash);
}

async function api(path, body) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const sending = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { headers, ...sending }).catch(() => {
    throw new Error("The bridge does not answer. What you see may be out of date.");
  });
  if (response.status === 401)
    throw new SignedOut(token ? "That is not an operator's token. An agent's token does not work here." : "");
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const message = answer?.error?.message ?? `The bridge answered with status ${response.status}.`;
  if (response.status === 403 && path === "ui/status") throw new SignedOut(message);
  throw Object.assign(new Error(message), { status: response.status });
}

/** Like `api`, but an answer that a later one has overtaken is null. */
function newestOnly() {
  let [asked, answered] = [0, 0];
  return async (path) => {
    const place = ++asked;
    const answer = await api(path);
    answered = Math.max(answered, place);
    return place === answered ? answer : null;
  };
}

function report(problem) {
  if (problem instanceof SignedOut) return signOut(problem.message);
  byId("problem").hidden = !problem;
  fill(byId("problem"), problem?.message ?? problem);
}

function showSignedIn(isSignedIn) {
  byId("sign-in").hidden = isSignedIn;
  for (const element of document.querySelectorAll("[data-private]")) element.hidden = !isSignedIn;
}

function signOut(reason) {
  visit++;
  token = null;
  sessionStorage.removeItem("token");
  document.title = "ptc-bridge";
  showSignedIn(false);
  report(null);
  byId("down").hidden = true;
  fill(byId("view"));
  fill(byId("refusal"), reason);
  byId("token").focus();
}

function showStatus(status, name) {
  showSignedIn(true);
  byId("waiting").hidden = !status.waiting;
  fill(byId("waiting"), status.waiting);
  fill(
    byId("pulse"),
    `${status.operator} · engine ${status.engine} · ${counted(status.open_turns, "open turn")}`,
  );
  const down = status.servers.filter(({ state }) => state === "failed").map((server) => server.name);
  const warning = `${down.length === 1 ? "A server is" : `${down.length} servers are`} down`;
  const named = `${warning}: ${down.slice(0, 5).join(", ")}${down.length > 5 ? ", …" : "."}`;
  byId("down").hidden = !down.length;
  if (byId("down").textContent !== named) fill(byId("down"), named);
  document.title = `${status.waiting ? `(${status.waiting}) ` : ""}${down.length ? `${warning} · ` : ""}ptc-bridge`;
  for (const section of VIEWS.keys()) {
    navLink(section).ariaCurrent = section === name ? "page" : null;
    navLink(section).hidden = section !== "approvals" && !status.roles.includes("view");
  }
}

function openSection() {
  const [, section, argument = "", query] = location.hash.match(/^#?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?/);
  const mine = ++visit;
  let view, viewProblem, isBusy;

  function open(name, status) {
    const settings = new URLSearchParams(query);
    if (!argument) remember(name, Object.fromEntries(settings));
    view = VIEWS.get(name)(decodeURIComponent(argument), settings, status);
    fill(byId("view"), view.content);
    if (!document.activeElement.closest("nav")) byId("view").focus({ preventScroll: true });
  }

  /** A slow section does not hold up the status, which has the warnings. */
  async function refreshView(status) {
    isBusy = true;
    viewProblem = await Promise.resolve(view.refresh(status)).then(
      () => null,
      (error) => error,
    );
    isBusy = false;
    if (mine === visit) report(viewProblem ?? status.problem);
  }

  async function refresh() {
    const hung = setTimeout(
      () => mine === visit && report("The bridge has stopped answering. What you see may be out of date."),
      PATIENCE_MS,
    );
    try {
      const status = await api("ui/status");
      if (mine !== visit) return;
      const name = !status.roles.includes("view") ? "approvals" : VIEWS.has(section) ? section : "overview";
      showStatus(status, name);
      report(viewProblem ?? status.problem);
      if (!view) open(name, status);
      else if (document.hidden) return; // The title still has the waiting calls and the failed servers.
      view.onStatus?.(status);
      if (!isBusy) refreshView(status);
    } catch (error) {
      if (mine === visit) report(error);
    } finally {
      clearTimeout(hung);
      setTimeout(() => mine === visit && refresh(), REFRESH_MS);
    }
  }

  refresh();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  byId("token").value = "";
  if (/[^ -\xff]/.test(token)) return report(new SignedOut("That is not an operator's token.")); // No header can hold it.
  sessionStorage.setItem("token", token);
  openSection();
});
byId("sign-out").addEventListener("click", () => signOut(""));
addEventListener("hashchange", openSection);
addEventListener("unhandledrejection", (event) => report(event.reason));
showSignedIn(Boolean(token));
openSection();
