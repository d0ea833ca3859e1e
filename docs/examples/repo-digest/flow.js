// Reports the commits that are new since the last run. Run it at the top of a git repository.

/** @typedef {{sha: string, subject: string, author_ms: number}} Commit */

const REPO = "./";
const SCANNED = 500;
const REMEMBERED = 10000; // Over all repositories; well within one kv value.
// 12 lines of 76 characters, at up to 4 bytes each, fit in a digest item's 4,096 bytes.
const LISTED = 12;
const SUBJECT_CHARACTERS = 76;

const log = await git.log(REPO, { maxCount: SCANNED });
if (log.length === 0) return "This repository has no commits yet.";

/** @type {Map<string, string>} Each reported commit's sha, to its fingerprint. Oldest first. */
const reported = new Map((await kv.get("reported")) ?? []);
const rewritten = await rewrittenFingerprints();

// When history is rewound, commits that were too old to scan come into view. They are not news.
const oldestKnown = log.findLastIndex((commit) => reported.has(commit.sha));
const scanned = log.length === SCANNED && oldestKnown >= 0 ? log.slice(0, oldestKnown) : log;
const fresh = scanned.filter(
  (commit) => !reported.has(commit.sha) && !rewritten.has(fingerprint(commit)),
);

let summary = "No new commits.";
if (fresh.length > 0) {
  const count = fresh.length === SCANNED ? `At least ${SCANNED}` : fresh.length;
  const title = `${count} new ${fresh.length === 1 ? "commit" : "commits"}`;
  const lines = fresh.slice(0, LISTED).map(describe);
  if (fresh.length > LISTED) lines.push(`and ${fresh.length - LISTED} more`);
  const body = lines.join("\n");
  await sink.digest("me", { title, body });
  summary = `Reported ${title}.`;
}

// A crash here repeats nothing: the run resumes after the digest and goes on to remember it.
if (log.some((commit) => !reported.has(commit.sha))) {
  for (const commit of log.toReversed()) {
    reported.delete(commit.sha);
    reported.set(commit.sha, fingerprint(commit));
  }
  await kv.set("reported", [...reported].slice(-REMEMBERED));
}
return summary;

/**
 * Finds the reported commits that a rebase or an amend gave a new sha.
 * @returns {Promise<Set<string>>}
 */
async function rewrittenFingerprints() {
  const shas = new Set(log.map((commit) => commit.sha));
  const unreported = new Set(log.filter((commit) => !reported.has(commit.sha)).map(fingerprint));
  const found = new Set();
  for (const [sha, print] of reported) {
    if (shas.has(sha) || !unreported.has(print) || found.has(print)) continue;
    try {
      // git keeps the old commit for a while. If it is not here, it was another repository's.
      await git.revParse(REPO, `${sha}^{commit}`);
      found.add(print);
    } catch (error) {
      if (/** @type {HostError} */ (error).data?.code !== "git_failed") throw error;
    }
  }
  return found;
}

/**
 * What a rebase leaves unchanged: the author's time, and a short hash of the subject.
 * @param {Commit} commit
 * @returns {string}
 */
function fingerprint({ author_ms, subject }) {
  let hash = 0;
  for (let at = 0; at < subject.length; at++) hash = (hash * 31 + subject.charCodeAt(at)) >>> 0;
  return `${(author_ms / 1000).toString(36)}-${hash.toString(36)}`;
}

/**
 * @param {Commit} commit
 * @returns {string}
 */
function describe({ sha, author_ms, subject }) {
  const characters = [...subject];
  const cut = characters.length > SUBJECT_CHARACTERS ? "…" : "";
  const shown = characters.slice(0, SUBJECT_CHARACTERS).join("") + cut;
  return `${sha.slice(0, 7)} ${formatTime(author_ms, "%Y-%m-%d")} ${shown}`;
}
