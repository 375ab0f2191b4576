import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["dist/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error", "no-eval": "error", "no-implied-eval": "error" } },
  { ignores: ["gateway/console/web/**"], languageOptions: { globals: globals.nodeBuiltin } },
  { files: ["gateway/console/web/*.js"], languageOptions: { globals: globals["shared-node-browser"] } },
  { files: ["gateway/console/web/console/**", "test/console/testdata/page/**"], languageOptions: { globals: globals.browser } },
];
