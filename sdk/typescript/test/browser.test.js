// In headless Chromium. The page comes from the API's own origin, so every sealed call crosses origins.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";

import { build } from "esbuild";
import { chromium } from "playwright-core";

import { scenarios } from "./scenarios.js";
import { Rig } from "./support.js";

async function bundle(path) {
  const entryPoints = [fileURLToPath(new URL(path, import.meta.url))];
  return (await build({ entryPoints, bundle: true, minify: true, format: "esm", write: false })).outputFiles[0].text;
}

const script = await bundle("../dist/index.js");
const rig = await Rig.start({
  "/page": ["text/html", '<!doctype html><link rel="icon" href="data:,">'],
  "/sealane.js": ["text/javascript", script],
  "/scenarios.js": ["text/javascript", await bundle("scenarios.js")],
});
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-quic", "--js-flags=--expose-gc"] });
after(() => browser.close().finally(() => rig.stop()));

const to = rig.read("api.pub");
const gateway = await rig.gateway("api.key", "--allow-anonymous", "--cors-origin", rig.api.url);
const context = await browser.newContext();

async function openPage(url = gateway, options = { anonymous: true }, within = context) {
  const page = await within.newPage();
  await page.goto(`${rig.api.url}/page`);
  await page.evaluate(
    async (options) => {
      const { createFetch, browserIdentity } = await import("/sealane.js");
      window.key = await browserIdentity();
      window.sealed = await createFetch({ ...options, key: window.key });
    },
    { gateway: url, to, ...options },
  );
  return page;
}

const headersSeen = (page) => page.evaluate(async () => (await (await window.sealed("/")).json()).headers);
const page = await openPage();

for (const [name, { expected }] of Object.entries(scenarios)) {
  test(name, async () => {
    const run = (fetch, base) =>
      page.evaluate(
        async ([name, fetch, base]) => (await import("/scenarios.js")).scenarios[name].run(window[fetch], base),
        [name, fetch, base],
      );
    assert.deepEqual(await run("fetch", rig.api.url), expected, "with Chromium's fetch");
    assert.deepEqual(await run("sealed", gateway), expected);
  });
}

test("a stream is uploaded over HTTP/1.1, where Chromium's own fetch cannot", async () => {
  const length = await page.evaluate(async () => {
    const body = new Blob([new Uint8Array(3 << 20)]).stream();
    return (await (await window.sealed("/", { method: "POST", body, duplex: "half" })).json()).length;
  });
  assert.equal(length, 3 << 20);
});

test("the identity cannot be read out, and is one for all tabs of a browser", async () => {
  const exported = page.evaluate(() => crypto.subtle.exportKey("jwk", window.key.privateKey));
  await assert.rejects(exported, /not extractable/);
  const other = await browser.newContext();
  const tabs = await Promise.all([0, 1].map(() => openPage(gateway, { anonymous: true }, other)));
  const keys = await Promise.all(
    [page, await openPage(), ...tabs].map(async (tab) => (await headersSeen(tab))["sealane-sender-key"]),
  );
  assert.match(keys[0], /^[\w-]{43}$/);
  assert.deepEqual([keys[1] === keys[0], keys[2] === keys[0], keys[3] === keys[2]], [true, false, true]);
});

test("its public half makes it a peer, and a refusal's code is readable across origins", async () => {
  const start = () => rig.gateway("api.key", "--cors-origin", rig.api.url);
  const stranger = await openPage(await start(), {});
  assert.equal(await stranger.evaluate(() => window.sealed("/").catch((error) => error.code)), "token-invalid");
  const jwk = await page.evaluate(() => crypto.subtle.exportKey("jwk", window.key.publicKey));
  writeFileSync(rig.path("peers/laptop.pub"), JSON.stringify(jwk));
  assert.equal((await headersSeen(await openPage(await start(), {})))["sealane-sender"], "laptop");
});

test("an origin that the gateway was not given cannot call", async () => {
  const closed = await openPage(await rig.gateway("api.key", "--allow-anonymous"));
  assert.equal(await closed.evaluate(() => window.sealed("/closed").catch((error) => error.code)), "unreachable");
  assert.ok(!rig.api.calls.includes("GET /closed"));
});

test("cookies are neither sent nor set", async () => {
  await context.clearCookies();
  await page.evaluate(() => (document.cookie = "mine=1"));
  const outer = page.waitForRequest((request) => request.method() === "POST");
  assert.equal((await headersSeen(page)).cookie, undefined);
  assert.equal((await (await outer).allHeaders()).cookie, undefined);
  assert.equal(await page.evaluate(() => document.cookie), "mine=1");
});

test("a rotation is followed, and the next page knows of it", async () => {
  copyFileSync(rig.path("api.key"), rig.path("next.key"));
  rig.run("key", "rotate", "next.key");
  rig.run("key", "retire", "next.key", "--old");
  const rotated = await rig.gateway("next.key", "--allow-anonymous", "--cors-origin", "*");
  for (const expected of [["POST", "GET", "POST"], ["POST"]]) {
    const [tab, methods] = [await openPage(rotated), []];
    tab.on("request", (request) => methods.push(request.method()));
    await headersSeen(tab);
    assert.deepEqual(methods, expected);
  }
});

test("the bundle is no larger than the manual says", (context) => {
  const zipped = gzipSync(script).length;
  context.diagnostic(`${script.length} bytes, ${zipped} with gzip`);
  assert.ok(zipped < 40_000);
});
