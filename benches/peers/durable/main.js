// Measures one durable system, and prints one line of JSON. usage: main.js NAME
import { syncCost } from "./disk.js";
import { cold } from "./phases/cold.js";
import { crash } from "./phases/crash.js";
import { latency } from "./phases/latency.js";
import { throughput } from "./phases/throughput.js";
import { basal } from "./systems/basal.js";
import { dbosPython, dbosTypeScript } from "./systems/dbos.js";
import { restate } from "./systems/restate.js";
import { temporal, TUNED } from "./systems/temporal.js";

/**
 * @import { System } from "./system.js"
 * @typedef {typeof figures} DurableFigures
 */

/** @type {Record<string, () => System | Promise<System>>} */
const systems = {
  basal,
  restate,
  "dbos-ts": dbosTypeScript,
  "dbos-py-wal": dbosPython,
  temporal: () => temporal([]),
  "temporal-tuned": () => temporal(TUNED),
};

const system = await systems[process.argv[2]]();
const figures = {
  versions: system.versions,
  sync: await syncCost(),
  ...(await cold(system)),
  ...(await latency(system)),
  ...(await throughput(system)),
  ...(await crash(system)),
};
console.log(JSON.stringify(figures));
process.exit(0);
