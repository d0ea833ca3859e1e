// `node main.js PATH/TO/ck-basal` prints `{checks, scenarios, failures}`.

import { rmSync } from "node:fs";

import { conformance } from "./conformance.js";
import { modules } from "./modules.js";
import { makePlace } from "./place.js";
import { programs } from "./programs.js";

const report = { checks: 0, scenarios: 0, failures: /** @type {string[]} */ ([]) };

/**
 * @param {"checks" | "scenarios"} kind
 * @returns {import("./place.js").Check}
 */
const counting = (kind) => async (name, check) => {
  try {
    await check();
    report[kind] += 1;
  } catch (error) {
    console.error(name, error);
    report.failures.push(name);
  }
};

const place = makePlace(process.argv[2]);
try {
  await programs(place, counting("checks"));
  await modules(place, counting("checks"));
  await conformance(place, counting("scenarios"));
} finally {
  rmSync(place.folder, { recursive: true, force: true });
}
console.log(JSON.stringify(report));
process.exitCode = report.failures.length > 0 ? 1 : 0;
