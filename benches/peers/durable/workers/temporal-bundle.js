// Bundles the flow ahead, as in production, so that webpack is in no figure.
// usage: temporal-bundle.js BUNDLE
import fs from "node:fs";
import { bundleWorkflowCode } from "@temporalio/worker";

const workflowsPath = `${import.meta.dirname}/temporal-flow.js`;
fs.writeFileSync(process.argv[2], (await bundleWorkflowCode({ workflowsPath })).code);
