// The hardware and software under a measurement.
import { execFileSync } from "node:child_process";
import os from "node:os";

/** @param {string} dataFolder */
export function machine(dataFolder) {
  const args = ["--noheadings", "--first-only", "--output", "FSTYPE", "--target", dataFolder];
  return [
    `${os.availableParallelism()} cores of ${os.cpus()[0].model.trim()}`,
    `${(os.totalmem() / 2 ** 30).toFixed(1)} GiB`,
    execFileSync("findmnt", args, { encoding: "utf8" }).trim(),
    `Linux ${os.release()}`,
    `Node.js ${process.versions.node}`,
  ].join(", ");
}
