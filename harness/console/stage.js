// A home, a daemon on it, and a tracker that its flows call.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

/** What would run, break out or reorder the page if it were not kept as text. */
export const MARKUP = `"'></code></textarea><img id=x src=x onerror=alert(1)><script>alert(1)</script>\u202e`;

export class Stage {
  folder = mkdtempSync(join(tmpdir(), "basal-console-"));
  origin = "";
  /** @type {string[]} */
  posts = [];
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #daemon;
  #tracker = createServer((request, response) => {
    if (request.method === "POST") this.posts.push(request.url ?? "");
    if (request.url === "/lost") request.socket.destroy();
    else setTimeout(() => response.end(request.url === "/markup" ? MARKUP : "[1, 2]"), request.url === "/slow" ? 240 : 90);
  });

  /** @param {string} program */
  constructor(program) {
    this.program = program;
  }

  async start() {
    await once(this.#tracker.listen(0, "127.0.0.1"), "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (this.#tracker.address());
    this.origin = `http://127.0.0.1:${port}`;
    await this.serve();
  }

  /** Kills the daemon first, if there is one. */
  async serve() {
    await this.#kill();
    const args = ["--home", join(this.folder, "home"), "--json", "serve", "--listen", "127.0.0.1:0"];
    const daemon = spawn(this.program, args, { stdio: ["ignore", "pipe", "ignore"] });
    this.#daemon = daemon;
    await once(createInterface(daemon.stdout), "line");
  }

  async #kill() {
    if (this.#daemon?.kill("SIGKILL")) await once(this.#daemon, "exit");
  }

  async stop() {
    await this.#kill();
    this.#tracker.close();
    rmSync(this.folder, { recursive: true, force: true });
  }

  /**
   * Gives the answer, whatever the exit status.
   * @param {string[]} args
   */
  async cli(...args) {
    const running = promisify(execFile)(this.program, ["--home", "home", "--json", ...args], { cwd: this.folder });
    return JSON.parse((await running.catch((failure) => failure)).stdout);
  }

  /**
   * @param {{ id: string } & Record<string, unknown>} fields
   * @param {string} script
   */
  async install(fields, script) {
    const folder = join(this.folder, fields.id);
    mkdirSync(folder, { recursive: true });
    const manifest = { version: 1, purpose: MARKUP, trigger: { manual: {} }, ...fields };
    writeFileSync(join(folder, "manifest.json"), JSON.stringify(manifest, null, 2));
    writeFileSync(join(folder, "flow.js"), script);
    const installed = await this.cli("install", fields.id);
    if (installed.error) throw new Error(installed.error.message);
    return installed;
  }

  /** @type {Stage["install"]} */
  async deploy(fields, script) {
    return this.cli("approve", fields.id, "--hash", (await this.install(fields, script)).code_hash);
  }
}
