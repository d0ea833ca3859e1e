// A model on loopback that answers at once, in the shape of OpenAI's chat completions.

import { once } from "node:events";
import { createServer } from "node:http";

/** @param {string | undefined} id That of a call of `m/read`, or none for a last answer. */
function answer(id) {
  const call = { id, type: "function", function: { name: "m__read", arguments: `{"bytes":200}` } };
  const message = { role: "assistant", content: "On it.", tool_calls: id ? [call] : [] };
  const choice = { index: 0, message, finish_reason: id ? "tool_calls" : "stop" };
  return JSON.stringify({ choices: [choice], usage: { prompt_tokens: 100, completion_tokens: 10 } });
}

export class Provider {
  /** It stops calling its tool at every answer whose number is a multiple of this. */
  turns = 1;
  answers = 0;
  /** From the head of each request to the end of its answer. */
  busyMs = 0;

  #server = createServer((request, response) => {
    const began = performance.now();
    request.resume().on("end", () => {
      response.setHeader("content-type", "application/json");
      response.end(answer(++this.answers % this.turns === 0 ? undefined : `c${this.answers}`));
      this.busyMs += performance.now() - began;
    });
  });

  /** Starts it, and gives its lines of config. It does not keep the process alive. */
  async start() {
    await once(this.#server.listen(0, "127.0.0.1").unref(), "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (this.#server.address());
    return `[[models]]\napi = "openai"\nurl = "http://127.0.0.1:${port}/v1"\nmodel = "m"\niq = 1\n`;
  }

  /** @param {number} turns */
  reset(turns) {
    Object.assign(this, { turns, answers: 0, busyMs: 0 });
  }
}
