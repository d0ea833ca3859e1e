// The report, as Markdown.
import { format, MEASURES, ranking } from "./measures.js";

/** @import { Figure, Measure, Result } from "./measures.js" */

const NOISY_CORES = 0.2;
const NONE = "n/a";

/** @param {string[]} head @param {string[][]} rows */
const table = (head, rows) =>
  [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");

/** @param {Measure} measure @param {Figure} [ours] @param {Figure} [theirs] */
function ratio({ moreIsBetter }, ours, theirs) {
  if (!ours || !theirs) return NONE;
  if (ours.value === theirs.value) return "equal";
  const verdict = ours.value > theirs.value === Boolean(moreIsBetter) ? "better" : "**worse**";
  const [low, high] = [ours.value, theirs.value].sort((a, b) => a - b);
  return low > 0 ? `${format(high / low)}x ${verdict}` : verdict;
}

/** @param {Result[]} results */
function comparison(results) {
  const rows = MEASURES.flatMap((measure) => {
    const figures = ranking(measure, results);
    if (figures.length === 0) return [];
    const ours = figures.find(({ name }) => name === "basal");
    const [best, ...others] = figures.filter((figure) => figure !== ours);
    /** @param {Figure} peer */
    const named = (peer) => `${peer.name} ${format(peer.value, measure.unit)}`;
    return [
      [
        measure.title,
        ours ? format(ours.value, measure.unit) : NONE,
        best ? named(best) : NONE,
        ratio(measure, ours, best),
        others.map((peer) => `${named(peer)} (${ratio(measure, ours, peer)})`).join(", "),
      ],
    ];
  });
  return table(["Measure", "basal", "Best peer", "basal is", "Other peers"], rows);
}

/** @param {Result[]} results */
function durability(results) {
  const rows = results
    .filter(({ suite }) => suite === "durable")
    .map(({ name, sync, syncs_per_step, crash }) => [
      name,
      format(sync.p50_ms, "ms"),
      syncs_per_step === null ? NONE : format(syncs_per_step),
      crash.kills.map((kill) => kill.repeated).join(", "),
      `${crash.missing}`,
    ]);
  const head = ["System", "One sync", "Syncs per step", "Repeated in each kill", "Effects missing"];
  return rows.length > 0 ? table(head, rows) : "";
}

/** @param {Result[]} results */
function versions(results) {
  const rows = new Map(
    results.map(({ name, versions }) => [
      name,
      Object.entries(versions).map((pair) => pair.join(" ")).join(", "),
    ]),
  );
  return table(["System", "Versions"], [...rows]);
}

/** Reasons to distrust a system's figures. @param {Result} result */
function doubts(result) {
  const found = [];
  const timed = [result.one_step_run, result.sequential_step, result.loaded, result.trivial, result.calls100];
  const noise = Math.max(...timed.map((it) => it?.other_cores ?? 0));
  if (noise > NOISY_CORES) found.push(`other work took up to ${noise} cores`);
  if (result.loaded?.errors) found.push(`${result.loaded.errors} runs failed under load`);
  if (result.crash?.kills.some((kill) => kill.in_flight === 0)) found.push("a kill cut off no run");
  return found.map((doubt) => `${result.name} (${result.suite}): ${doubt}.`);
}

/** @param {Result[]} results @param {boolean} isQuick */
export function markdown(results, isQuick) {
  /** @param {"machine" | "sitting"} field */
  const distinct = (field) => [...new Set(results.map((result) => result[field]))];
  const warnings = results.flatMap(doubts);
  if (distinct("sitting").length > 1) warnings.unshift("These figures are not of one sitting.");
  if (isQuick) warnings.unshift("A quick run: too short to compare by.");
  return [
    comparison(results),
    durability(results),
    versions(results),
    `${distinct("machine").join("; ")}. Measured at ${distinct("sitting").join(" and ")}.`,
    warnings.map((warning) => `- **Warning:** ${warning}`).join("\n"),
  ]
    .filter(Boolean)
    .join("\n\n");
}
