// Working by keyboard: a key presses the element whose `data-key` it is, and j, k and x move through a list.

// A key that answers waits this long, and does nothing if it turns out to be part of a word typed outside a field.
const TYPING_MS = 250;
let answering;
let lastKeyAt = -Infinity;

function moveThroughRows(step) {
  const rows = [...document.querySelectorAll("a.row, .chosen .pick input")];
  rows[Math.max(0, rows.indexOf(document.activeElement) + step)]?.focus();
}

addEventListener("keydown", (event) => {
  const inField = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (inField && event.key === "Escape") event.target.blur();
  if (inField || event.ctrlKey || event.metaKey || event.altKey || event.key.length > 1) return;
  const typing = event.timeStamp - lastKeyAt < TYPING_MS;
  if (!"jkx ".includes(event.key)) lastKeyAt = event.timeStamp;
  clearTimeout(answering);

  const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (target?.matches("input, textarea")) {
    event.preventDefault();
    target.focus();
  } else if (target?.matches(".answers *")) {
    // A key that is still held down belongs to the escalation before this one.
    if (!typing && !event.repeat) answering = setTimeout(() => target.click(), TYPING_MS);
  } else if (target) target.click();
  else if (event.key === "j") moveThroughRows(1);
  else if (event.key === "k") moveThroughRows(-1);
  else if (event.key === "x") event.target.closest(".pickable")?.querySelector(".pick input")?.click();
});
