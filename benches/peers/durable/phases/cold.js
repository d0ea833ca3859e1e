// From spawning the processes on an empty folder to the first finished run.
import { killAll } from "../../lib/processes.js";
import { isQuick } from "../../lib/timing.js";
import { withLoad } from "../../lib/usage.js";
import { boot, newFolder } from "../system.js";

const STARTS = isQuick ? 1 : 3;

/** @param {import("../system.js").System} system */
export async function cold(system) {
  const starts = [];
  while (starts.length < STARTS) {
    starts.push(await withLoad(async () => ({ ms: (await boot(system, newFolder())).ms })));
    await killAll();
  }
  return { cold_starts: starts };
}
