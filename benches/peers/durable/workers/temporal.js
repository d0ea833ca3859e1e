// Temporal's worker. usage: temporal.js PORT BUNDLE
import { DefaultLogger, NativeConnection, Runtime, Worker } from "@temporalio/worker";
import { retry } from "../../lib/timing.js";
import { step } from "./effect.js";

const [port, codePath] = process.argv.slice(2);
Runtime.install({ logger: new DefaultLogger("ERROR") });
const worker = await retry(async () =>
  Worker.create({
    connection: await NativeConnection.connect({ address: `127.0.0.1:${port}` }),
    taskQueue: "bench",
    workflowBundle: { codePath },
    activities: { step },
  }),
);
await worker.run();
