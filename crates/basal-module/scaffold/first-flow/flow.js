// The body of an async function. It may do only what manifest.json grants.
const count = ((await kv.get("count")) ?? 0) + 1;
await kv.set("count", count);
await sink.digest("me", { title: "Hello", body: `This is run ${count}.` });
return count;
