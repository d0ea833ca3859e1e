// The official client runs programs over the reference servers, on each transport and revision.

import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { execute, installed, serving } from "./place.js";

/** @typedef {import("./place.js").Place} Place */
/** @typedef {import("./place.js").Check} Check */
/** @typedef {import("@modelcontextprotocol/client").VersionNegotiationMode} Mode */

/** @type {Record<string, Mode>} */
const REVISIONS = { "with sessions": "legacy", "2026-07-28": { pin: "2026-07-28" } };

/**
 * @param {Place} place
 * @param {Check} check
 * @returns {Promise<void>}
 */
export async function programs(place, check) {
  for (const [revision, mode] of Object.entries(REVISIONS)) {
    const args = ["--home", place.home, "mcp", "--agent", "gate"];
    const transport = new StdioClientTransport({ command: place.basal, args });
    await session(place, transport, mode, (name, it) => check(`stdio, ${revision}: ${name}`, it));
  }
  await serving(place, async (url, authorization) => {
    for (const [revision, mode] of Object.entries(REVISIONS)) {
      const transport = new StreamableHTTPClientTransport(url, { requestInit: { headers: { authorization } } });
      await session(place, transport, mode, (name, it) => check(`HTTP, ${revision}: ${name}`, it));
    }
  });
}

/**
 * @param {Place} place
 * @param {import("@modelcontextprotocol/client").Transport} transport
 * @param {Mode} mode
 * @param {Check} check
 * @returns {Promise<void>}
 */
async function session(place, transport, mode, check) {
  const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } };
  const client = new Client({ name: "gate", version: "1" }, options);
  let questions = 0;
  client.setRequestHandler("elicitation/create", async () => {
    questions += 1;
    return { action: "accept", content: { answer: "run" } };
  });
  await client.connect(transport);
  const folder = mkdtempSync(join(place.files, "notes-"));

  /**
   * @param {string} code
   * @param {import("@modelcontextprotocol/client").CallToolRequestOptions} [options]
   * @returns {Promise<any>}
   */
  const run = async (code, options) => {
    const args = { code: `const folder = ${JSON.stringify(folder)};\n${code}` };
    return (await client.callTool({ name: "codemode", arguments: args }, options)).structuredContent;
  };

  await check("the tool list is short", async () => {
    const list = await client.listTools();
    assert.equal(list.tools.length, 5);
    assert.match(list.tools[0].description ?? "", /read_text_file/);
    assert.ok(Buffer.byteLength(JSON.stringify(list)) < 8000);
  });

  await check("the declarations pass tsc, and refuse a wrong argument", async () => {
    for (const [query, use] of [
      ["files", "tools.files.read_text_file({ path: 1 })"],
      ["everything", "tools.everything['get-sum']({ a: 1 })"],
    ]) {
      const { content } = await client.callTool({ name: "codemode_tools", arguments: { query } });
      assert.ok(content[0].type === "text" && content[0].text.includes(`${query}: {`));
      writeFileSync(join(place.folder, "use.ts"), `${content[0].text}// @ts-expect-error\n${use};\n`);
      await execute(installed("tsc"), ["--strict", "--noEmit", "use.ts"], { cwd: place.folder });
    }
  });

  await check("fifty writes need one answer", async () => {
    const program = await run(`
      const paths: string[] = Array.from({ length: 50 }, (_, n) => folder + "/" + n + ".txt");
      await Promise.all(paths.map((path, n) => tools.files.write_file({ path, content: String(n) })));
      let sum = 0;
      for (const path of paths) sum += Number((await tools.files.read_text_file({ path })).content);
      return sum;`);
    assert.deepEqual([program.value, program.calls.length, questions], [1225, 100, 1]);
    assert.equal(readdirSync(folder).length, 50);
  });

  await check("text, structure and errors arrive", async () => {
    const { value } = await run(`return [
      await tools.everything.get_sum({ a: 2, b: 3 }),
      typeof (await tools.everything["get-structured-content"]({ location: "Chicago" })).temperature,
      await tools.files.read_text_file({ path: folder + "/absent" }).catch((error) => error.message),
    ]`);
    assert.match(value.join("|"), /is 5\.\|number\|.*ENOENT/);
  });

  await check("a denied tool is out of reach", async () => {
    const program = await run(`await tools.files.move_file({ source: folder, destination: folder + "2" })`);
    assert.deepEqual([program.status, readdirSync(folder).length], ["failed", 50]);
  });

  await check("progress is reported", async () => {
    let reports = 0;
    const code = "await tools.everything.trigger_long_running_operation({ duration: 0.5, steps: 1 })";
    const program = await run(code, { onprogress: () => (reports += 1) });
    assert.deepEqual([program.status, reports > 0], ["completed", true]);
  });

  await check("after giving up, the same code joins its run", async () => {
    const code = "await new Promise((it) => setTimeout(it, 2000))";
    const stop = new AbortController();
    await assert.rejects(run(code, { signal: stop.signal, onprogress: () => stop.abort() }));
    // There, giving up is only a closed stream, which must not stop a program.
    const isSilent = mode !== "legacy" && transport instanceof StreamableHTTPClientTransport;
    assert.equal((await run(code)).status, isSilent ? "completed" : "cancelled");
  });

  await client.close();
}
