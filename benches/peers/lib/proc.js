// What /proc says of a process. One that has gone reads as empty.
import fs from "node:fs";
import { sum } from "./timing.js";

const TICK_MS = 10;

/** @param {string} file */
function read(file) {
  try {
    return fs.readFileSync(`/proc/${file}`, "utf8");
  } catch {
    return "";
  }
}

/** The process and its descendants. @param {number} pid @returns {number[]} */
export function tree(pid) {
  let tasks;
  try {
    tasks = fs.readdirSync(`/proc/${pid}/task`);
  } catch {
    return [];
  }
  const children = tasks.flatMap((task) => read(`${pid}/task/${task}/children`).split(" "));
  return [pid, ...children.filter(Boolean).map(Number).flatMap(tree)];
}

/** @param {number} pid */
export const programName = (pid) => read(`${pid}/comm`);

/** @param {number} pid */
export function memoryKib(pid) {
  const maps = read(`${pid}/smaps_rollup`);
  /** @param {RegExp} line */
  const field = (line) => Number(maps.match(line)?.[1] ?? 0);
  return { rss: field(/^Rss:\s+(\d+)/m), pss: field(/^Pss:\s+(\d+)/m) };
}

/** User and system time, with that of the children it has waited for. @param {number} pid */
export function cpuMs(pid) {
  const fields = read(`${pid}/stat`).split(") ").at(-1)?.split(" ") ?? [];
  return TICK_MS * sum(fields.slice(11, 15).map(Number));
}

export function machineCpuMs() {
  const [user, nice, system, , , , , steal] = read("stat").split(/\s+/).slice(1).map(Number);
  return TICK_MS * (user + nice + system + steal);
}
