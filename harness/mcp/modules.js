// Flows call the tools of servers that are built on the official SDKs, and that fail, change and restart.

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { execute, serving } from "./place.js";
import { Listener, failingAfterTheWork, shopV1, shopV2, withSessions } from "./servers.js";

/** @typedef {import("./place.js").Place} Place */
/** @typedef {import("./place.js").Check} Check */
/** @typedef {import("./servers.js").Handler} Handler */
/** @typedef {{ state: string, result: unknown, error: { code: string } | null }} Run */

const RETRYING = `for (let left = 2; ; left--) {
  try { return await ops.call("shop", "act"); } catch (error) { if (!left) throw error; }
}`;
const AGENT = `return (await runAgent({ prompt: "Act.", tools: [{ module: "shop", op: "act" }] })).text;`;

/**
 * A model that calls the tool whatever it is told.
 * @type {Handler}
 */
async function insistentModel() {
  const tool_calls = [{ id: "1", type: "function", function: { name: "shop__act", arguments: "{}" } }];
  return Response.json({ choices: [{ message: { tool_calls }, finish_reason: "tool_calls" }] });
}

/**
 * Serves a new home whose module `shop` is `handler`, and gives `work` a way to run `script`.
 * @param {Place} place
 * @param {Handler} handler
 * @param {string} script
 * @param {(run: () => Promise<Run>, server: Listener) => Promise<void>} work
 * @returns {Promise<void>}
 */
async function using(place, handler, script, work) {
  const [server, model] = [new Listener(), new Listener()];
  await Promise.all([server.start(handler), model.start(insistentModel)]);
  const folder = mkdtempSync(join(place.folder, "module-"));
  const home = join(folder, "home");
  mkdirSync(home, { mode: 0o700 });
  const models = `[[models]]\napi = "openai"\nurl = "${model.url}"\nmodel = "m"\niq = 1`;
  writeFileSync(join(home, "config.toml"), `[modules.shop]\nurl = "${server.url}"\n${models}`);
  const llm = { iq: 1, token_cap: { tokens: 1e6, window: "1d" }, max_output: 100, tools: true };
  const grants = { ops: [{ module: "shop", op: "act" }], llm };
  const manifest = { id: "f", version: 1, purpose: "A test.", trigger: { manual: {} }, ...grants };
  writeFileSync(join(folder, "manifest.json"), JSON.stringify(manifest));
  writeFileSync(join(folder, "flow.js"), script);
  /** @param {string[]} args */
  const basal = async (...args) => {
    const { stdout } = await execute(place.basal, ["--home", home, "--json", ...args]).catch((it) => it);
    return JSON.parse(stdout);
  };
  try {
    await serving({ ...place, home }, async () => {
      await basal("approve", "f", "--hash", (await basal("install", folder)).code_hash);
      await work(() => basal("trigger", "f", "--wait"), server);
    });
  } finally {
    await Promise.all([server.stop(), model.stop()]);
  }
}

/**
 * @param {Place} place
 * @param {Check} check
 * @returns {Promise<void>}
 */
export async function modules(place, check) {
  await errorsAfterTheWork(place, check);
  await changedClasses(place, check);
  await restarts(place, check);
}

/**
 * @param {Place} place
 * @param {Check} check
 */
async function errorsAfterTheWork(place, check) {
  const shop = { calls: 0, onlyReads: false };
  for (const [name, handler] of Object.entries(await failingAfterTheWork(shop))) {
    for (const [caller, script] of Object.entries({ "a script that retries": RETRYING, runAgent: AGENT })) {
      await check(`${name} leaves the call of ${caller} unknown`, () =>
        using(place, handler, script, async (run) => {
          shop.calls = 0;
          assert.deepEqual([(await run()).state, shop.calls], ["needs_reconcile", 1]);
        }),
      );
    }
  }
}

/**
 * @param {Place} place
 * @param {Check} check
 */
async function changedClasses(place, check) {
  for (const announces of [true, false]) {
    const shop = { calls: 0, onlyReads: true };
    const server = shopV2(shop);
    await check(`a tool that stops being read-only${announces ? "" : " in silence"} is not called`, () =>
      using(place, server.fetch, RETRYING, async (run) => {
        assert.equal((await run()).result, "done");
        shop.onlyReads = false;
        if (announces) server.notify.toolsChanged();
        else await sleep(1_000);
        assert.deepEqual([(await run()).error?.code, shop.calls], ["denied", 1]);
      }),
    );
    await server.close();
  }
}

/**
 * @param {Place} place
 * @param {Check} check
 */
async function restarts(place, check) {
  for (const [lost, downMs] of /** @type {const} */ ([[404, 0], [400, 0], ["uninitialized", 0], [404, 2_000]])) {
    const shop = { calls: 0, onlyReads: false };
    const fresh = () => withSessions(() => shopV1(shop), lost);
    await check(`a server that is down for ${downMs} ms and then says ${lost} gets the call once`, () =>
      using(place, fresh(), `return ops.call("shop", "act");`, async (run, server) => {
        assert.equal((await run()).result, "done");
        await server.stop();
        const restarted = sleep(downMs).then(() => server.start(fresh()));
        if (downMs === 0) await restarted;
        const [second] = await Promise.all([run(), restarted]);
        assert.deepEqual([second.result, shop.calls], ["done", 2]);
      }),
    );
  }
}
