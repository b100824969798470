// Keeps each [data-live] region current by asking for the page again. Forms, and the plan that a
// form answers for, are never inside one: nothing may change under a reviewer's hands.

const POLL_MS = 2000;
const TIMEOUT_MS = 15000;
const page = document.body.dataset;
const byId = (id) => document.getElementById(id);
const regions = new Map([...document.querySelectorAll("[data-live]")].map((region) => [region, region.innerHTML]));

function showLocalTimes(root) {
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false };
  for (const time of root.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, style);
  }
}

function update(region, fresh) {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && region.contains(selection.anchorNode);
  if (!fresh || fresh.innerHTML === regions.get(region) || selecting || region.matches(":active")) return;
  const links = [...region.querySelectorAll("a")];
  const focused = links.find((link) => link === document.activeElement);
  regions.set(region, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  showLocalTimes(region);
  if (focused) {
    const now = [...region.querySelectorAll("a")];
    const same = now.find((link) => link.id === focused.id && link.href === focused.href);
    (same ?? now[Math.min(links.indexOf(focused), now.length - 1)])?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const options = { headers: { "X-Live": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(page.address ?? location.href, options).catch(() => null);
  const text = response?.ok ? await response.text().catch(() => null) : null;
  const signedOut = response?.status === 401 || response?.status === 403;
  const waiting = "waiting" in page;
  byId("signed-out").hidden = !signedOut;
  byId("offline").hidden = text !== null || signedOut || waiting || response?.status === 404;
  if (text === null) return;
  if (waiting) return location.replace(location.href);

  const fresh = new DOMParser().parseFromString(text, "text/html");
  if (!page.address) document.title = fresh.title;
  if (page.digest) byId("changed").hidden = fresh.body.dataset.digest === page.digest;
  for (const region of regions.keys()) update(region, fresh.getElementById(region.id));
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

function moveThroughRows(step) {
  const rows = [...document.querySelectorAll("a.row")];
  rows[Math.max(0, rows.indexOf(document.activeElement) + step)]?.focus();
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const search = document.querySelector("input[type=search]");
  if (event.key === "j") moveThroughRows(1);
  else if (event.key === "k") moveThroughRows(-1);
  else if (event.key === "/" && search) {
    event.preventDefault();
    search.focus();
  }
});

addEventListener("submit", (event) => {
  if (event.target.method === "post") event.submitter?.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => document.querySelectorAll("[aria-busy]").forEach((e) => e.removeAttribute("aria-busy")));

showLocalTimes(document);
(document.querySelector("[aria-invalid]") ?? byId("answer") ?? document.querySelector(".fields [id^=arg]"))?.focus();
if (!("still" in page)) setTimeout(poll, POLL_MS);
