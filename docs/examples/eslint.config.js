import js from "@eslint/js";

export default [
  { ignores: ["*/flow.js"] },
  js.configs.recommended,
  // tsc finds undefined names, from basal.d.ts.
  { files: ["wrapped/*.{js,cjs}"], rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } },
];
