// What forms need beyond HTML: a way Back, one answer for a double click, and a selection's total.

const page = document.body.dataset;
let sent = false;

// A page that a form gave cannot be loaded again, so its place in the history goes to one that can.
if ("posted" in page) history.replaceState(null, "", page.address ?? location.href);

addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  sent = true;
  event.submitter?.setAttribute("aria-busy", "true");
});

addEventListener("pageshow", (event) => {
  if (event.persisted && sent) location.reload();
});

// By the second click, the button under the pointer may be the next escalation's.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".answers button")) event.preventDefault();
});

let asking = new AbortController();
document.querySelector("[data-totals]")?.addEventListener("change", async ({ target, currentTarget: form }) => {
  if (target.type !== "checkbox") return;
  const total = document.getElementById("total");
  asking.abort();
  const { signal } = (asking = new AbortController());
  const options = { method: "POST", body: new URLSearchParams(new FormData(form)), signal };
  const text = await fetch(form.action, options).then((response) => response.text()).catch(() => "");
  if (signal.aborted) return;
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("total");
  total.replaceChildren(...(fresh?.childNodes ?? ["The total could not be worked out."]));
});

const first = ["[aria-invalid]", "[autofocus]", "#answer", ".fields [id^=arg]"].map((one) => document.querySelector(one));
first.find(Boolean)?.focus();
