// The project's vector files. `lane-requests.json` is for gateways, and this package is a sender.

import assert from "node:assert/strict";
import { test } from "node:test";

import { openResponse } from "../dist/boundary.js";
import { ChunkSealer } from "../dist/chunks.js";
import { Discovery } from "../dist/discovery.js";
import { readPublicKeys, readSigner } from "../dist/keys.js";
import { Lane } from "../dist/lane.js";
import { sealRequest } from "../dist/upload.js";
import { vectors } from "./support.js";

const bytes = (hex) => new Uint8Array(Buffer.from(hex, "hex"));
const hex = (data) => Buffer.from(data).toString("hex");

function cases(file, count) {
  assert.equal(file.cases.length, count);
  return file.cases;
}

/** Feeds `wire` in pieces of `step`, and adds what is released to `released`. */
async function open(lane, head, method, wire, step, released = []) {
  let at = 0;
  const source = async () => (at < wire.length ? wire.slice(at, (at += step)) : undefined);
  const { status, fields, body } = await openResponse(lane, head, method, source);
  for await (const piece of body ?? []) released.push(piece);
  return { status, headers: fields, body: hex(Buffer.concat(released)) };
}

for (const [number, example] of cases(vectors("lane.json"), 3).entries()) {
  test(`worked exchange ${number}`, async () => {
    assert.equal((await readSigner(example.sender_key)).key.id, example.sender_key_id);
    assert.equal((await readPublicKeys(example.gateway_key, "to"))[0].id, example.gateway_key_id);

    const lane = await Lane.withSecret(example.token, bytes(example.secret));
    const [request, inner] = [Buffer.from(example.request, "hex"), bytes(example.inner_request)];
    const head = request.subarray(0, 40);
    const sealer = new ChunkSealer(await lane.requestKey(head));
    let sealed = hex(head);
    for (let at = 0; at < inner.length;) {
      const length = request.readUInt32BE(sealed.length / 2) & 0x7fffffff;
      sealed += hex(await sealer.seal(inner.subarray(at, (at += length)), at === inner.length));
    }
    assert.equal(sealed, example.request);

    const { status, body } = await open(lane, head, "POST", bytes(example.response), Infinity);
    assert.deepEqual([status, body], [201, hex('{"id":1}')]);
  });
}

test("the first worked request is made byte for byte from its parts", async () => {
  const [example] = vectors("lane.json").cases;
  const lane = await Lane.withSecret(example.token, bytes(example.secret));
  const head = bytes(example.request).subarray(0, 40);
  const fields = [["content-type", "application/json"]];
  const request = { method: "POST", scheme: "https", authority: "api.example", path: "/transfers?dry=1", fields };
  const inner = Buffer.from(example.inner_request, "hex");
  const { body } = await sealRequest(
    await lane.requestKey(head),
    head,
    request,
    inner.subarray(inner.indexOf("{"), -1),
  );
  assert.equal(hex(body), example.request);
});

const responses = vectors("lane-responses.json");
const openCase = async (example, wire, step, released) => {
  const lane = await Lane.withSecret("", bytes(responses.secret));
  return open(lane, bytes(responses.head), example.request_method, wire, step, released);
};

for (const example of cases(responses, 28)) {
  test(`response: ${example.name}`, async () => {
    for (const step of [1, 7, Infinity]) {
      const opening = openCase(example, bytes(example.response), step);
      if (example.result !== "ok") await assert.rejects(opening, { code: "tampered" });
      else {
        const { status, headers, body } = await opening;
        // A streaming reader cannot know yet that trailers will follow, and declares the length.
        const added = example.trailers.length > 0 ? [["content-length", String(body.length / 2)]] : [];
        assert.deepEqual([status, headers, body], [example.status, [...example.headers, ...added], example.body]);
      }
    }
  });
}

test("no cut, change or addition lets a declared length through whole", async () => {
  const example = responses.cases.find(({ name }) => name === "keep-alives");
  const wire = bytes(example.response);
  const changed = (at) => wire.map((byte, index) => (index === at ? byte ^ 1 : byte));
  const spoiled = [...wire.keys()].flatMap((at) => [wire.subarray(0, at), changed(at)]);
  for (const attempt of [...spoiled, Uint8Array.of(...wire, 0)]) {
    const released = [];
    await assert.rejects(openCase(example, attempt, 5, released), { code: "tampered" });
    assert.ok(Buffer.concat(released).length < example.body.length / 2);
  }
});

for (const example of cases(vectors("lane-key-documents.json"), 15)) {
  test(`key document: ${example.name}`, async () => {
    const discovery = await Discovery.start({
      pinned: await readPublicKeys({ keys: example.pinned }, "to"),
      service: example.service,
      skewMs: 60_000,
      store: { get: () => example.previous, set() {} },
    });
    const now = example.now * 1000;
    const before = discovery.recipientAt(now).id;
    if (example.seals_to) await discovery.accept(example.document, now);
    else await assert.rejects(discovery.accept(example.document, now), /key document/);
    assert.equal(discovery.recipientAt(now).id, example.seals_to ?? before);
  });
}
