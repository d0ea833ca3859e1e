// The process of basal's user code: the step and the no-op, as MCP tools over stdio.
import readline from "node:readline";
import { effect } from "../durable/workers/effect.js";

const inputSchema = { type: "object" };
const annotations = { readOnlyHint: true };
const tools = [
  { name: "step", description: "A step with an effect.", inputSchema },
  { name: "noop", description: "Returns its arguments.", inputSchema, annotations },
];

/** @type {Record<string, (params: any) => object>} */
const methods = {
  initialize: () => ({
    protocolVersion: "2025-06-18",
    capabilities: { tools: {} },
    serverInfo: { name: "bench", version: "1" },
  }),
  ping: () => ({}),
  "tools/list": () => ({ tools }),
  "tools/call": ({ name, arguments: { id, i } }) => {
    if (name === "step") effect(id, i);
    return { content: [], structuredContent: { i } };
  },
};

// Replies to one chunk of requests leave in one write.
let replies = "";
function flush() {
  process.stdout.write(replies);
  replies = "";
}

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const answer = methods[method]
    ? { result: methods[method](params) }
    : { error: { code: -32601, message: "method not found" } };
  if (!replies) process.nextTick(flush);
  replies += `${JSON.stringify({ jsonrpc: "2.0", id, ...answer })}\n`;
});
