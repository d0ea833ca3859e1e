// What the built-in templates share.

/**
 * Wakes the instance's agent. Text that an item has no room for is cut.
 * @param {string} title
 * @param {string} body
 */
exports.tell = (title, body) =>
  sink.digest(self.agent_id ?? "", { title: cut(title, 200), body: cut(body, 4096) });

/**
 * Remembers `state`, and gives the one before if that was another. The first look is no change.
 * @param {string} state
 * @returns {Promise<string | null>}
 */
exports.changedFrom = async (state) => {
  const before = await kv.get("state");
  if (before === state) return null;
  await kv.set("state", state);
  return before;
};

/**
 * Stands for a text that may be too long to keep: its length and its FNV-1a hash.
 * @param {string} text
 */
exports.fingerprint = (text) => {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return `${text.length}:${hash >>> 0}`;
};

/**
 * @param {string} text
 * @param {number} bytes
 */
function cut(text, bytes) {
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(bytes - 3));
  return read < text.length ? `${text.slice(0, read)}…` : text;
}
