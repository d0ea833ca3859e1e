// The cost of a sync, the count of them, and the size of a data folder.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { DatabaseSync } from "node:sqlite";
import { pids, scratch } from "../lib/processes.js";
import { sample, sleep, sum, summary } from "../lib/timing.js";

/** The floor under a durable step on this disk: append 4 KiB, then `fdatasync`. */
export async function syncCost() {
  const probe = fs.openSync(path.join(scratch, "probe"), "a");
  function append() {
    fs.writeSync(probe, Buffer.alloc(4096, 1));
    fs.fdatasyncSync(probe);
  }
  return summary(await sample(append, 300, 1000));
}

/**
 * The system's calls of `fsync` and `fdatasync` during `action`, or null if strace is missing or
 * may not attach.
 * @param {() => Promise<void>} action
 */
export async function countSyncs(action) {
  const file = path.join(scratch, "strace.txt");
  const targets = pids().flatMap((pid) => ["-p", `${pid}`]);
  const args = ["-f", "-o", file, "-e", "trace=fsync,fdatasync", ...targets];
  const strace = spawn("strace", args, { stdio: "ignore" });
  try {
    await once(strace, "spawn");
  } catch {
    return null;
  }
  const gone = once(strace, "exit");
  await sleep(500);
  if (strace.exitCode !== null) return null;
  await action();
  strace.kill("SIGINT");
  await gone;
  return fs.readFileSync(file, "utf8").match(/sync\(/g)?.length ?? 0;
}

/** @param {string} folder of a stopped system @param {RegExp} [notData] */
export function dataBytes(folder, notData) {
  // A leftover SQLite WAL is a fixed cost of a few MiB, not a cost per step.
  for (const wal of fs.readdirSync(folder).filter((name) => name.endsWith("-wal"))) {
    const database = new DatabaseSync(path.join(folder, wal.slice(0, -"-wal".length)));
    database.exec("PRAGMA wal_checkpoint(TRUNCATE)");
    database.close();
  }
  const entries = fs
    .readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((name) => !notData?.test(name))
    .map((name) => fs.lstatSync(path.join(folder, name)));
  return sum(entries.filter((entry) => entry.isFile()).map((file) => file.size));
}
