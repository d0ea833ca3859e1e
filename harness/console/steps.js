// An operator's day, in order.

import assert from "node:assert/strict";

import { MARKUP } from "./stage.js";

/**
 * @typedef {import("playwright-core").Page} Page
 * @typedef {{ stage: import("./stage.js").Stage, page: Page, look: (name: string) => Promise<void> }} Scene
 */

const SHOWN = MARKUP.slice(0, -1);

/**
 * @param {Page} page
 * @param {string} name
 */
const open = async (page, name) => {
  await page.locator("#sections a", { hasText: name }).click();
  await page.getByRole("heading", { name, exact: true }).waitFor();
};

/**
 * @param {Page} page
 * @param {string} selector
 * @param {string} hasText
 */
const sees = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/** @type {Record<string, (scene: Scene) => Promise<void>>} */
export const STEPS = {
  async "signs in once"({ stage, page, look }) {
    const { url } = await stage.cli("console");
    await page.goto(url);
    await sees(page, ".empty", "Nothing waits");
    assert.equal((await fetch(url, { redirect: "manual" })).status, 401);
    await look("no-cards");
  },

  async "approves a changed version, whose card comes by itself"({ stage, page, look }) {
    const first = {
      id: "release-notes",
      purpose: "Write notes for the newest tag each Friday.",
      trigger: { schedule: { cron: "0 16 * * 5", tz: "Europe/Zurich" } },
      git: { read: ["/srv/app"] },
      sinks: [{ agent: "coder", digest_max: "piggyback" }],
    };
    const script = `// The newest tag, unless it has had its notes.
const { nearest } = await git.describeTags("/srv/app");
if (nearest === (await kv.get("tag"))) return "nothing new";

const commits = await git.log("/srv/app", { ref: nearest, maxCount: 50 });
const body = commits.map((commit) => \`- \${commit.subject}\`).join("\\n");
await sink.digest("coder", { title: \`Notes for \${nearest}\`, body });
await kv.set("tag", nearest);
`;
    await stage.deploy(first, script);
    const net = { fetch: [{ host: "chat.example.com", methods: ["POST"] }] };
    const post = `await net.fetch("https://chat.example.com/notes", { method: "POST", body });\nawait kv.set`;
    const changes = "It also posts the notes to the team's chat.";
    const { code_hash } = await stage.install({ ...first, version: 2, changes, net }, script.replace("await kv.set", post));

    await page.getByRole("link", { name: "Approve version 2" }).click();
    assert.match(await page.locator(".widened").innerText(), /^send POST to https:\/\/chat.example.com/);
    await sees(page, ".terms", "Friday");
    await sees(page, ".warning", "it can send to https://chat.example.com");
    await sees(page, ".added .string", "https://chat.example.com/notes");
    await sees(page, ".trace", "git.describeTags");
    await sees(page, ".hash", code_hash);
    await look("approval");
    await page.getByRole("button", { name: "Approve version 2" }).click();
    await sees(page, ".bar", "version 2 · next due");
    await look("flow");
  },

  async "settles an unknown outcome"({ stage, page, look }) {
    const net = { fetch: [{ origin: stage.origin, methods: ["POST"] }] };
    await stage.deploy({ id: "ticket", net }, `return net.fetch("${stage.origin}/lost", { method: "POST", body: trigger });`);
    const run = await stage.cli("trigger", "ticket", "--wait", "--trigger", JSON.stringify({ title: MARKUP }));
    await open(page, "Cards");
    await page.getByRole("link", { name: "Did call 0" }).click();
    await sees(page, "pre", "onerror=alert(1)");
    await look("unknown");
    await page.getByRole("textbox").fill(`{"status": 201, "body": "made"}`);
    await page.getByRole("button", { name: "It happened" }).click();
    await sees(page, ".bar", "succeeded");
    assert.deepEqual((await stage.cli("show", run.run_id)).result, { status: 201, headers: {}, body: "made" });
    assert.deepEqual(stage.posts, ["/lost"]);
  },

  async "keeps every field of a card as text"({ stage, page, look }) {
    const text = JSON.stringify(MARKUP);
    const script = `// ${MARKUP}
await sink.status("coder", ${text});
const links = [{ kind: "url", url: "https://a.example/" + ${text} }];
await sink.digest("coder", { title: trigger.event.event_key + "!", body: ${text}, links });
console.warn(${text});
await step(${text}, () => Promise.all(["/slow", "/markup"].map((path) => net.fetch("${stage.origin}" + path))));
await sleep(150);
await kv.set(${text}, await ask({ title: ${text}, options: ["<b>yes</b>\\n"], timeout: "5m" }));
await net.fetch("${stage.origin}/quick");
throw new Error(${text});`;
    const fields = {
      id: "markup",
      title: MARKUP.slice(-70),
      explanation: MARKUP,
      changes: MARKUP,
      trigger: { events: [{ module: "ci", name: "done", version: 1, match: { repo: `${MARKUP}*` } }] },
      fs: { read: [`/srv/${MARKUP}`] },
      net: { fetch: [{ origin: stage.origin }] },
      sinks: [{ agent: "coder", digest_max: "wake" }],
      status: ["coder"],
      ask: true,
    };
    await stage.install(fields, script);
    await open(page, "Cards");
    await look("cards");
    await page.getByRole("link", { name: "Approve version 1" }).click();
    await sees(page, ".comment", SHOWN);
    await look("markup");
    await page.getByRole("button", { name: "Approve" }).click();
    await sees(page, ".bar", "enabled");
  },

  async "answers a question, and reads the timeline of a run that was restarted"({ stage, page, look }) {
    await stage.cli("emit", "ci", "done", "--key", SHOWN, "--header", `repo=${MARKUP}`, "--body", JSON.stringify(MARKUP));
    await open(page, "Cards");
    await sees(page, ".badge", "ask");
    await stage.serve();
    await sees(page, "#offline", "does not answer");
    await page.goto((await stage.cli("console")).url);
    await page.locator("a.row").click();
    await look("question");
    await page.getByRole("button", { name: "<b>yes</b>" }).click();
    await sees(page, ".bar", "failed");
    await sees(page, ".restart", "Resumed from the journal");
    const [slow, quick] = await Promise.all([2, 3].map((at) => page.locator(`#call-${at} rect`).boundingBox()));
    assert.ok(slow && quick && quick.x < slow.x + slow.width && slow.x < quick.x + quick.width, "two calls overlap");
    await page.locator("#call-3 summary").click();
    await sees(page, "#call-3 pre", "onerror=alert(1)");
    await look("run");
  },

  async "shows flows, inboxes and health"({ stage, page, look }) {
    await stage.cli("disable", "markup", "--reason", MARKUP);
    await open(page, "Flows");
    await sees(page, ".rows .quiet", SHOWN);
    await look("flows");
    await open(page, "Inboxes");
    await page.getByRole("link", { name: "coder" }).click();
    await sees(page, ".rows strong", SHOWN);
    await look("inbox");
    await open(page, "Health");
    await sees(page, "td", "markup");
    await look("health");
  },

  async "pages and filters runs by keyboard"({ stage, page, look }) {
    await stage.deploy({ id: "count", purpose: "Count." }, "return trigger;");
    for (let i = 0; i < 51; i++) await stage.cli("trigger", "count", "--trigger", `${i}`);
    await page.keyboard.press("3");
    await page.waitForURL("**/runs");
    await page.keyboard.press("n");
    await page.waitForURL(/before=/);
    assert.equal(await page.locator("a.row").count(), 3);
    await look("runs");
    await page.keyboard.press("/");
    await page.keyboard.type("ticket\n");
    await page.waitForURL(/flow=ticket/);
    await page.keyboard.press("j");
    await page.keyboard.press("Enter");
    await sees(page, ".bar", "ticket version 1");
    await page.goto(new URL(`runs?flow=${encodeURIComponent(SHOWN)}`, page.url()).href);
    assert.equal(await page.getByRole("searchbox").inputValue(), SHOWN);
    await look("no-runs");
  },
};
