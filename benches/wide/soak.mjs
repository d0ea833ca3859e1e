// The real daemon under load and random kills: `node soak.mjs CK_BASAL [MINUTES]`. Workers are killed
// throughout. The parent is killed in the first and last quarter, and between them lives on, so that a
// leak would show. It prints one line of JSON, and fails if an effect is repeated or an event is lost.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { Basal } from "./basal.mjs";

const SCRATCH = fileURLToPath(new URL("../../target/tmp", import.meta.url));
const LANES = 8;
const SCRIPT = `
  const { event_key: key } = trigger.event;
  const send = (method, step) => net.fetch(ORIGIN + "/" + key + "/" + step, { method, retry: 9 });
  await send("GET", "look");
  await Promise.all([send("POST", "a"), ops.call("m", "read", {}), sleep(random() * 50)]);
  await kv.set("last", key);
  await send("POST", "b");
  return key;`;

const [program, minutes = "20"] = process.argv.slice(2);
const [began, length] = [Date.now(), Number(minutes) * 60_000];
const progress = () => (Date.now() - began) / length;

/** How often each POST has arrived. @type {Map<string, number>} */
const effects = new Map();
const witness = createServer((request, response) => {
  const path = request.url ?? "";
  if (request.method === "POST") effects.set(path, (effects.get(path) ?? 0) + 1);
  setTimeout(() => response.end(), Math.random() * 20);
}).listen(0, "127.0.0.1");
await once(witness, "listening");
const origin = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (witness.address()).port}`;

mkdirSync(SCRATCH, { recursive: true });
const basal = new Basal(resolve(program), mkdtempSync(join(SCRATCH, "soak-")));
basal.addModule();
await basal.serve();
await basal.deploy("soak", SCRIPT.replace("ORIGIN", JSON.stringify(origin)), {
  trigger: { events: [{ module: "e", name: "n", version: 1 }] },
  net: { fetch: [{ origin, methods: ["GET", "POST"] }] },
  ops: [{ module: "m", op: "read" }],
  concurrency: 64,
});

const counts = { events: 0, parentKills: 0, workerKills: 0, cards: 0 };
/** @type {{ minute: number, privateMiB: number, descriptors: number }[]} */
const samples = [];

/**
 * Repeats a request that a kill cuts short.
 * @param {string} name
 * @returns {Promise<any>}
 */
async function op(name, params = {}) {
  for (;;) {
    try {
      return await basal.op(name, params);
    } catch (error) {
      if (error instanceof assert.AssertionError) throw error;
      await sleep(20);
    }
  }
}

async function emit() {
  while (progress() < 1) {
    await op("event.emit", { module: "e", name: "n", key: `${counts.events++}` });
    await sleep(100);
  }
}

async function kill() {
  while (progress() < 1) {
    await sleep(Math.random() * 4_000);
    const { daemon } = basal;
    if (Math.abs(progress() - 0.5) > 0.25 && Math.random() < 0.5) {
      daemon.kill("SIGKILL");
      await once(daemon, "exit");
      await basal.serve();
      counts.parentKills++;
      continue;
    }
    const children = readFileSync(`/proc/${daemon.pid}/task/${daemon.pid}/children`, "utf8");
    for (const pid of children.split(" ").filter(Boolean)) {
      try {
        if (!readFileSync(`/proc/${pid}/comm`, "utf8").startsWith("ck-basal-worker")) continue;
        process.kill(Number(pid), "SIGKILL");
        counts.workerKills++;
      } catch {
        // It had just ended by itself.
      }
    }
  }
}

/** The operator looks at the witness, once no request can be on its way, and tells the truth. */
async function reconcile() {
  const cards = await op("card.list");
  await sleep(250);
  for (const { card_id, call } of cards) {
    const { calls } = await op("run.show", { run_id: call.run });
    const option = effects.has(new URL(calls[call.position].args.url).pathname) ? "applied" : "not_applied";
    const result = option === "applied" ? { status: 200, body: "" } : undefined;
    await basal.op("card.answer", { card_id, option, result }).then(() => counts.cards++, () => {});
  }
}

async function watch() {
  for (let tenth = 3; tenth <= 7; tenth++) {
    await sleep(began + (length * tenth) / 10 - Date.now());
    const folder = `/proc/${basal.daemon.pid}`;
    const kib = Number(/RssAnon:\s*(\d+)/.exec(readFileSync(`${folder}/status`, "utf8"))?.[1]);
    const [minute, descriptors] = [(Number(minutes) * tenth) / 10, readdirSync(`${folder}/fd`).length];
    samples.push({ minute, privateMiB: Math.round(kib / 102.4) / 10, descriptors });
  }
}

async function tend() {
  const isBusy = async () => {
    const [{ backlog, running, waiting, needs_reconcile }] = (await op("flow.health")).flows;
    return backlog + running + waiting + needs_reconcile > 0;
  };
  while (Date.now() < began + length + 5_000 || (await isBusy())) await reconcile();
}

await Promise.all([...Array.from({ length: LANES }, emit), kill(), watch(), tend()]);
/** @type {{ result: string | null }[]} */
const runs = await op("run.list", { limit: 100_000_000 });
const repeated = [...effects.values()].filter((times) => times > 1).length;
const lost = 2 * counts.events - effects.size;
const succeeded = new Set(runs.map((run) => run.result).filter(Boolean)).size;
await op("store.verify");
console.log(JSON.stringify({ ...counts, runs: runs.length, succeeded, repeated, lost, samples }));
await basal.stop();
witness.close();
assert.deepEqual([repeated, lost, runs.length, succeeded], [0, 0, counts.events, counts.events]);
rmSync(basal.folder, { recursive: true });
