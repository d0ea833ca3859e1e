// The server scenarios that ask for nothing but the protocol. docs/testing.md accounts for the rest.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";

import { execute, installed, serving } from "./place.js";

const SUITE = ["--import", import.meta.resolve("./node20.js"), installed("conformance")];

const SCENARIOS = [
  "server-initialize",
  "ping",
  "tools-list",
  "server-sse-multiple-streams",
  "dns-rebinding-protection",
];

/**
 * The suite cannot send a token, so this adds one. Host and Origin pass unchanged.
 * @param {URL} url
 * @param {string} authorization
 * @returns {import("node:http").Server}
 */
function proxy(url, authorization) {
  return createServer((asked, answer) => {
    const options = { method: asked.method, headers: { ...asked.headers, authorization } };
    const onward = request(url, options, (answered) => {
      answer.writeHead(answered.statusCode ?? 502, answered.headers).flushHeaders();
      answered.pipe(answer);
    });
    onward.on("error", () => answer.destroy());
    answer.on("close", () => onward.destroy());
    asked.pipe(onward);
  });
}

/**
 * @param {import("./place.js").Place} place
 * @param {import("./place.js").Check} check
 * @returns {Promise<void>}
 */
export function conformance(place, check) {
  return serving(place, async (url, authorization) => {
    const server = proxy(url, authorization).listen(0, "127.0.0.1");
    await once(server, "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
    for (const scenario of SCENARIOS) {
      await check(`conformance: ${scenario}`, async () => {
        const args = ["server", "--url", `http://127.0.0.1:${port}/mcp`, "--scenario", scenario];
        const options = { cwd: place.folder, timeout: 60_000 };
        const { stdout } = await execute(process.execPath, [...SUITE, ...args], options);
        assert.match(stdout, /Passed: ([1-9]\d*)\/\1, 0 failed, 0 warnings/);
      });
    }
    server.close().closeAllConnections();
  });
}
