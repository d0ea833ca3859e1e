// A home whose modules are the reference servers, and a daemon on it.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

/** @typedef {{ basal: string, folder: string, home: string, files: string }} Place */
/** @typedef {(name: string, check: () => Promise<unknown>) => Promise<void>} Check */

export const execute = promisify(execFile);

/**
 * @param {string} name
 * @returns {string}
 */
export const installed = (name) => fileURLToPath(new URL(`node_modules/.bin/${name}`, import.meta.url));

/**
 * @param {string} basal
 * @returns {Place}
 */
export function makePlace(basal) {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "basal-mcp-")));
  const [home, files] = [join(folder, "home"), join(folder, "files")];
  for (const path of [home, files]) mkdirSync(path, { mode: 0o700 });
  const mcpServers = {
    files: { command: installed("mcp-server-filesystem"), args: [files] },
    everything: { command: installed("mcp-server-everything"), args: ["stdio"] },
  };
  writeFileSync(join(folder, "mcp.json"), JSON.stringify({ mcpServers }));
  const config = `mcp_config = "../mcp.json"
    [agents.gate]
    read = ["*"]
    deny = ["files/move_file"]
    elicit = true`;
  writeFileSync(join(home, "config.toml"), config);
  return { basal, folder, home, files };
}

/**
 * Does `work` with the address of `/mcp` and an agent's Authorization header.
 * @param {Place} place
 * @param {(url: URL, authorization: string) => Promise<void>} work
 * @returns {Promise<void>}
 */
export async function serving({ basal, home }, work) {
  const { stdout } = await execute(basal, ["--home", home, "token", "create", "--agent", "gate"]);
  const args = ["--home", home, "--json", "serve", "--listen", "127.0.0.1:0"];
  const daemon = spawn(basal, args, { stdio: ["ignore", "pipe", "inherit"] });
  const ended = once(daemon, "exit");
  try {
    const { value: ready } = await createInterface(daemon.stdout)[Symbol.asyncIterator]().next();
    await work(new URL("/mcp", JSON.parse(ready).url), `Bearer ${stdout.trim()}`);
  } finally {
    daemon.kill();
    await ended;
  }
}
