// The flow in DBOS on Postgres. Takes runs as JSON lines on stdin. usage: dbos.js PORT
import readline from "node:readline";
import { DBOS } from "@dbos-inc/dbos-sdk";
import { step } from "./effect.js";

/** @param {string} id @param {number} steps */
async function sequence(id, steps) {
  let sum = 0;
  for (let i = 1; i <= steps; i++) sum += await DBOS.runStep(() => step(id, i), { name: "step" });
  return sum;
}

const flow = DBOS.registerWorkflow(sequence, { name: "flow" });
DBOS.setConfig({
  name: "bench",
  systemDatabaseUrl: `postgresql://bench@127.0.0.1:${process.argv[2]}/bench`,
  runAdminServer: false,
  enableOTLP: false,
  logLevel: "error",
});
await DBOS.launch();

readline.createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, steps } = JSON.parse(line);
  let reply;
  try {
    reply = { id, result: await DBOS.withNextWorkflowID(id, () => flow(id, steps)) };
  } catch (error) {
    reply = { id, error: String(error) };
  }
  process.stdout.write(`${JSON.stringify(reply)}\n`);
});
