// The system at rest, and then with one run at a time.
import { killAll } from "../../lib/processes.js";
import { sample, sleep, span, summary } from "../../lib/timing.js";
import { memory, systemCpuMs, withLoad } from "../../lib/usage.js";
import { countSyncs } from "../disk.js";
import { boot, newFolder } from "../system.js";

const LONG_RUN = 100;

async function atRest() {
  await sleep(span(3000));
  const [before, ms] = [systemCpuMs(), span(2000)];
  await sleep(ms);
  return { memory: memory(), cpu_percent: (100 * (systemCpuMs() - before)) / ms };
}

/** @param {import("../system.js").System} system */
export async function latency(system) {
  const { run } = await boot(system, newFolder());
  const idle = await atRest();
  await sample(() => run(1), 200, 2000); // warm-up
  const one_step_run = await withLoad(async () => summary(await sample(() => run(1), 2000, 10_000)));
  const sequential_step = await withLoad(async () => {
    const times = await sample(() => run(LONG_RUN), 30, 10_000);
    return summary(times.map((ms) => ms / LONG_RUN));
  });
  const syncs = await countSyncs(() => run(LONG_RUN));
  await killAll();
  return { idle, one_step_run, sequential_step, syncs_per_step: syncs && syncs / LONG_RUN };
}
