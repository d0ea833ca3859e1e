// What is timed. Each case gets a fresh home, and checks what it is given.

import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";

import { multiplyRun, repository } from "./inputs.mjs";
import { Provider } from "./provider.mjs";

/**
 * @typedef {object} Timer
 * @property {(label: string, work: () => Promise<unknown>, expected: unknown) => Promise<void>} time
 * @property {(label: string, ms: number) => void} record For a time that basal's clock gives,
 *   or a figure whose label names its unit.
 *
 * @typedef {object} Case
 * @property {number} size
 * @property {string} unit
 * @property {(basal: import("./basal.mjs").Basal, size: number, timer: Timer) => Promise<void>} run
 */

const OPS = { ops: ["read", "write"].map((op) => ({ module: "m", op })) };

/** @param {number} length */
const range = (length) => Array.from({ length }, (_, i) => i);

/**
 * Does `work` for each number below `count`, 32 at a time, and gives the results in order.
 * @template T
 * @param {number} count
 * @param {(i: number) => Promise<T>} work
 */
async function each(count, work) {
  /** @type {T[]} */
  const results = [];
  const lane = async (/** @type {number} */ first) => {
    for (let i = first; i < count; i += 32) results[i] = await work(i);
  };
  await Promise.all(range(32).map(lane));
  return results;
}

/**
 * Connects over MCP, and gives a function from a program to its value.
 * @param {import("./basal.mjs").Basal} basal
 */
async function codemode(basal) {
  const ask = await basal.mcp();
  return async (/** @type {string} */ code) =>
    (await ask("tools/call", { name: "codemode", arguments: { code } })).structuredContent.value;
}

/**
 * Gives a function that times `work` `size` times in a row. Each must give something true.
 * @param {Timer["time"]} time
 * @param {number} size
 */
function repeater(time, size) {
  return (/** @type {string} */ label, /** @type {() => Promise<unknown>} */ work) => {
    const count = async () => {
      let done = 0;
      for (let i = 0; i < size; i++) done += Number(Boolean(await work()));
      return done;
    };
    return time(label, count, size);
  };
}

