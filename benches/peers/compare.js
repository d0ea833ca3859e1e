// Measures the systems one after another, each in its own process and namespace, and reports.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { chart } from "./report/chart.js";
import { machine } from "./report/machine.js";
import { markdown } from "./report/markdown.js";

/** @import { Result } from "./report/measures.js" */

const PEERS = {
  durable: ["restate", "dbos-ts", "dbos-py-wal", "temporal", "temporal-tuned"],
  codemode: ["cloudflare", "monty", "isolated-vm", "quickjs"],
};
const here = import.meta.dirname;
const peersDir = path.dirname(here);

/** @param {string} message @returns {never} */
function refuse(message) {
  console.error(`${message}\n\n${fs.readFileSync(`${here}/usage.txt`, "utf8")}`);
  process.exit(2);
}

function readOptions() {
  try {
    return parseArgs({
      options: {
        durable: { type: "string", default: "restate,dbos-ts,dbos-py-wal" },
        codemode: { type: "string", default: "cloudflare,monty" },
        "basal-only": { type: "boolean", default: false },
        quick: { type: "boolean", default: false },
        chart: { type: "string" },
      },
    }).values;
  } catch (error) {
    return refuse(/** @type {Error} */ (error).message);
  }
}

const options = readOptions();
const folder = path.join(peersDir, options.quick ? "results-quick" : "results");
const sitting = new Date().toISOString();

/** @param {keyof typeof PEERS} suite */
function plan(suite) {
  if (options[suite] === "none") return [];
  const peers = options[suite].split(",").filter((name) => name !== "basal");
  const unknown = peers.find((name) => !PEERS[suite].includes(name));
  if (unknown !== undefined) refuse(`--${suite} has no peer "${unknown}"`);
  return ["basal", ...(options["basal-only"] ? [] : peers)].map((name) => ({ suite, name }));
}

/**
 * Runs one driver and keeps its result. Returns whether it succeeded.
 * @param {{ suite: string, name: string }} system
 */
function measure({ suite, name }) {
  console.error(`${suite}: ${name}`);
  const file = `${folder}/${suite}-${name}.json`;
  fs.rmSync(file, { force: true });
  const driver =
    name === "monty"
      ? ["python", `${here}/codemode/monty.py`]
      : ["node", `${here}/${suite}/main.js`, name];
  const { status, signal, stdout } = spawnSync(`${here}/offline.sh`, driver, {
    cwd: peersDir,
    env: { ...process.env, PEERS_QUICK: options.quick ? "1" : "" },
    stdio: ["ignore", "pipe", "inherit"],
    encoding: "utf8",
  });
  if (signal === "SIGINT" || status === 130) process.exit(130);
  if (status !== 0) return false;
  const result = { suite, name, sitting, machine: machine(peersDir), ...JSON.parse(stdout) };
  fs.writeFileSync(file, `${JSON.stringify(result, null, 2)}\n`);
  return true;
}

/** @returns {Result[]} basal's first */
function keptResults() {
  return fs
    .globSync(`${folder}/*.json`)
    .sort()
    .map((file) => JSON.parse(fs.readFileSync(file, "utf8")))
    .sort((a, b) => Number(b.name === "basal") - Number(a.name === "basal"));
}

const systems = [...plan("durable"), ...plan("codemode")];
if (systems.length === 0) refuse("both suites are skipped");
if (!options["basal-only"]) fs.rmSync(folder, { recursive: true, force: true });
else if (keptResults().every(({ name }) => name === "basal")) {
  refuse(`--basal-only needs the peers' results, and ${folder} has none`);
}
fs.mkdirSync(folder, { recursive: true });

const failed = systems.filter((system) => !measure(system));
const results = keptResults();
if (results.length > 0) {
  const report = markdown(results, options.quick);
  const chartFile = options.chart ?? `${folder}/chart.svg`;
  console.log(report);
  fs.writeFileSync(`${folder}/report.md`, `${report}\n`);
  fs.writeFileSync(chartFile, chart(results));
  console.error(`\nresults: ${folder}\nchart: ${chartFile}`);
}
for (const { suite, name } of failed) console.error(`failed, and left out: ${suite}: ${name}`);
process.exitCode = failed.length > 0 ? 1 : 0;
