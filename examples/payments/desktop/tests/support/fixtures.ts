import { test as base, expect } from "@playwright/test";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Profile } from "../../src/lib/host";
import { App } from "./app";
import { Shell } from "./shell";
import { Tap } from "./tap";

export interface Options {
  profile: Profile;
}

interface Bank {
  state: string;
  url: string;
  service: string;
}

interface Fixtures {
  /** A folder for this test's devices, with a server.json that leads through the tap. */
  home: string;
  tap: Tap;
  /** Opens the app on a device, which is new the first time that it is named. */
  open: (device?: string) => Promise<App>;
}

export const test = base.extend<Fixtures, Options & { bank: Bank }>({
  profile: ["lane", { option: true, scope: "worker" }],

  bank: [
    async ({ profile }, use) => {
      const state = await mkdtemp(join(tmpdir(), "payments-"));
      const up = join(import.meta.dirname, "../../../server/up");
      const server = spawn(up, ["--state", state, "--profile", profile, "--port", "0"], {
        stdio: ["ignore", "ignore", "pipe"],
      });
      const ended = once(server, "exit");
      let log = "";
      server.stderr.on("data", (data) => (log += String(data)));

      const ready = join(state, "client/server.json");
      await expect.poll(() => existsSync(ready) || server.exitCode !== null, { timeout: 100_000 }).toBe(true);
      expect(server.exitCode, log).toBeNull();
      await use({ ...(JSON.parse(await readFile(ready, "utf8")) as Bank), state });
      server.kill();
      await ended;
      await rm(state, { recursive: true });
    },
    { scope: "worker" },
  ],

  tap: async ({ bank }, use) => {
    const tap = new Tap(bank.url, await readFile(join(bank.state, "client/ca.pem")));
    await use(tap);
    tap.close();
  },

  home: async ({ bank, profile, tap }, use) => {
    const home = await mkdtemp(join(bank.state, "devices-"));
    const server = { url: await tap.listen(), service: bank.service, profile, gateway_key: "../client/gateway.pub" };
    await writeFile(join(home, "server.json"), JSON.stringify(server));
    await use(home);
  },

  open: async ({ browser, home }, use) => {
    const apps: App[] = [];
    await use(async (device = "Desktop") => {
      const app = await App.open(
        await browser.newContext(),
        new Shell(join(home, "server.json"), join(home, device), device),
      );
      apps.push(app);
      return app;
    });
    for (const app of apps) await app.kill();
    expect(apps.flatMap((app) => app.faults)).toEqual([]);
  },
});
