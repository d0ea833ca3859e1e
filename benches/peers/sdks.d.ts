// The peers' packages are untyped here, so that the checks need not install them.
declare module "@dbos-inc/dbos-sdk";
declare module "@restatedev/restate-sdk";
declare module "@temporalio/*";
declare module "esbuild";
declare module "isolated-vm";
declare module "quickjs-emscripten";
declare module "workerd";
