// Ten-step runs, 64 at a time, and the disk that they leave used.
import { stopAll } from "../../lib/processes.js";
import { now, round, span, summary } from "../../lib/timing.js";
import { memory, systemCpuMs, withLoad } from "../../lib/usage.js";
import { dataBytes } from "../disk.js";
import { boot, CONCURRENCY, MAX_RUNS, newFolder } from "../system.js";

const STEPS = 10;

/**
 * A closed loop. The clock runs until the last run has finished.
 * @param {(steps: number) => Promise<void>} run
 * @param {number} ms
 */
async function load(run, ms) {
  const began = now();
  /** @type {number[]} */
  const times = [];
  let errors = 0;
  async function client() {
    while (now() - began < ms && times.length + errors < MAX_RUNS) {
      const sent = now();
      try {
        await run(STEPS);
        times.push(now() - sent);
      } catch (error) {
        if (errors++ === 0) console.error(error);
      }
    }
  }
  await Promise.all(Array.from({ length: CONCURRENCY }, client));
  return { times, errors, seconds: (now() - began) / 1000 };
}

/** Samples memory each second. The function that it returns stops, and gives the peaks. */
function watchMemory() {
  /** @type {Record<string, number>} */
  const peak = {};
  const timer = setInterval(() => {
    for (const [name, mib] of Object.entries(memory())) peak[name] = Math.max(peak[name] ?? 0, mib);
  }, 1000);
  return () => {
    clearInterval(timer);
    return peak;
  };
}

/** @param {import("../system.js").System} system */
export async function throughput(system) {
  const folder = newFolder();
  await boot(system, folder);
  await stopAll();
  const emptyBytes = dataBytes(folder, system.notData);

  const { run, ...restart } = await withLoad(() => boot(system, folder));
  const warmUp = await load(run, span(3000));
  const peakMemory = watchMemory();
  const loaded = await withLoad(async () => {
    const before = systemCpuMs();
    const { times, errors, seconds } = await load(run, span(12_000));
    const steps = times.length * STEPS;
    const cpu_ms_per_step = round((systemCpuMs() - before) / steps);
    return { steps_per_s: round(steps / seconds), cpu_ms_per_step, errors, ...summary(times) };
  });
  const peak_memory = peakMemory();
  await stopAll();

  const steps = (warmUp.times.length + loaded.n) * STEPS;
  const bytes_per_step = Math.round((dataBytes(folder, system.notData) - emptyBytes) / steps);
  return { restart, loaded, peak_memory, disk: { steps, bytes_per_step } };
}
