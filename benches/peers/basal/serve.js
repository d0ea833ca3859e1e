// Starts basal on its default settings, for both suites.
import { once } from "node:events";
import fs from "node:fs";
import readline from "node:readline";
import { post } from "../lib/loopback.js";
import { output, start } from "../lib/processes.js";

/** @typedef {(name: string, params: object) => Promise<any>} Op */

const binary = process.env.CK_BASAL ?? "ck-basal";
const quote = JSON.stringify;

export const versions = () => ({ basal: output([binary, "--version"]).replace("ck-basal ", "") });

/**
 * Returns a way to call operations over HTTP, as the operator.
 * @param {string} home
 * @param {NodeJS.ProcessEnv} [env]
 * @returns {Promise<Op>}
 */
export async function serve(home, { EFFECTS_FILE = "" } = {}) {
  const config = `[modules.bench]
command = ${quote(process.execPath)}
args = [${quote(`${import.meta.dirname}/tools.js`)}]
env = { EFFECTS_FILE = ${quote(EFFECTS_FILE)} }
`;
  fs.writeFileSync(`${home}/config.toml`, config);
  const command = [binary, "--home", home, "--json", "serve", "--listen", "127.0.0.1:0"];
  const child = start("server", command, { pipe: true });
  const [line] = await Promise.race([
    once(readline.createInterface({ input: child.process.stdout }), "line"),
    child.gone.then(() => [""]),
  ]);
  if (!line) throw new Error("ck-basal serve ended before it printed its url");
  const { port } = new URL(JSON.parse(line).url);
  const token = fs.readFileSync(`${home}/operator.token`, "utf8").trim();
  const headers = { authorization: `Bearer ${token}` };
  return async (name, params) => {
    const { result, error } = await post(port, `/v1/ops/${name}`, params, headers);
    if (error) throw new Error(`${name}: ${quote(error)}`);
    return result;
  };
}
