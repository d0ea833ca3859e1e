// SIGKILL of every process under load: which effects are repeated, and which are missing.
import fs from "node:fs";
import path from "node:path";
import { killAll, scratch } from "../../lib/processes.js";
import { isQuick, now, retry, sleep, span } from "../../lib/timing.js";
import { boot, CONCURRENCY, MAX_RUNS, newFolder, newId } from "../system.js";

const STEPS = 10;
const KILL_AFTER_MS = isQuick ? [span(2500)] : [2500, 2870, 3240];
const env = { EFFECTS_FILE: path.join(scratch, "effects.txt") };

const effects = () => fs.readFileSync(env.EFFECTS_FILE, "utf8").split("\n").filter(Boolean);

function repeats() {
  const all = effects();
  return all.length - new Set(all).size;
}

/**
 * Loads the system for `ms`, kills it, and returns the ids of the runs that were cut off.
 * @param {(steps: number, id: string) => Promise<void>} run
 * @param {number} ms
 * @param {string[]} started gains the id of each run
 */
async function killUnderLoad(run, ms, started) {
  /** @type {Set<string>} */
  const inFlight = new Set();
  let isKilled = false;
  async function client() {
    while (!isKilled && started.length < MAX_RUNS) {
      const id = newId();
      started.push(id);
      inFlight.add(id);
      await run(STEPS, id);
      if (!isKilled) inFlight.delete(id);
    }
  }
  // A run that the kill cuts off fails, or never answers.
  for (let i = 0; i < CONCURRENCY; i++) client().catch(() => {});
  await sleep(ms);
  isKilled = true;
  await killAll();
  return [...inFlight];
}

/** @param {import("../system.js").System} system */
export async function crash(system) {
  const folder = newFolder();
  /** @type {string[]} */
  const started = [];
  const kills = [];
  let { run } = await boot(system, folder, env);
  for (const ms of KILL_AFTER_MS) {
    const before = repeats();
    const cutOff = await killUnderLoad(run, ms, started);
    const killedAt = now();
    ({ run } = await boot(system, folder, env));
    await Promise.all(cutOff.map((id) => retry(() => run(STEPS, id))));
    const repeated = repeats() - before;
    kills.push({ in_flight: cutOff.length, repeated, recovered_ms: Math.round(now() - killedAt) });
  }
  await killAll();
  const seen = new Set(effects());
  const due = started.flatMap((id) => Array.from({ length: STEPS }, (_, i) => `${id}:${i + 1}`));
  return { crash: { kills, effects: seen.size, missing: due.filter((it) => !seen.has(it)).length } };
}
