// Keeps each [data-live] region current by asking for the page again. A form that sends a command, and
// the plan that it answers for, are never inside one: nothing may change under a reviewer's hands.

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
  const controls = () => [...region.querySelectorAll("a, input, button")];
  const links = controls();
  const ticked = links.filter((control) => control.checked).map((control) => control.id);
  const focused = links.find((link) => link === document.activeElement);
  regions.set(region, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  showLocalTimes(region);
  for (const box of ticked.map(byId)) if (box) box.checked = true;
  if (focused) {
    const now = controls();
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

showLocalTimes(document);
if (!("still" in page)) setTimeout(poll, POLL_MS);
