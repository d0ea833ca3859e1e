// The flow as a Temporal workflow.
import { proxyActivities } from "@temporalio/workflow";

const { step } = proxyActivities({ startToCloseTimeout: "10s" });

/** @param {string} id @param {number} steps */
export async function flow(id, steps) {
  let sum = 0;
  for (let i = 1; i <= steps; i++) sum += await step(id, i);
  return sum;
}
