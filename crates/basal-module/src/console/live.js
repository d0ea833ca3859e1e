// Live updates and keys. Every page works without them.

const PAUSE_MS = 500;
const RETRY_MS = 3000;

/**
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {HTMLElement[]}
 */
const all = (selector, within = document) => Array.from(/** @type {NodeListOf<HTMLElement>} */ (within.querySelectorAll(selector)));

/** @param {number} ms */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const isTyping = () => document.activeElement?.matches("input, textarea, select") ?? false;

/** @param {Element | null} row */
const nameOf = (row) => row?.getAttribute("href") ?? row?.closest("details")?.id;

/**
 * Takes the page as it is now, and keeps what was open, typed or in focus.
 * @param {HTMLElement} main
 * @param {Document} fresh
 */
function swap(main, fresh) {
  const [next] = all("main", fresh);
  const focused = nameOf(document.activeElement);
  main.dataset.pulse = next.dataset.pulse ?? "";
  all("#sections")[0].replaceWith(all("#sections", fresh)[0]);
  for (const { id } of all("details[open]")) fresh.getElementById(id)?.setAttribute("open", "");
  if (next.innerHTML !== main.innerHTML) {
    for (const filters of all(".filters")) all(".filters", next)[0]?.replaceWith(filters);
    main.replaceChildren(...next.childNodes);
  }
  if (focused) all("a, summary").find((row) => nameOf(row) === focused)?.focus({ preventScroll: true });
}

/** @param {HTMLElement} main */
async function follow(main) {
  // A browser has few connections to a host, so a tab that is out of sight holds none.
  let watching = new AbortController();
  document.addEventListener("visibilitychange", () => watching.abort());
  while (main.dataset.pulse) {
    await pause(PAUSE_MS);
    if (document.hidden) continue;
    watching = new AbortController();
    try {
      const changed = await fetch(`pulse?since=${main.dataset.pulse}`, { signal: watching.signal });
      if (changed.status === 401) return location.reload();
      const page = await fetch(location.href);
      if (!changed.ok || page.status >= 500) throw new Error("basal is stopping");
      const fresh = new DOMParser().parseFromString(await page.text(), "text/html");
      all("#offline")[0].hidden = true;
      if (!isTyping() && !getSelection()?.toString()) swap(main, fresh);
    } catch {
      if (watching.signal.aborted) continue;
      all("#offline")[0].hidden = false;
      await pause(RETRY_MS);
    }
  }
}

// No key answers a card.
document.addEventListener("keydown", (event) => {
  if (isTyping() || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = all(".row");
  const at = rows.findIndex((row) => row === document.activeElement);
  if (event.key === "j") rows[at + 1]?.focus();
  else if (event.key === "k") rows[at - 1]?.focus();
  else if (event.key === "n") all("[rel=next]")[0]?.click();
  else if (event.key === "p") all("[rel=prev]")[0]?.click();
  else if (event.key === "/" && all(".filters").length > 0) all(".filters input")[0].focus();
  else if (/^[1-5]$/.test(event.key)) all("#sections a")[Number(event.key) - 1]?.click();
  else return;
  event.preventDefault();
});

all("main").forEach(follow);
