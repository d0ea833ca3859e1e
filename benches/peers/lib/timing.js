// Clocks and samples.
import { setTimeout as sleep } from "node:timers/promises";

export { sleep };
export const isQuick = Boolean(process.env.PEERS_QUICK);
export const now = () => performance.now();

/** A span of the method, which `--quick` shortens. @param {number} ms */
export const span = (ms) => (isQuick ? ms / 40 : ms);

/** @param {number} value */
export const round = (value) => Number(value.toPrecision(4));

/** @param {number[]} values */
export const sum = (values) => values.reduce((a, b) => a + b, 0);

/** @param {number[]} samples in milliseconds */
export function summary(samples) {
  const sorted = samples.toSorted((a, b) => a - b);
  /** @param {number} quantile */
  const at = (quantile) => round(sorted[Math.ceil(quantile * sorted.length) - 1]);
  return { n: sorted.length, p50_ms: at(0.5), p99_ms: at(0.99) };
}

/**
 * Times `action` one call at a time, until `maxCount` calls or `maxMs` have gone by.
 * @param {() => unknown} action
 * @param {number} maxCount
 * @param {number} maxMs
 */
export async function sample(action, maxCount, maxMs) {
  const times = [];
  for (const end = now() + span(maxMs); times.length < maxCount && now() < end; ) {
    const began = now();
    await action();
    times.push(now() - began);
  }
  return times;
}

/**
 * Tries every 20 ms, for up to a minute.
 * @template T
 * @param {() => T | Promise<T>} action
 */
export async function retry(action) {
  for (const end = now() + 60_000; ; await sleep(20)) {
    try {
      return await action();
    } catch (error) {
      if (now() > end) throw error;
    }
  }
}
