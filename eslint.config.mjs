// For all JavaScript and TypeScript in the repository. `make lint-js` runs it.

import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

const BROWSER = "api/console/**";

export default defineConfig(
  globalIgnores(["**/target", "sdk/typescript/{dist,build}", "**/generated", "**/.venv"]),
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "prefer-const": "error", "no-var": "error" } },
  { ignores: [BROWSER], languageOptions: { globals: globals.node } },
  { files: [BROWSER], languageOptions: { globals: globals.browser } },
  { files: ["**/*.ts"], extends: [typescript.configs.recommended] },
  {
    files: ["sdk/typescript/src/**/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
);
