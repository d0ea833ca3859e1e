// The measures of the report, and how each is read from a raw result.
import { sum } from "../lib/timing.js";

/**
 * @import { CodemodeFigures } from "../codemode/main.js"
 * @import { DurableFigures } from "../durable/main.js"
 */

/**
 * One kept file. It has the figures of its own suite only.
 * @typedef {{ suite: string, name: string, sitting: string, machine: string }
 *   & DurableFigures & CodemodeFigures} Result
 */

/**
 * @typedef {object} Measure
 * @property {string} title
 * @property {string} unit
 * @property {"durable" | "codemode"} suite
 * @property {(result: Result) => number | undefined} read
 * @property {boolean} [moreIsBetter]
 */

/** @typedef {{ name: string, value: number }} Figure */

/** @param {number[]} values */
export const median = (values) => values.toSorted((a, b) => a - b)[(values.length - 1) >> 1];

/** @param {Result} result */
const allMemory = ({ idle: { memory } }) =>
  (memory.server_pss_mib ?? 0) + (memory.worker_pss_mib ?? 0);

/** @type {Measure[]} */
export const MEASURES = [
  {
    title: "One-step run, request to result",
    unit: "ms",
    suite: "durable",
    read: (it) => it.one_step_run.p50_ms,
  },
  {
    title: "Sequential durable step",
    unit: "ms",
    suite: "durable",
    read: (it) => it.sequential_step.p50_ms,
  },
  {
    title: "Ten-step runs, 64 at a time",
    unit: "steps/s",
    suite: "durable",
    read: (it) => it.loaded.steps_per_s,
    moreIsBetter: true,
  },
  {
    title: "Cold start to first result",
    unit: "ms",
    suite: "durable",
    read: (it) => median(it.cold_starts.map(({ ms }) => ms)),
  },
  {
    title: "Idle memory, without basal's tool server",
    unit: "MiB",
    suite: "durable",
    read: (it) => (it.name === "basal" ? it.idle.memory.engine_pss_mib : allMemory(it)),
  },
  {
    title: "Idle memory, every process",
    unit: "MiB",
    suite: "durable",
    // With no figure for the engine, the confined workers could not be read.
    read: (it) => (it.name !== "basal" || it.idle.memory.engine_pss_mib ? allMemory(it) : undefined),
  },
  {
    title: "Disk per finished step",
    unit: "B",
    suite: "durable",
    read: (it) => it.disk.bytes_per_step,
  },
  {
    title: "Effects repeated per SIGKILL under load",
    unit: "",
    suite: "durable",
    read: ({ crash: { kills } }) => sum(kills.map((kill) => kill.repeated)) / kills.length,
  },
  {
    title: "Codemode, trivial program",
    unit: "ms",
    suite: "codemode",
    read: (it) => it.trivial.p50_ms,
  },
  {
    title: "Codemode, 100 read-only calls",
    unit: "ms",
    suite: "codemode",
    read: (it) => it.calls100.p50_ms,
  },
];

/**
 * The figure of each system that has one, the best first.
 * @param {Measure} measure
 * @param {Result[]} results
 * @returns {Figure[]}
 */
export function ranking({ suite, read, moreIsBetter }, results) {
  return results
    .flatMap((result) => {
      const value = result.suite === suite ? read(result) : undefined;
      return value === undefined ? [] : [{ name: result.name, value }];
    })
    .sort((a, b) => (moreIsBetter ? b.value - a.value : a.value - b.value));
}

/** @param {number} value */
export const format = (value, unit = "") =>
  `${value.toLocaleString("en-US", { maximumSignificantDigits: 3 })} ${unit}`.trim();
