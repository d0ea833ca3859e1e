// A Postgres server on its defaults, for DBOS.
import fs from "node:fs";
import path from "node:path";
import { freePorts } from "../../lib/loopback.js";
import { output, scratch, start } from "../../lib/processes.js";
import { retry } from "../../lib/timing.js";
import { isEmpty } from "../system.js";

function programsFolder() {
  if (process.env.PG_BIN) return process.env.PG_BIN;
  const installed = path.resolve("postgres/bin");
  return fs.existsSync(installed) ? installed : output(["pg_config", "--bindir"]);
}

/** Postgres refuses to run as root, so root runs it as `nobody`. */
function otherUser() {
  if (process.getuid?.() !== 0) return undefined;
  const [uid, gid] = ["-u", "-g"].map((flag) => Number(output(["id", flag, "nobody"])));
  fs.chmodSync(scratch, 0o711);
  try {
    output(["test", "-x", scratch], { uid, gid });
  } catch {
    throw new Error(`Postgres runs as nobody, who cannot enter ${process.cwd()}: set PEERS_DIR`);
  }
  return { uid, gid };
}

export async function postgres() {
  const [port] = await freePorts(1);
  const [bin, user] = [programsFolder(), otherUser()];
  const address = ["-h", "127.0.0.1", "-p", port];
  return {
    port,
    version: output([`${bin}/postgres`, "--version"]).split(" ")[2],
    /** @param {string} folder */
    async start(folder) {
      const options = { ...user, cwd: folder };
      if (isEmpty(folder)) {
        if (user) fs.chownSync(folder, user.uid, user.gid);
        output([`${bin}/initdb`, "-D", folder, "-U", "bench", "-A", "trust", "-E", "UTF8"], options);
      }
      const server = [`${bin}/postgres`, "-D", folder, ...address, "-k", ""];
      start("server", server, { ...options, stopSignal: "SIGINT" });
      await retry(() => output([`${bin}/pg_isready`, ...address, "-U", "bench", "-d", "postgres"]));
    },
  };
}
