// The conformance suite imports `globSync`, which Node 20 lacks and no server scenario calls.
// Given to `node --import`, this file registers itself as the hook that lets that import load.

import fs from "node:fs";
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

const WITH_GLOB = "data:text/javascript,export * from 'node:fs'; export let globSync;";

if (isMainThread && !("globSync" in fs)) register(import.meta.url);

/** @type {import("node:module").ResolveHook} */
export const resolve = (specifier, context, next) =>
  specifier === "fs" && context.parentURL?.endsWith("/conformance/dist/index.js")
    ? { url: WITH_GLOB, shortCircuit: true }
    : next(specifier, context);
