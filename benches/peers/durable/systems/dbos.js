// DBOS is a library, so its process takes runs as JSON lines on stdin and answers on stdout.
import readline from "node:readline";
import { packageVersion } from "../../lib/packages.js";
import { output, start } from "../../lib/processes.js";
import { workerFile } from "../system.js";
import { postgres } from "./postgres.js";

/** @import { Submit, System } from "../system.js" */

/** @param {string[]} command @param {NodeJS.ProcessEnv} env @returns {Submit} */
function startWorker(command, env) {
  const { stdin, stdout } = start("worker", command, { env, pipe: true }).process;
  /** @type {Map<string, PromiseWithResolvers<unknown>>} */
  const waiting = new Map();
  // The crash phase breaks the pipe.
  stdin.on("error", () => {});
  readline.createInterface({ input: stdout }).on("line", (line) => {
    if (!line.startsWith('{"id"')) return;
    const { id, result, error } = JSON.parse(line);
    if (error) waiting.get(id)?.reject(new Error(error));
    else waiting.get(id)?.resolve(result);
    waiting.delete(id);
  });
  return (id, steps) => {
    const reply = Promise.withResolvers();
    waiting.set(id, reply);
    stdin.write(`${JSON.stringify({ id, steps })}\n`);
    return reply.promise;
  };
}

/** @returns {System} */
export const dbosPython = () => ({
  versions: {
    sdk: output(["python", "-c", "import importlib.metadata as m; print(m.version('dbos'))"]),
    sqlite: output(["python", "-c", "import sqlite3; print(sqlite3.sqlite_version)"]),
    python: output(["python", "-c", "import platform; print(platform.python_version())"]),
  },
  start: async (folder, env) =>
    startWorker(["python", workerFile("dbos_sqlite.py"), `${folder}/dbos.sqlite`], env),
});

/** @returns {Promise<System>} */
export async function dbosTypeScript() {
  const database = await postgres();
  return {
    versions: { sdk: packageVersion("@dbos-inc/dbos-sdk"), postgres: database.version },
    notData: /pg_wal/,
    async start(folder, env) {
      await database.start(folder);
      return startWorker(["node", workerFile("dbos.js"), database.port], env);
    },
  };
}
