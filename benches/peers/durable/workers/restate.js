// The flow as a Restate service. usage: restate.js PORT
import http2 from "node:http2";
import { createEndpointHandler, service } from "@restatedev/restate-sdk";
import { step } from "./effect.js";

/** @param {any} context @param {{ id: string, steps: number }} request */
async function flow(context, { id, steps }) {
  let sum = 0;
  for (let i = 1; i <= steps; i++) sum += await context.run("step", () => step(id, i));
  return sum;
}

const services = [service({ name: "bench", handlers: { flow } })];
// Not the SDK's serve(), which listens on every interface.
http2.createServer(createEndpointHandler({ services })).listen(Number(process.argv[2]), "127.0.0.1");
