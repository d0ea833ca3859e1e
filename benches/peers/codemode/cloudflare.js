// Cloudflare's Code Mode on a local workerd, over HTTP.
import fs from "node:fs";
import { freePorts, post, waitForPort } from "../lib/loopback.js";
import { packageVersion } from "../lib/packages.js";
import { scratch, start } from "../lib/processes.js";

const WORKER = `
import { DynamicWorkerExecutor } from "@cloudflare/codemode";
export default {
  async fetch(request, env) {
    const { code } = await request.json();
    if (!code) return Response.json({});
    const executor = new DynamicWorkerExecutor({ loader: env.LOADER });
    const providers = [{ name: "tools", fns: { noop: async (args) => args } }];
    return Response.json(await executor.execute(code, providers));
  },
};`;

/** @param {string} port */
const config = (port) => `
using W = import "/workerd/workerd.capnp";
const config :W.Config = (
  services = [
    (name = "internet", network = (allow = [])),
    (name = "main", worker = (
      modules = [(name = "main.js", esModule = embed "main.js")],
      compatibilityDate = "2026-01-01",
      compatibilityFlags = ["nodejs_compat"],
      bindings = [(name = "LOADER", workerLoader = ())]))],
  sockets = [(name = "http", address = "127.0.0.1:${port}", http = (), service = "main")]);`;

/** @returns {Promise<import("./main.js").Sandbox>} */
export async function cloudflare() {
  const { buildSync } = await import("esbuild");
  const { default: workerd } = await import("workerd");
  const [port] = await freePorts(1);
  buildSync({
    stdin: { contents: WORKER, resolveDir: "." },
    bundle: true,
    format: "esm",
    external: ["cloudflare:*", "node:*"],
    outfile: `${scratch}/main.js`,
  });
  const configFile = `${scratch}/config.capnp`;
  fs.writeFileSync(configFile, config(port));
  start("server", [workerd.default ?? workerd, "serve", "--experimental", configFile]);
  await waitForPort(port);
  return {
    versions: { sdk: packageVersion("@cloudflare/codemode"), workerd: packageVersion("workerd") },
    emptyRequest: () => post(port, "/", {}),
    async run(body) {
      const { result, error } = await post(port, "/", { code: `async () => { ${body} }` });
      return error ?? result;
    },
  };
}
