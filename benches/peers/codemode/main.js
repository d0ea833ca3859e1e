// Measures one sandbox, and prints one line of JSON. usage: main.js NAME
import { sample, summary } from "../lib/timing.js";
import { withLoad } from "../lib/usage.js";
import { basal } from "./basal.js";
import { cloudflare } from "./cloudflare.js";
import { isolatedVm, quickjs } from "./embedded.js";

/**
 * @typedef {object} Sandbox
 * @property {Record<string, string>} versions
 * @property {(body: string) => Promise<unknown>} run makes a sandbox, runs a program and frees it
 * @property {() => Promise<unknown>} [emptyRequest] the transport alone
 */

/** @typedef {typeof figures} CodemodeFigures */

const TRIVIAL = "return 1 + 1;";
const CALLS = "let s = 0; for (let i = 1; i <= 100; i++) s += (await tools.noop({ i })).i; return s;";

/** @type {Record<string, () => Promise<Sandbox>>} */
const sandboxes = { basal, cloudflare, "isolated-vm": isolatedVm, quickjs };
const sandbox = await sandboxes[process.argv[2]]();

// Makes each source text new, so that no compile cache answers.
let serial = 0;

/** @param {string} body @param {number} expected */
async function run(body, expected) {
  const result = await sandbox.run(`const n = ${serial++}; ${body}`);
  if (result !== expected) throw new Error(`wrong result: ${result}`);
}

/** @param {string} body @param {number} expected */
async function time(body, expected) {
  await sample(() => run(body, expected), 30, 1000); // warm-up
  return withLoad(async () => summary(await sample(() => run(body, expected), 500, 5000)));
}

await run(TRIVIAL, 2);
const figures = {
  versions: sandbox.versions,
  trivial: await time(TRIVIAL, 2),
  calls100: await time(CALLS, 5050),
  empty_request: sandbox.emptyRequest && summary(await sample(sandbox.emptyRequest, 500, 2000)),
};
console.log(JSON.stringify(figures));
process.exit(0);
