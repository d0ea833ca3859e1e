// An MCP server on stdio that answers at once. Its argument is how many spare tools it lists.

import { createInterface } from "node:readline";

/**
 * @param {string} name
 * @param {boolean} readOnlyHint
 */
function tool(name, readOnlyHint) {
  const inputSchema = { type: "object", properties: { bytes: { type: "integer" } } };
  const description = `Gives a text of so many bytes, as ${name} always does.`;
  return { name, description, inputSchema, annotations: { readOnlyHint } };
}

const spare = Array.from({ length: Number(process.argv[2]) }, (_, i) => tool(`spare_${i}`, true));

/** @type {Record<string, ((params: any) => object) | undefined>} */
const methods = {
  initialize: () => ({
    protocolVersion: "2025-11-25",
    capabilities: { tools: {} },
    serverInfo: { name: "wide", version: "1" },
  }),
  "tools/list": () => ({ tools: [tool("read", true), tool("write", false), ...spare] }),
  "tools/call": (params) => ({
    content: [{ type: "text", text: "x".repeat(params.arguments?.bytes ?? 1) }],
  }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const result = methods[method]?.(params);
  const answer = result ? { result } : { error: { code: -32601, message: "Method not found" } };
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", id, ...answer })}\n`);
}
