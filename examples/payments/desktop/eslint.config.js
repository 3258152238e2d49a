import js from "@eslint/js";
import svelte from "eslint-plugin-svelte";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: ["dist", "shell", "test-results"] },
  js.configs.recommended,
  {
    files: ["**/*.ts", "**/*.svelte"],
    extends: [typescript.configs.strictTypeChecked, svelte.configs.recommended],
    languageOptions: {
      parserOptions: { projectService: true, parser: typescript.parser, extraFileExtensions: [".svelte"] },
    },
    rules: {
      "no-undef": "off", // The type checker's job.
      "@typescript-eslint/no-confusing-void-expression": "off", // It takes {@render} for one.
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    },
  },
  {
    // ESLint cannot see the types that one component gives another. svelte-check can.
    files: ["**/*.svelte"],
    rules: Object.fromEntries(
      ["argument", "assignment", "call", "member-access"].map((use) => [`@typescript-eslint/no-unsafe-${use}`, "off"]),
    ),
  },
);
