// The large inputs: a store of finished runs, and a git repository.

import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { crc32 } from "node:zlib";

/**
 * Copies the one finished run of a closed store until there are `count`. That takes seconds, where
 * running them would take minutes. The case checks the copies with `ck-basal verify`.
 * @param {string} home
 * @param {number} count
 */
export function multiplyRun(home, count) {
  const sql = (/** @type {string} */ input) =>
    execFileSync("sqlite3", ["-bail", "store.db"], { cwd: home, input, encoding: "utf8" });
  const rows = sql("SELECT id, back, uptime, hex(entries) FROM journal ORDER BY id;")
    .trim()
    .split("\n")
    .map((line) => line.split("|"))
    .map(([id, back, uptime, hex]) => ({
      id: Number(id),
      back: Number(back),
      uptime: Number(uptime),
      entries: Buffer.from(String(hex), "hex"),
    }));
  const numbers = Buffer.alloc(32);
  const checksums = [];
  for (let run = 2; run <= count; run++) {
    for (const { id, back, uptime, entries } of rows) {
      const fields = [id + (run - 1) * rows.length, run, back, uptime];
      fields.forEach((field, i) => numbers.writeUIntLE(field, i * 8, 6));
      checksums.push(crc32(entries, crc32(numbers)) | 0);
    }
  }
  sql(`PRAGMA synchronous = OFF;
    BEGIN;
    CREATE TEMP TABLE first AS SELECT * FROM journal;
    INSERT INTO journal
      SELECT key + ${rows.length + 1}, key / ${rows.length} + 2, back, uptime, value, entries
      FROM json_each('[${checksums}]') CROSS JOIN first ON first.id = key % ${rows.length} + 1;
    INSERT INTO runs
      SELECT value, tag, flow, install, state, admitted_at, value * ${rows.length}, paused, deadline,
        wake_at, ended_at, "end"
      FROM generate_series(2, ${count}), (SELECT * FROM runs WHERE number = 1);
    UPDATE meta SET heads_through = ${count * rows.length};
    COMMIT;`);
  sealPages(join(home, "store.db"));
}

/**
 * Writes each page's checksum again, as `page.rs` in basal-store does.
 * @param {string} path
 */
function sealPages(path) {
  const bytes = readFileSync(path);
  for (let end = 4096; end <= bytes.length; end += 4096) {
    const checksum = crc32(Buffer.alloc(8), crc32(bytes.subarray(end - 4096, end - 12)));
    [checksum, -checksum, -checksum].forEach((word, i) => bytes.writeInt32LE(word | 0, end - 12 + 4 * i));
  }
  writeFileSync(path, bytes);
}

/**
 * Makes a bare repository. Each commit changes one of 1,000 files, and every hundredth has a tag.
 * @param {string} folder
 * @param {number} commits
 */
export function repository(folder, commits) {
  const path = join(folder, "large.git");
  const data = (/** @type {string} */ text) => `data ${text.length}\n${text}\n`;
  const stream = [];
  for (let i = 1; i <= commits; i++) {
    stream.push(
      `commit refs/heads/main\nmark :${i}\ncommitter A <a@example.com> ${1_600_000_000 + i} +0000\n`,
      data(`Change ${i}`),
      `M 644 inline ${[...`${i % 1000}`.padStart(3, "0")].join("/")}\n${data(`${i}\n`)}`,
    );
    if (i % 100 === 0) stream.push(`reset refs/tags/v${i}\nfrom :${i}\n`);
  }
  execFileSync("git", ["init", "--quiet", "--bare", "--initial-branch=main", path]);
  execFileSync("git", ["-C", path, "fast-import", "--quiet"], { input: stream.join("") });
  return path;
}
