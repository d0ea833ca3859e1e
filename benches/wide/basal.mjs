// One home, and the three doors to it.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const MODULE = fileURLToPath(new URL("module.mjs", import.meta.url));
const LIMITS = { runs_per_minute: 10_000_000, calls_per_run: 1_000_000, cpu: "10m", memory_mb: 256 };

/**
 * @param {string} id
 * @param {object} fields They go over a manifest whose limits are out of the way.
 */
function manifest(id, fields) {
  const base = { id, version: 1, purpose: "A benchmark.", trigger: { manual: {} }, limits: LIMITS };
  return JSON.stringify({ ...base, ...fields });
}

export class Basal {
  /** @type {import("node:child_process").ChildProcess[]} */
  #children = [];
  #url = "";
  #token = "";

  /**
   * @param {string} program
   * @param {string} folder An empty one.
   */
  constructor(program, folder) {
    this.program = program;
    this.folder = folder;
    this.home = join(folder, "home");
    mkdirSync(this.home, { mode: 0o700 });
  }

  /**
   * Adds the module `m`, and lets the agent `bench` use it.
   * @param {number} spare How many tools it has besides `read` and `write`.
   * @param {string} more Further lines of config.
   */
  addModule(spare = 0, more = "") {
    const [command, args] = [process.execPath, [MODULE, `${spare}`]].map((it) => JSON.stringify(it));
    const config = `[modules.m]\ncommand = ${command}\nargs = ${args}\n[agents.bench]\nallow = ["*"]\n`;
    writeFileSync(join(this.home, "config.toml"), config + more, { mode: 0o600 });
  }

  /**
   * @param {string} name
   * @param {string} text
   */
  file(name, text) {
    writeFileSync(join(this.folder, name), text);
    return join(this.folder, name);
  }

  /**
   * Writes a flow's folder.
   * @param {string} id
   * @param {string} script
   */
  flow(id, script, fields = {}) {
    mkdirSync(join(this.folder, id));
    this.file(`${id}/flow.js`, script);
    this.file(`${id}/manifest.json`, manifest(id, fields));
    return join(this.folder, id);
  }

  /** @param {string[]} args */
  async cli(...args) {
    const all = ["--home", this.home, "--json", ...args];
    return JSON.parse((await promisify(execFile)(this.program, all, { maxBuffer: 2 ** 29 })).stdout);
  }

  /** @param {string[]} args */
  #start(...args) {
    const child = spawn(this.program, ["--home", this.home, ...args], {
      env: { ...process.env, BASAL_LOG: "error" },
      stdio: ["pipe", "pipe", "inherit"],
    });
    this.#children.push(child);
    const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    const read = async () => {
      const line = await lines.next();
      assert(!line.done, `ck-basal ${args[0]} ended without an answer`);
      return JSON.parse(line.value);
    };
    return { input: child.stdin, read };
  }

  async serve() {
    this.#url = (await this.#start("serve", "--listen", "127.0.0.1:0", "--json").read()).url;
    this.#token = readFileSync(join(this.home, "operator.token"), "utf8").trim();
  }

  /**
   * Calls an op over HTTP.
   * @param {string} name
   */
  async op(name, params = {}) {
    const headers = { authorization: `Bearer ${this.#token}` };
    const sent = request(`${this.#url}/v1/ops/${name}`, { method: "POST", headers });
    const [response] = await once(sent.end(JSON.stringify(params)), "response");
    const { result, error } = /** @type {any} */ (await json(response));
    assert(!error, `${name}: ${error?.message}`);
    return result;
  }

  /**
   * @param {string} id
   * @param {string} script
   */
  install(id, script, fields = {}, skip_dry_run = true) {
    return this.op("flow.install", { script, manifest: manifest(id, fields), skip_dry_run });
  }

  /**
   * @param {string} id
   * @param {string} script
   */
  async deploy(id, script, fields = {}) {
    const { code_hash } = await this.install(id, script, fields);
    await this.op("flow.approve", { flow_id: id, code_hash });
  }

  /**
   * Runs a flow over HTTP, and gives its result.
   * @param {string} flow_id
   * @param {unknown} trigger
   */
  async run(flow_id, trigger = {}) {
    const run = await this.op("flow.trigger", { flow_id, trigger, wait: true });
    assert.equal(run.state, "succeeded", run.error?.message);
    return run.result;
  }

  /** Connects an MCP client on stdio, and gives a function that makes one request at a time. */
  async mcp() {
    const { input, read } = this.#start("mcp", "--agent", "bench");
    const send = (message = {}) => input.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
    let id = 0;
    const ask = async (/** @type {string} */ method, params = {}) => {
      send({ id: ++id, method, params });
      let answer;
      do answer = await read();
      while (answer.id !== id);
      assert(answer.result && !answer.result.isError, JSON.stringify(answer).slice(0, 500));
      return answer.result;
    };
    const clientInfo = { name: "wide", version: "1" };
    await ask("initialize", { protocolVersion: "2025-11-25", capabilities: {}, clientInfo });
    send({ method: "notifications/initialized" });
    return ask;
  }

  /** Stops basal, and gives the bytes of the store's pages that are in use. */
  async storeBytes() {
    await this.stop();
    const sql = `SELECT (page_count - freelist_count) * page_size
      FROM pragma_page_count, pragma_freelist_count, pragma_page_size`;
    return Number((await promisify(execFile)("sqlite3", ["store.db", sql], { cwd: this.home })).stdout);
  }

  /** The daemon's process. */
  get daemon() {
    const daemon = this.#children.findLast((child) => child.spawnargs.includes("serve"));
    assert(daemon, "basal is not serving");
    return daemon;
  }

  async stop() {
    for (const child of this.#children.splice(0).reverse()) {
      if (child.exitCode !== null || child.signalCode !== null) continue;
      if (child.spawnargs.includes("mcp")) child.stdin?.end();
      else child.kill();
      await once(child, "exit");
    }
  }
}
