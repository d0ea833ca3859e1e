// A flow is the body of a function, which neither ESLint nor tsc can read. This copies each
// example into wrapped/ as a whole function, on the same line numbers.

import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

rmSync("wrapped", { recursive: true, force: true });
mkdirSync("wrapped");
const pack = "../../crates/basal-module/pack";
for (const folder of [".", `${pack}/templates`, `${pack}/../scaffold`]) {
  for (const name of readdirSync(folder).filter((name) => existsSync(`${folder}/${name}/flow.js`))) {
    const body = readFileSync(`${folder}/${name}/flow.js`, "utf8");
    writeFileSync(`wrapped/${name}.js`, `export default async function flow() { ${body}\n}\n`);
  }
}
copyFileSync(`${pack}/lib/watch.js`, "wrapped/watch.cjs");

// The worker's own script runs among the same globals, so it is checked here too.
copyFileSync("../../crates/basal-worker/src/globals/models.js", "wrapped/worker-models.js");
