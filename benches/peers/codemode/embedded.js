// The sandboxes that run inside the driver's own process, as does their tool.
import { packageVersion } from "../lib/packages.js";

/** @import { Sandbox } from "./main.js" */

const TOOLS = "const tools = { noop: async (a) => JSON.parse(await host(JSON.stringify(a))) };";

/** The tool: JSON in, JSON out. @param {string} json */
const host = async (json) => JSON.stringify(JSON.parse(json));

/** A new V8 isolate for each program. @returns {Promise<Sandbox>} */
export async function isolatedVm() {
  const { default: ivm } = await import("isolated-vm");
  const bridge = "const host = (j) => $0.apply(undefined, [j], { result: { promise: true } });";
  return {
    versions: { "isolated-vm": packageVersion("isolated-vm") },
    async run(body) {
      const isolate = new ivm.Isolate({ memoryLimit: 64 });
      try {
        const context = await isolate.createContext();
        const code = `${bridge} ${TOOLS} return (async () => { ${body} })();`;
        const options = { result: { promise: true } };
        return await context.evalClosure(code, [new ivm.Reference(host)], options);
      } finally {
        isolate.dispose();
      }
    },
  };
}

/** A new QuickJS runtime for each program, in one WebAssembly instance. @returns {Promise<Sandbox>} */
export async function quickjs() {
  const { getQuickJS } = await import("quickjs-emscripten");
  return {
    versions: { "quickjs-emscripten": packageVersion("quickjs-emscripten") },
    async run(body) {
      const vm = (await getQuickJS()).newContext();
      const bridge = vm.newFunction("host", (/** @type {unknown} */ argument) => {
        const reply = vm.newPromise();
        host(vm.getString(argument)).then((json) => {
          vm.newString(json).consume(reply.resolve);
          vm.runtime.executePendingJobs();
        });
        return reply.handle;
      });
      vm.setProp(vm.global, "host", bridge);
      bridge.dispose();
      const promise = vm.unwrapResult(vm.evalCode(`${TOOLS} (async () => { ${body} })()`));
      const done = vm.resolvePromise(promise);
      promise.dispose();
      vm.runtime.executePendingJobs();
      const result = vm.unwrapResult(await done).consume(vm.dump);
      vm.dispose();
      return result;
    },
  };
}
