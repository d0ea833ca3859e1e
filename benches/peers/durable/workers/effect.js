// What a step does in every system: nothing, unless the crash phase asks it to leave a line.
import fs from "node:fs";

const file = process.env.EFFECTS_FILE;

/** @param {string} id @param {number} i */
export function effect(id, i) {
  if (file) fs.appendFileSync(file, `${id}:${i}\n`);
}

/** @param {string} id @param {number} i */
export async function step(id, i) {
  effect(id, i);
  return i;
}
