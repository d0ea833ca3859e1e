// basal: an approved flow whose steps are calls of a mutating tool.
import fs from "node:fs";
import { serve, versions } from "../../basal/serve.js";
import { isEmpty } from "../system.js";

const script = `let sum = 0;
for (let i = 1; i <= trigger.steps; i++) sum += (await ops.call('bench', 'step', { id: trigger.id, i })).i;
return sum;`;
const manifest = JSON.stringify({
  id: "bench",
  version: 1,
  purpose: "Sequential durable steps.",
  trigger: { manual: {} },
  ops: [{ module: "bench", op: "step" }],
  concurrency: 128,
  limits: { runs_per_minute: 10_000_000 },
});

/**
 * Where a peer runs an interrupted step again, basal asks. This answers as an operator would: by
 * looking.
 * @param {import("../../basal/serve.js").Op} op
 * @param {string} run_id
 */
async function reconcile(op, run_id, effectsFile = "") {
  const { calls } = await op("run.show", { run_id });
  const effects = fs.existsSync(effectsFile) ? fs.readFileSync(effectsFile, "utf8") : "";
  const applied = new Set(effects.split("\n"));
  for (const { state, position, attempt, args } of calls) {
    if (state !== "unknown") continue;
    const verdict = applied.has(`${args.id}:${args.i}`)
      ? { outcome: "applied", result: { i: args.i } }
      : { outcome: "not_applied" };
    await op("flow.reconcile", { run_id, position, attempt, ...verdict });
  }
}

/** @returns {import("../system.js").System} */
export const basal = () => ({
  versions: versions(),
  async start(home, env) {
    const isNew = isEmpty(home);
    const op = await serve(home, env);
    if (isNew) {
      const { code_hash } = await op("flow.install", { script, manifest });
      await op("flow.approve", { flow_id: "bench", code_hash });
    }
    return async (id, steps) => {
      const request = { flow_id: "bench", key: id, trigger: { id, steps }, wait: true };
      for (;;) {
        const run = await op("flow.trigger", request);
        if (run.state !== "needs_reconcile") return run.result;
        await reconcile(op, run.run_id, env.EFFECTS_FILE);
      }
    };
  },
});
