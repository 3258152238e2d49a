import { defineConfig } from "@playwright/test";
import type { Options } from "./tests/support/fixtures";

export default defineConfig<object, Options>({
  forbidOnly: true,
  workers: 2,
  reporter: "list",
  timeout: 120_000,
  expect: { timeout: 20_000 },
  use: {
    viewport: { width: 1280, height: 800 },
    actionTimeout: 20_000,
    launchOptions: { executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] },
  },
  projects: [
    { name: "unit", testDir: "tests/unit" },
    { name: "lane", testDir: "tests/browser", use: { profile: "lane" } },
    { name: "ecies", testDir: "tests/browser", use: { profile: "ecies" }, grepInvert: /@once/ },
  ],
});
