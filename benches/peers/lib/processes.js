// The processes and the scratch folder of one driver. Both go when it exits. Only processes that
// were started here are ever signalled, by their ids.
import { execFileSync, spawn } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { tree } from "./proc.js";
import { sleep } from "./timing.js";

/**
 * @import { ChildProcessWithoutNullStreams, ExecFileSyncOptions } from "node:child_process"
 * @typedef {object} Child
 * @property {"server" | "worker"} role
 * @property {ChildProcessWithoutNullStreams} process has streams only if started with `pipe`
 * @property {NodeJS.Signals} stopSignal
 * @property {Promise<unknown>} gone
 */

if (Object.keys(os.networkInterfaces()).some((name) => name !== "lo")) {
  throw new Error("some peers call home, so a driver runs only under offline.sh: use run.sh");
}

/** @type {Set<Child>} */
export const children = new Set();
export const scratch = fs.mkdtempSync(path.resolve("run-"));
const logFile = path.join(scratch, "children.log");
const log = fs.openSync(logFile, "a");

/**
 * @param {Child["role"]} role
 * @param {string[]} command
 * @param {{ env?: NodeJS.ProcessEnv, pipe?: boolean, stopSignal?: NodeJS.Signals,
 *   cwd?: string, uid?: number, gid?: number }} [options]
 */
export function start(role, [program, ...args], options = {}) {
  const { env, pipe, stopSignal = "SIGTERM", ...rest } = options;
  const started = spawn(program, args, {
    env: { ...process.env, ...env },
    stdio: pipe ? ["pipe", "pipe", log] : ["ignore", log, log],
    ...rest,
  });
  /** @type {Child} */
  const child = {
    role,
    stopSignal,
    process: /** @type {ChildProcessWithoutNullStreams} */ (started),
    gone: new Promise((resolve) => started.on("exit", () => resolve(children.delete(child)))),
  };
  children.add(child);
  return child;
}

/**
 * Runs a command to its end, and returns what it printed.
 * @param {string[]} command
 * @param {ExecFileSyncOptions} [options]
 */
export const output = ([program, ...args], options) =>
  execFileSync(program, args, { stdio: "pipe", ...options, encoding: "utf8" }).trim();

/** @param {Child} child */
export const pidsOf = ({ process: { pid } }) => (pid ? tree(pid) : []);
export const pids = () => [...children].flatMap(pidsOf);

export function killAll() {
  const gone = [...children].map((child) => child.gone);
  for (const pid of pids()) {
    try {
      process.kill(pid, "SIGKILL");
    } catch {
      // It has gone already.
    }
  }
  return Promise.all(gone);
}

/** Stops them gracefully, workers first. */
export async function stopAll() {
  for (const role of ["worker", "server"]) {
    for (const child of [...children].filter((it) => it.role === role)) {
      child.process.kill(child.stopSignal);
      await Promise.race([child.gone, sleep(30_000)]);
    }
  }
  await killAll();
}

process.on("exit", (code) => {
  killAll();
  if (code) console.error(fs.readFileSync(logFile, "utf8").slice(-3000));
  fs.rmSync(scratch, { recursive: true, force: true, maxRetries: 10 });
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(130));
setTimeout(() => {
  console.error("the driver ran past 9 minutes");
  process.exit(124);
}, 540_000).unref();
