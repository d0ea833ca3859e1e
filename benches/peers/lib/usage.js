// The memory and CPU of the system under test, and the noise around it.
import os from "node:os";
import { cpuMs, machineCpuMs, memoryKib, programName } from "./proc.js";
import { children, pids, pidsOf } from "./processes.js";
import { now, round, sum } from "./timing.js";

/** @param {number[]} kib */
const mib = (kib) => round(sum(kib) / 1024);

/** MiB by role. PSS counts a page that processes share once, as Postgres needs. */
export function memory() {
  /** @type {Record<string, number>} */
  const used = {};
  for (const child of children) {
    const each = pidsOf(child).map(memoryKib);
    used[`${child.role}_rss_mib`] = mib(each.map(({ rss }) => rss));
    used[`${child.role}_pss_mib`] = mib(each.map(({ pss }) => pss));
  }
  const engine = pids().filter((pid) => programName(pid).startsWith("ck-basal"));
  // Only root can read a confined worker's maps, and leaving workers out would flatter basal.
  if (engine.length > 0 && process.getuid?.() === 0) {
    used.engine_pss_mib = mib(engine.map((pid) => memoryKib(pid).pss));
  }
  return used;
}

export const systemCpuMs = () => sum(pids().map(cpuMs));

/**
 * Adds the load average and `other_cores`: CPU used meanwhile by anything but the system and this
 * driver.
 * @template {object} T
 * @param {() => Promise<T>} measure
 */
export async function withLoad(measure) {
  const otherMs = () => machineCpuMs() - systemCpuMs() - cpuMs(process.pid);
  const [began, before] = [now(), otherMs()];
  const figures = await measure();
  const cores = (otherMs() - before) / (now() - began);
  return { ...figures, load1: os.loadavg()[0], other_cores: Math.max(0, Number(cores.toFixed(2))) };
}
