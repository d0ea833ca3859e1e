// basal's codemode, over HTTP, with the tool in an MCP server.
import fs from "node:fs";
import { serve, versions } from "../basal/serve.js";
import { scratch } from "../lib/processes.js";

/** @returns {Promise<import("./main.js").Sandbox>} */
export async function basal() {
  const op = await serve(fs.mkdtempSync(`${scratch}/home-`));
  return {
    versions: versions(),
    async run(body) {
      const code = body.replaceAll("tools.noop", "tools.bench.noop");
      const { value, error } = await op("codemode.run", { code });
      return error?.message ?? value;
    },
  };
}
