// What the phases ask of a durable system, and the checked runs that they make on it.
import fs from "node:fs";
import path from "node:path";
import { scratch } from "../lib/processes.js";
import { now, retry } from "../lib/timing.js";

/**
 * Starts the run of this id, or attaches to it if it is known, and awaits its result.
 * @typedef {(id: string, steps: number) => Promise<unknown>} Submit
 */

/**
 * @typedef {object} System
 * @property {Record<string, string>} versions
 * @property {(folder: string, env: NodeJS.ProcessEnv) => Promise<Submit>} start
 *   boots it on a data folder, new or existing
 * @property {RegExp} [notData] files that do not count as disk used by steps
 */

export const CONCURRENCY = 64;
export const MAX_RUNS = 100_000;

let nextId = 0;
export const newId = () => `run-${nextId++}`;
export const newFolder = () => fs.mkdtempSync(path.join(scratch, "data-"));

/** @param {string} folder */
export const isEmpty = (folder) => fs.readdirSync(folder).length === 0;

/** @param {string} name */
export const workerFile = (name) => path.join(import.meta.dirname, "workers", name);

/**
 * Starts the system. `ms` is the time from spawning its processes to the first finished run.
 * @param {System} system
 * @param {string} folder
 * @param {NodeJS.ProcessEnv} [env]
 */
export async function boot(system, folder, env = {}) {
  const [began, firstId] = [now(), newId()];
  const submit = await system.start(folder, env);
  /** @param {number} steps */
  async function run(steps, id = newId()) {
    const result = await submit(id, steps);
    if (result !== (steps * (steps + 1)) / 2) throw new Error(`${id}: wrong result ${result}`);
  }
  await retry(() => run(1, firstId));
  return { run, ms: Math.round(now() - began) };
}
