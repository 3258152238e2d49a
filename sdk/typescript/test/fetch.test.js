import assert from "node:assert/strict";
import { after, test } from "node:test";

import { scenarios } from "./scenarios.js";
import { Rig } from "./support.js";

const rig = await Rig.start();
after(() => rig.stop());
const gateway = await rig.gateway();
const sealed = await rig.client(gateway);
const streamOf = (...pieces) => ReadableStream.from(pieces.map((piece) => Buffer.from(piece)));

for (const [name, { expected, run }] of Object.entries(scenarios)) {
  test(name, async () => {
    assert.deepEqual(await run(fetch, rig.api.url), expected, "with Node's fetch");
    assert.deepEqual(await run(sealed, gateway), expected);
  });
}

test("an upload reaches the API while it is still being written", async () => {
  async function* pieces() {
    yield Buffer.from("one");
    await sealed("/wait?gate=upload");
    yield Buffer.alloc(0);
    yield Buffer.alloc(200000);
  }
  const request = new Request(`${gateway}/?started=upload`, {
    method: "POST",
    body: ReadableStream.from(pieces()),
    duplex: "half",
  });
  const { length, headers } = await (await sealed(request)).json();
  assert.deepEqual([length, headers["transfer-encoding"]], [200003, "chunked"]);
});

test("a stream keeps a declared length, and is held to it", async () => {
  const send = (path, length) =>
    sealed(path, { method: "POST", body: streamOf("ab", "c"), duplex: "half", headers: { "content-length": length } });
  assert.equal((await (await send("/", "3")).json()).headers["content-length"], "3");
  for (const length of ["2", "4", "-1"]) await assert.rejects(send("/wrong", length), { code: "malformed" });
  assert.ok(!rig.api.calls.includes("POST /wrong"));
});

test("a body that fails is never whole at the API", async () => {
  const cause = new Error("the disk is gone");
  async function* pieces() {
    yield Buffer.from("one");
    await sealed("/wait?gate=failing");
    throw cause;
  }
  await assert.rejects(sealed("/?started=failing", { method: "POST", body: pieces(), duplex: "half" }), { cause });
  assert.ok(!rig.api.calls.includes("POST /?started=failing"));
});

test("brotli is decoded, as Node's fetch does", async () => {
  assert.equal((await (await sealed("/coded?as=br")).text()).length, 270000);
});

test("cookies are plain headers in Node", async () => {
  const response = await sealed("/", { headers: { cookie: "mine=1" } });
  assert.deepEqual(response.headers.getSetCookie(), ["a=1", "b=2"]);
  assert.equal((await response.json()).headers.cookie, "mine=1");
});

test("nothing goes to another host", async () => {
  await assert.rejects(sealed(`${rig.api.url}/direct`), /is not behind the gateway/);
  const away = `/redirect?status=307&to=${rig.api.url.replace("127.0.0.1", "localhost")}/direct`;
  await assert.rejects(sealed(away), { code: "redirect" });
  assert.match((await sealed(away, { redirect: "manual" })).headers.get("location"), /localhost:\d+\/direct/);
  assert.ok(!rig.api.calls.includes("GET /direct"));
});

test("a stream is not sent again after a redirect", async () => {
  const send = (status) =>
    sealed(`/redirect?status=${status}&to=/`, { method: "POST", body: streamOf("x"), duplex: "half" });
  await assert.rejects(send(307), { code: "redirect" });
  assert.equal((await (await send(303)).json()).method, "GET");
});

test("what a gateway would refuse is not sent", async () => {
  const silent = await rig.client(gateway, { fetch: () => assert.fail("it was sent") });
  for (const path of ["/a/..%2fb", "/a/..;/b", "/a%5c%2E%2e"])
    await assert.rejects(silent(path), { code: "malformed" });
  await assert.rejects(silent("/", { headers: { a: "\x01" } }), { code: "malformed" });
  await assert.rejects(silent("/", { headers: { a: "x".repeat(70000) } }), { code: "too-large" });
});

test("it can take the global's place", async (context) => {
  context.mock.method(globalThis, "fetch", await rig.client(gateway));
  assert.equal((await (await fetch("/")).json()).headers["sealane-sender"], "shop");
});