/** @type {Record<string, Case>} */
export const CASES = {
  small: {
    size: 100,
    unit: "in a row",
    async run(basal, size, { time }) {
      const repeat = repeater(time, size);
      const [flow, program] = [basal.flow("f", "return 1;"), basal.file("one.js", "return 1;")];
      await repeat("CLI `run`", async () => (await basal.cli("run", flow, "--yes")).result);
      await repeat("CLI `codemode`", async () => (await basal.cli("codemode", program)).value);
      await basal.serve();
      await repeat("HTTP trigger", () => basal.run("f"));
      await repeat("HTTP codemode", async () => (await basal.op("codemode.run", { code: "1" })).value);
      const run = await codemode(basal);
      await repeat("MCP codemode", () => run("1"));
    },
  },

  value: {
    // The request that carries it may be 8 MiB too.
    size: 8190,
    unit: "KiB",
    async run(basal, size, { time }) {
      const bytes = size * 1024;
      const text = "x".repeat(bytes);
      const rows = range(Math.floor(bytes / 32)).map((i) => ({ id: 1e6 + i, name: "abcdefg" }));
      basal.addModule();
      const args = ["--yes", "--trigger", `@${basal.file("trigger.json", JSON.stringify(text))}`];
      const echo = basal.flow("echo", "return trigger;");
      await time("CLI trigger and result", async () => (await basal.cli("run", echo, ...args)).result, text);
      await basal.serve();
      await time("HTTP trigger and result", () => basal.run("echo", text), text);
      await time("the same, as small objects", () => basal.run("echo", rows), rows);
      await basal.deploy("tool", `return (await ops.call("m", "read", trigger)).length;`, OPS);
      await time("HTTP tool result", () => basal.run("tool", { bytes }), bytes);
      const run = await codemode(basal);
      await time("MCP tool result", () => run(`(await tools.m.read({ bytes: ${bytes} })).length`), bytes);
      const cut = `Array.from({ length: ${rows.length} }, (_, id) => ({ id, name: "abcdefg" }))`;
      await time("MCP value, cut", async () => (await run(cut))[1].id, 1);
    },
  },

  fan: {
    size: 10_000,
    unit: "calls",
    async run(basal, size, { time }) {
      basal.addModule();
      await basal.serve();
      const calls = {
        kv: "kv.set(`key ${i}`, i)",
        writes: `ops.call("m", "write")`,
        timers: "sleep(1 + (i % 50))",
      };
      for (const [id, call] of Object.entries(calls)) {
        const all = `Promise.all(Array.from({ length: trigger }, (_, i) => ${call}))`;
        await basal.deploy(id, `return (await ${all}).length;`, OPS);
        await time(`\`Promise.all\` of ${id}`, () => basal.run(id, size), size);
      }
      const [{ run_id }] = await basal.op("run.list", { flow_id: "writes" });
      await time("CLI `show`", async () => (await basal.cli("show", run_id)).calls.length, size);
    },
  },

  doors: {
    size: 100,
    unit: "in a row",
    async run(basal, size, { time }) {
      let n = 0;
      const repeat = repeater(time, size);
      basal.addModule(0, await new Provider().start());
      await basal.serve();
      const params = { n: { type: "integer", min: 0, max: 1e6 } };
      await basal.deploy("t", "return 1;", { params, template: { max_per_agent: 1e4, max_lifetime: "1d" } });
      const asked = () => ({ template: "t", params: { n: n++ }, expires_in: "1d" });
      const [ask, flags] = [await basal.mcp(), ["--agent", "a", "--expires-in", "1d", "--params"]];
      await repeat("CLI `instantiate`", async () => (await basal.cli("instantiate", "t", ...flags, `{"n":${n++}}`)).new);
      await repeat("HTTP instantiate", async () => (await basal.op("flow.instantiate", { ...asked(), agent_id: "a" })).new);
      await repeat("MCP instantiate", () => ask("tools/call", { name: "flow", arguments: { op: "flow.instantiate", params: asked() } }));

      const llm = { iq: 1, token_cap: { tokens: 1e9, window: "1d" }, max_output: 100 };
      await basal.deploy("f", `return (await llm({ prompt: "Go." })).text;`, { llm });
      await repeat("CLI trigger, with one `llm`", async () => (await basal.cli("trigger", "f", "--wait")).result);
      await repeat("HTTP trigger, with one `llm`", () => basal.run("f"));
    },
  },

  authoring: {
    size: 500,
    unit: "calls",
    async run(basal, size, { time }) {
      basal.addModule();
      const script = `for (let i = 0; i < ${size}; i++) await ops.call("m", "read", {}); return 1;`;
      const flow = basal.flow("f", script, OPS);
      const { run_id } = await basal.cli("run", flow, "--yes");
      const verb = (/** @type {string} */ name, /** @type {string} */ of) =>
        time(`CLI \`${name}\``, async () => Boolean(await basal.cli(name, of)), true);
      mkdirSync(`${flow}/tests`);
      basal.file("f/tests/case.json", JSON.stringify(await basal.cli("export", run_id)));
      for (const name of ["check", "types", "test"]) await verb(name, flow);
      for (const name of ["export", "replay"]) await verb(name, run_id);
    },
  },

  agent: {
    size: 2_000,
    unit: "turns in all",
    async run(basal, size, { record }) {
      const provider = new Provider();
      basal.addModule(0, await provider.start());
      await basal.serve();
      const llm = { iq: 1, token_cap: { tokens: 1e9, window: "1d" }, max_output: 100, tools: true };
      const request = `{ prompt: "Go.", tools: [{ module: "m", op: "read" }], maxSteps: 200 }`;
      await basal.deploy("f", `return (await runAgent(${request})).steps;`, { ...OPS, llm });
      for (const turns of [10, 200]) {
        const before = await basal.storeBytes();
        // The module and a worker start outside the timing.
        await basal.serve();
        provider.reset(2);
        await basal.run("f");
        provider.reset(turns);
        const began = performance.now();
        for (let done = 0; done < size; done += turns) assert.equal(await basal.run("f"), turns);
        const ms = performance.now() - began - provider.busyMs;
        record(`loops of ${turns}: µs a turn, with its syncs and its tool`, (1000 * ms) / size);
        record(`loops of ${turns}: the provider's µs, left out`, (1000 * provider.busyMs) / size);
        record(`loops of ${turns}: bytes stored a turn`, ((await basal.storeBytes()) - before) / size);
      }
    },
  },

  replay: {
    size: 100_000,
    unit: "calls",
    async run(basal, size, { time }) {
      await basal.serve();
      const script = `for (let i = 0; i < trigger; i++) await kv.get("key " + i);
        return await ask({ title: "Go on?", options: ["yes"] });`;
      await basal.deploy("f", script, { ask: true });
      const { run_id } = await basal.op("flow.trigger", { flow_id: "f", trigger: size });
      const asked = async () => {
        while ((await basal.op("card.list")).length === 0) await pause(10);
        return (await basal.op("run.list"))[0].state;
      };
      await time("first time", asked, "waiting");
      const [{ card_id }] = await basal.op("card.list");
      await basal.stop();
      const resume = async () => {
        await basal.serve();
        await basal.op("card.answer", { card_id, option: "yes" });
        return (await basal.op("run.wait", { run_id })).result;
      };
      await time("restart and replay", resume, "yes");
    },
  },

  sleep: {
    size: 5_000,
    unit: "sleeps",
    async run(basal, size, { time }) {
      await basal.serve();
      await basal.deploy("f", "let i = 0; for (; i < trigger; i++) await sleep(1); return i;");
      await time("1 ms each", () => basal.run("f", size), size);
    },
  },

  flows: {
    size: 1_000,
    unit: "flows",
    async run(basal, size, { time, record }) {
      await basal.serve();
      /** @param {string} flow_id */
      const firstRun = async (flow_id) => {
        let runs;
        while ((runs = await basal.op("run.list", { flow_id })).length === 0) await pause(100);
        return basal.op("run.wait", { run_id: runs.at(-1).run_id });
      };
      /**
       * @param {string} label
       * @param {string} prefix
       */
      const allEnded = async (label, prefix) => {
        const runs = await each(size, (i) => firstRun(prefix + i));
        assert.deepEqual(runs.map((run) => run.result), range(size));
        const began = Math.min(...runs.map((run) => run.admitted_at));
        record(label, Math.max(...runs.map((run) => run.ended_at)) - began);
      };
      const event = { module: "ci", name: "passed", version: 1 };
      const deploy = (/** @type {number} */ i) =>
        basal.deploy(`e${i}`, `return ${i};`, { trigger: { events: [event] } });
      await time("install and approve", async () => (await each(size, deploy)).length, size);
      await basal.op("event.emit", { ...event, key: "1" });
      await allEnded("one event fires all", "e");
      await time("HTTP `flow.list`", async () => (await basal.op("flow.list")).flows.length, size);
      await time("CLI `health`", async () => (await basal.cli("health")).flows.length, size);

      // An interval counts from approval, so these are due as close together as they are approved.
      const trigger = { schedule: { interval: "4s" } };
      const installs = await each(size, (i) => basal.install(`s${i}`, `return ${i};`, { trigger }));
      await each(size, (i) => basal.op("flow.approve", { flow_id: `s${i}`, code_hash: installs[i].code_hash }));
      await allEnded("all come due", "s");
    },
  },

  instances: {
    size: 10_000,
    unit: "instances",
    async run(basal, size, { time, record }) {
      await basal.serve();
      const script = `return params.n; // ${"x".repeat(100_000)}`;
      const params = { n: { type: "integer", min: 0, max: size } };
      const template = { max_per_agent: size, max_lifetime: "1d" };
      await basal.deploy("t", script, { params, template, trigger: { schedule: { interval: "1d" } } });
      const before = await basal.storeBytes();
      await basal.serve();
      /** @type {number[]} */
      const times = [];
      const tenth = size / 10;
      let last;
      for (const n of range(size)) {
        const began = performance.now();
        last = await basal.op("flow.instantiate", { template: "t", agent_id: "a", params: { n }, expires_in: "1d" });
        times.push(performance.now() - began);
      }
      const median = (/** @type {number[]} */ all) => 1000 * all.sort((a, b) => a - b)[tenth / 2];
      record("µs for one of the first tenth", median(times.slice(0, tenth)));
      record("µs for one of the last tenth", median(times.slice(-tenth)));
      record("bytes stored for each, of a 100 kB script", ((await basal.storeBytes()) - before) / size);
      const { flow_id } = last;
      await time("restart, and a run", () => basal.serve().then(() => basal.run(flow_id)), size - 1);
    },
  },

  store: {
    size: 1_000_000,
    unit: "runs",
    async run(basal, size, { time }) {
      const flow = basal.flow("f", `await kv.get("key"); return 1;`);
      await basal.cli("run", flow, "--yes");
      multiplyRun(basal.home, size);
      const count = async (/** @type {string[]} */ ...args) => (await basal.cli("runs", ...args)).length;
      await time("CLI `verify`", async () => (await basal.cli("verify")).runs, size);
      await time("CLI `runs`", () => count(), 50);
      await time("CLI `runs --state failed`", () => count("--flow", "f", "--state", "failed"), 0);
      await time("CLI `list`", async () => (await basal.cli("list")).flows.length, 1);
      await time("CLI `health`", async () => (await basal.cli("health")).flows.length, 1);
      await time("CLI `run`", async () => (await basal.cli("run", flow, "--yes")).result, 1);
      await time("start, and a run", () => basal.serve().then(() => basal.run("f")), 1);

      const sinks = [{ agent: "me", digest_max: "silent" }];
      await basal.deploy("rare", `await sink.digest("me", { title: "t", body: "b" }); return 1;`, { sinks });
      const { run_id } = await basal.op("flow.trigger", { flow_id: "rare", wait: true });
      const { card_id } = await basal.install("f", "return 2;", { version: 2 });
      const { headers } = await fetch((await basal.cli("console")).url, { redirect: "manual" });
      const cookie = headers.get("set-cookie")?.split(";")[0] ?? "";
      const base = new URL(headers.get("location") ?? "", (await basal.cli("console")).url);
      const runs = ["", "flow=f", "state=failed", "flow=f&state=failed", "flow=rare&state=succeeded", "before=r99-0"];
      const pages = ["cards", `card?id=${card_id}`, "flows", "flow?id=f", `run?id=${run_id}`, "inboxes", "inbox?id=me", "health"];
      for (const page of [...pages, ...runs.map((query) => `runs?${query}`)]) {
        const get = async () => (await (await fetch(new URL(page, base), { headers: { cookie } })).text()).includes("Nothing was done");
        await time(`console \`${page.replace(/\?id=.*/, "")}\``, get, false);
      }
    },
  },

  git: {
    size: 50_000,
    unit: "commits",
    async run(basal, size, { time }) {
      const repo = repository(basal.folder, size);
      await basal.serve();
      /** @type {[string, string, unknown][]} */
      const calls = [
        ["log", `(await git.log(trigger, { maxCount: ${size / 10} })).length`, size / 10],
        ["log-path", `(await git.log(trigger, { path: "0/0/7" })).length`, size / 1000],
        ["tags", "(await git.describeTags(trigger)).nearest", `v${size}`],
        ["show", `git.show(trigger, "main", "0/0/0")`, `${size}\n`],
        ["diff", `(await git.diff(trigger, "v1000", "main")).split("diff --git").length - 1`, 1000],
      ];
      for (const [id, call, expected] of calls) {
        await basal.deploy(id, `return ${call};`, { git: { read: [repo] } });
        await time(id, () => basal.run(id, repo), expected);
      }
    },
  },

  install: {
    size: 20_000,
    unit: "lines",
    async run(basal, size, { time }) {
      const lines = range(size).map((i) => `function f${i}(x) { return x + ${i}; }\n`);
      const script = `${lines.join("")}await kv.set("key", 1); return f7(1);`;
      const flow = basal.flow("f", script);
      await time("CLI `run`", async () => (await basal.cli("run", flow, "--yes")).result, 8);
      await basal.serve();
      const install = async () => (await basal.install("g", script, {}, false)).dry_run.runs[0]?.result;
      await time("HTTP, with its dry run", install, 8);
      const run = await codemode(basal);
      await time("MCP codemode", () => run(`${lines.join("")}return f7(1);`), 8);
    },
  },

  tools: {
    size: 5_000,
    unit: "tools",
    async run(basal, size, { time }) {
      basal.addModule(size);
      const ask = await basal.mcp();
      /** @param {string} query */
      const finds = async (query) => {
        const { content } = await ask("tools/call", { name: "codemode_tools", arguments: { query } });
        return content[0].text.includes("spare_");
      };
      await time("MCP first `tools/list`", async () => (await ask("tools/list")).tools.length, 5);
      await time("`codemode_tools`, all", () => finds(""), true);
      await time("`codemode_tools`, words", () => finds("spare text bytes"), true);
      const call = async () => {
        const params = { name: "codemode", arguments: { code: "await tools.m.spare_7({})" } };
        return (await ask("tools/call", params)).structuredContent.value;
      };
      await time("first program", call, "x");
      await time("second program", call, "x");
    },
  },
};
