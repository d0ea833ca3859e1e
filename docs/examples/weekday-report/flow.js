// Needs `ck-basal secret set tracker` (a token) and `ck-basal secret set chat --as url`.

/** @type {Map<string, number>} */
const open = new Map();

/** @type {string | undefined} */
let url = "https://tracker.example.com/api/issues?state=open";
while (url) {
  const page = await net.fetch(url, { secret: "tracker" });
  if (page.status !== 200) throw new Error(`the tracker answered ${page.status}`);
  for (const { owner } of JSON.parse(page.body ?? "")) {
    const name = owner ?? "nobody";
    open.set(name, (open.get(name) ?? 0) + 1);
  }
  /** @type {string | undefined} */
  const next = page.headers.link?.match(/<([^>]+)>;\s*rel="next"/)?.[1];
  url = next && new URL(next, url).href;
}

const day = formatTime(trigger.due ? Date.parse(trigger.due) : now(), "%A %F", "Europe/Zurich");
const lines = [...open].sort((a, b) => b[1] - a[1]).map(([name, count]) => `${name}: ${count}`);
const text = [`Open issues on ${day}`, ...lines].join("\n");

// The script names only the granted prefix. basal sends to the secret URL under it.
const posted = await net.fetch("https://chat.example.com/hooks", {
  method: "POST",
  secret: "chat",
  body: { text },
});
if (posted.status >= 300) throw new Error(`the chat answered ${posted.status}`);
return text;
