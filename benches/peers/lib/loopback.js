// Ports and requests on 127.0.0.1.
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { retry } from "./timing.js";

const host = "127.0.0.1";
const agent = new http.Agent({ keepAlive: true });

/** @param {number} count */
export async function freePorts(count) {
  const servers = Array.from({ length: count }, () => net.createServer().listen(0, host));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => `${/** @type {net.AddressInfo} */ (server.address()).port}`);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

/** @param {string} port */
export const waitForPort = (port) =>
  retry(async () => {
    const socket = net.connect(Number(port), host);
    await once(socket, "connect");
    socket.destroy();
  });

/**
 * Sends JSON on a kept connection, and returns the JSON of the answer.
 * @param {string} port
 * @param {string} path
 * @param {unknown} body
 * @param {Record<string, string>} [extraHeaders]
 * @returns {Promise<any>}
 */
export function post(port, path, body, extraHeaders) {
  const headers = { "content-type": "application/json", ...extraHeaders };
  return new Promise((resolve, reject) => {
    const request = http.request({ host, port, path, method: "POST", agent, headers }, (answer) => {
      let text = "";
      answer.on("data", (chunk) => (text += chunk)).on("error", reject);
      answer.on("end", () => {
        if (Number(answer.statusCode) < 300) resolve(JSON.parse(text));
        else reject(new Error(`${answer.statusCode} ${text}`));
      });
    });
    request.on("error", reject).end(JSON.stringify(body));
  });
}
