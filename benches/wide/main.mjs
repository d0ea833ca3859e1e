// Times every feature on large inputs, and prints a Markdown table. Each case also runs at a tenth
// of its size, so a ratio far over 10 shows something quadratic. It needs git and sqlite3.

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { isDeepStrictEqual } from "node:util";

import { Basal } from "./basal.mjs";
import { CASES } from "./cases.mjs";

// Not the system's temporary folder, which is often in memory.
const SCRATCH = fileURLToPath(new URL("../../target/tmp", import.meta.url));

/**
 * Gives the milliseconds of each thing that the case times.
 * @param {string} program
 * @param {import("./cases.mjs").Case["run"]} run
 * @param {number} size
 */
async function measure(program, run, size) {
  mkdirSync(SCRATCH, { recursive: true });
  const basal = new Basal(program, mkdtempSync(join(SCRATCH, "wide-")));
  /** @type {Map<string, number>} */
  const times = new Map();
  try {
    await run(basal, size, {
      record: (label, ms) => times.set(label, ms),
      async time(label, work, expected) {
        const began = performance.now();
        const result = await work();
        times.set(label, performance.now() - began);
        if (!isDeepStrictEqual(result, expected)) {
          assert.fail(`${label}: wrong result: ${JSON.stringify(result)?.slice(0, 200)}`);
        }
      },
    });
  } finally {
    await basal.stop();
    rmSync(basal.folder, { recursive: true });
  }
  return times;
}

const [program, ...chosen] = process.argv.slice(2);
if (!program || chosen.some((name) => !Object.hasOwn(CASES, name))) {
  console.error(`usage: node benches/wide/main.mjs CK_BASAL [${Object.keys(CASES).join("|")}]...`);
  process.exit(2);
}

console.log("| Case | Size | Timed | ms at a tenth | ms | Ratio |\n|---|---|---|--:|--:|--:|");
for (const [name, { size, unit, run }] of Object.entries(CASES)) {
  if (chosen.length > 0 && !chosen.includes(name)) continue;
  try {
    const tenth = await measure(resolve(program), run, size / 10);
    for (const [label, ms] of await measure(resolve(program), run, size)) {
      const small = tenth.get(label) ?? NaN;
      const figures = [small.toFixed(0), ms.toFixed(0), (ms / small).toFixed(1)];
      console.log(`| ${[name, `${size.toLocaleString("en")} ${unit}`, label, ...figures].join(" | ")} |`);
    }
  } catch (error) {
    console.error(`${name} failed: ${error}`);
    process.exitCode = 1;
  }
}
