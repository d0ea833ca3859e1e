const { changedFrom, tell } = require("watch");

const head = await git.revParse(params.repo, params.ref);
// Before the state is kept, so that a failure here loses no change.
const commits = (await kv.get("state")) === head ? [] : await git.log(params.repo, { ref: head, maxCount: 20 });
const before = await changedFrom(head);
if (before === null) return;

const known = commits.findIndex((commit) => commit.sha === before);
const added = known < 0 ? commits : commits.slice(0, known);
const lines = added.map((commit) => `${commit.sha.slice(0, 8)} ${commit.subject}`);
await tell(`${params.ref} has moved to ${head.slice(0, 8)}`, [params.repo, ...lines].join("\n"));
