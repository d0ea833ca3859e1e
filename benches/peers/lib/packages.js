// The installed npm packages. A driver runs in the folder that holds them.
import fs from "node:fs";

/** @param {string} name @returns {string} */
export const packageVersion = (name) =>
  JSON.parse(fs.readFileSync(`node_modules/${name}/package.json`, "utf8")).version;
