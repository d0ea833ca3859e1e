// Restate: its server on defaults, and a service in Node.js.
import { freePorts, post, waitForPort } from "../../lib/loopback.js";
import { packageVersion } from "../../lib/packages.js";
import { start } from "../../lib/processes.js";
import { retry } from "../../lib/timing.js";
import { isEmpty, workerFile } from "../system.js";

/** @returns {Promise<import("../system.js").System>} */
export async function restate() {
  const [fabric, admin, ingress, service] = await freePorts(4);
  const server = [
    `node_modules/@restatedev/restate-server-linux-${process.arch}/bin/restate-server`,
    ...["--no-logo", "--node-name", "bench", "--log-filter", "warn", "--listen-mode", "tcp"],
    ...["--bind-ip", "127.0.0.1", "--advertised-host", "127.0.0.1", "--bind-port", fabric],
  ];
  const serverEnv = {
    RESTATE_DISABLE_TELEMETRY: "true",
    RESTATE_ADMIN__BIND_PORT: admin,
    RESTATE_INGRESS__BIND_PORT: ingress,
  };
  return {
    versions: {
      server: packageVersion("@restatedev/restate-server"),
      sdk: packageVersion("@restatedev/restate-sdk"),
    },
    async start(folder, env) {
      const isNew = isEmpty(folder);
      start("server", [...server, "--base-dir", folder], { env: serverEnv });
      start("worker", ["node", workerFile("restate.js"), service], {
        env: { ...env, RESTATE_LOGGING: "WARN" },
      });
      await waitForPort(service);
      if (isNew) await retry(() => post(admin, "/deployments", { uri: `http://127.0.0.1:${service}` }));
      return (id, steps) => post(ingress, "/bench/flow", { id, steps }, { "idempotency-key": id });
    },
  };
}
