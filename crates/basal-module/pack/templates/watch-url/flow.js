const { changedFrom, fingerprint, tell } = require("watch");

const { status, body } = await net.fetch(params.url);
// A server in trouble says nothing of its page.
if (status === 429 || status >= 500) throw new Error(`${params.url} answered ${status}`);
if ((await changedFrom(`${status} ${fingerprint(body ?? "")}`)) === null) return;

await tell(`${params.url} has changed`, `Status ${status}\n\n${body}`);
