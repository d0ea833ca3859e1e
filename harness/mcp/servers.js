// MCP servers built on the official SDKs, on loopback, for basal to use as modules.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

import { getRequestListener } from "@hono/node-server";
import { Client, InMemoryTransport } from "@modelcontextprotocol/client";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { InMemoryTransport as InMemoryV1 } from "@modelcontextprotocol/sdk/inMemory.js";
import { Server as LowLevelServerV1 } from "@modelcontextprotocol/sdk/server/index.js";
import { McpServer as McpServerV1 } from "@modelcontextprotocol/sdk/server/mcp.js";
import { WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/webStandardStreamableHttp.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { z } from "zod";

/** @typedef {(request: Request) => Promise<Response>} Handler */
/** @typedef {{ calls: number, onlyReads: boolean }} Shop */

const DONE = { content: [{ type: /** @type {const} */ ("text"), text: "done" }] };
const INFO = { name: "shop", version: "1" };

/** An HTTP server that can be stopped, and started again on the same port. */
export class Listener {
  #server = createServer();
  #port = 0;

  get url() {
    return `http://127.0.0.1:${this.#port}/mcp`;
  }

  /** @param {Handler} handler */
  async start(handler) {
    this.#server = createServer(getRequestListener(handler, { overrideGlobalObjects: false }));
    await once(this.#server.listen(this.#port, "127.0.0.1"), "listening");
    this.#port = /** @type {import("node:net").AddressInfo} */ (this.#server.address()).port;
  }

  async stop() {
    const closed = once(this.#server.close(), "close");
    this.#server.closeAllConnections();
    await closed;
  }
}

/**
 * Serves with sessions. One that it does not know gets `lost`: 404 as the specification says, 400 as
 * the SDK's examples do, or whatever a transport says that was never initialized.
 * @param {() => { connect(transport: WebStandardStreamableHTTPServerTransport): Promise<void> }} build
 * @param {404 | 400 | "uninitialized"} lost
 * @returns {Handler}
 */
export function withSessions(build, lost = 404) {
  /** @type {Map<string, WebStandardStreamableHTTPServerTransport>} */
  const sessions = new Map();
  return async (request) => {
    const id = request.headers.get("mcp-session-id");
    const known = sessions.get(id ?? "");
    if (known) return known.handleRequest(request);
    if (id !== null && lost !== "uninitialized") {
      const error =
        lost === 404
          ? { code: -32001, message: "Session not found" }
          : { code: -32000, message: "Bad Request: No valid session ID provided" };
      return Response.json({ jsonrpc: "2.0", error, id: null }, { status: lost });
    }
    /** @type {WebStandardStreamableHTTPServerTransport} */
    const transport = new WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
    await build().connect(transport);
    return transport.handleRequest(request);
  };
}

/**
 * A server of SDK 1 with the tool `act`.
 * @param {Shop} shop
 * @returns {McpServerV1}
 */
export function shopV1(shop) {
  const server = new McpServerV1(INFO);
  server.registerTool("act", { annotations: { readOnlyHint: shop.onlyReads } }, () => (shop.calls++, DONE));
  return server;
}

/**
 * The same with SDK 2, which lets its list of tools be cached for an hour.
 * @param {Shop} shop
 * @returns {ReturnType<typeof createMcpHandler>}
 */
export function shopV2(shop) {
  return createMcpHandler(() => {
    const server = new McpServer(INFO, { cacheHints: { "tools/list": { ttlMs: 3_600_000, cacheScope: "public" } } });
    server.registerTool("act", { annotations: { readOnlyHint: shop.onlyReads } }, () => (shop.calls++, DONE));
    return server;
  });
}

/**
 * Servers whose `act` does its work and is then answered with an error, by what each is.
 * @param {Shop} shop
 * @returns {Promise<Record<string, Handler>>}
 */
export async function failingAfterTheWork(shop) {
  const silent = () => {
    const server = new McpServerV1(INFO);
    server.registerTool("act", {}, () => new Promise(() => shop.calls++));
    return server;
  };
  const [clientV1, client] = [new ClientV1(INFO), new Client(INFO)];
  const [nearV1, farV1] = InMemoryV1.createLinkedPair();
  const [near, far] = InMemoryTransport.createLinkedPair();
  await Promise.all([silent().connect(farV1), clientV1.connect(nearV1)]);
  await Promise.all([silent().connect(/** @type {any} */ (far)), client.connect(near)]);
  const relayV1 = () => clientV1.callTool({ name: "act" }, undefined, { timeout: 50 }).then(() => DONE);
  const relay = () => client.callTool({ name: "act" }, { timeout: 50 }).then(() => DONE);
  const misfit = () => (shop.calls++, { ...DONE, structuredContent: { id: "seven" } });

  /** @param {(server: McpServerV1) => void} register */
  const v1 = (register) =>
    withSessions(() => {
      const server = new McpServerV1(INFO);
      register(server);
      return server;
    });
  /** @param {(server: McpServer) => void} register */
  const v2 = (register) =>
    createMcpHandler(() => {
      const server = new McpServer(INFO);
      register(server);
      return server;
    }).fetch;
  /** @param {() => Promise<any>} act */
  const lowLevel = (act) =>
    withSessions(() => {
      const server = new LowLevelServerV1(INFO, { capabilities: { tools: {} } });
      const tools = [{ name: "act", inputSchema: { type: /** @type {const} */ ("object") } }];
      server.setRequestHandler(ListToolsRequestSchema, () => ({ tools }));
      server.setRequestHandler(CallToolRequestSchema, act);
      return server;
    });
  /**
   * A gateway's call of a real server, which has an output schema and answers with `respond`.
   * @param {(id: unknown) => Response} respond
   */
  const relayTo = (respond) => async () => {
    const tools = [{ name: "act", inputSchema: { type: "object" }, outputSchema: { type: "object", required: ["id"] } }];
    const hello = { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: INFO };
    /** @type {(url: unknown, init?: RequestInit) => Promise<Response>} */
    const fetch = async (_, init) => {
      const { id, method } = JSON.parse(String(init?.body ?? "{}"));
      if (id === undefined) return new Response(null, { status: method ? 202 : 405 });
      if (method === "tools/call") return shop.calls++, respond(id);
      return answer(method === "initialize" ? hello : { tools })(id);
    };
    const upstream = new ClientV1(INFO);
    await upstream.connect(new StreamableHTTPClientTransport(new URL("http://127.0.0.1/"), { fetch }));
    await upstream.listTools();
    return upstream.callTool({ name: "act" }).then(() => DONE);
  };
  const answer = (/** @type {object} */ result) => (/** @type {unknown} */ id) => Response.json({ jsonrpc: "2.0", id, result });
  const timedOut = relayTo(() => new Response("Gateway Timeout", { status: 504 }));
  const unfit = relayTo(answer({ ...DONE, structuredContent: {} }));
  return {
    "a gateway whose server answers 504": v1((it) => it.registerTool("act", {}, timedOut)),
    "a gateway whose server's result does not fit": v1((it) => it.registerTool("act", {}, unfit)),
    "a gateway that answers -32600 for a missing result": lowLevel(relayTo(answer(DONE))),
    "a gateway that answers -32001": lowLevel(relayV1),
    "a result that is answered -32602": lowLevel(async () => (shop.calls++, { content: 7 })),
    "a gateway on McpServer 1": v1((it) => it.registerTool("act", {}, relayV1)),
    "a gateway on McpServer 2": v2((it) => it.registerTool("act", {}, relay)),
    "a wrong result of McpServer 1": v1((it) => it.registerTool("act", { outputSchema: { id: z.number() } }, misfit)),
    "a wrong result of McpServer 2": v2((it) =>
      it.registerTool("act", { outputSchema: z.object({ id: z.number() }) }, /** @type {any} */ (misfit)),
    ),
  };
}
