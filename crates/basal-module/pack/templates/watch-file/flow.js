const { changedFrom, tell } = require("watch");

const file = await fs.stat(params.path);
const before = await changedFrom(file.exists ? `${file.size} ${file.mtime_ms}` : "absent");
if (before === null) return;

const what = !file.exists ? "is gone" : before === "absent" ? "has appeared" : "has changed";
await tell(`${params.path.split("/").pop()} ${what}`, `${params.path} ${what}.`);
