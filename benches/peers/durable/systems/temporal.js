// Temporal: its development server on SQLite, and a worker in Node.js.
import { freePorts, waitForPort } from "../../lib/loopback.js";
import { packageVersion } from "../../lib/packages.js";
import { output, scratch, start } from "../../lib/processes.js";
import { workerFile } from "../system.js";

/** As durable as the defaults. Without the last, each hop waits for a 50 ms queue poll. */
export const TUNED = [
  ...["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"],
  ...["--dynamic-config-value", "history.transferProcessorMaxPollRPS=10000"],
];

/** @param {string[]} flags @returns {Promise<import("../system.js").System>} */
export async function temporal(flags) {
  const sdk = await import("@temporalio/client");
  const [port] = await freePorts(1);
  const bundle = `${scratch}/bundle.js`;
  output(["node", workerFile("temporal-bundle.js"), bundle]);
  const server = [
    ...["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port],
    ...["--log-level", "error", "--disable-config-file", "--disable-config-env"],
    ...["--dynamic-config-value", "frontend.enableServerVersionCheck=false", ...flags],
  ];
  return {
    versions: {
      cli: output(["temporal", "--version"]).replace("temporal version ", ""),
      sdk: packageVersion("@temporalio/worker"),
    },
    async start(folder, env) {
      start("server", [...server, "--db-filename", `${folder}/temporal.db`], {
        env: { TEMPORAL_VERSION_CHECK_DISABLED: "1" },
      });
      const worker = ["node", workerFile("temporal.js"), port, bundle];
      start("worker", worker, { env, stopSignal: "SIGKILL" });
      await waitForPort(port);
      const connection = await sdk.Connection.connect({ address: `127.0.0.1:${port}` });
      const client = new sdk.Client({ connection }).workflow;
      return async (id, steps) => {
        try {
          return await client.execute("flow", {
            taskQueue: "bench",
            workflowId: id,
            workflowIdReusePolicy: "REJECT_DUPLICATE",
            args: [id, steps],
          });
        } catch (error) {
          if (!(error instanceof sdk.WorkflowExecutionAlreadyStartedError)) throw error;
          return client.getHandle(id).result();
        }
      };
    },
  };
}
