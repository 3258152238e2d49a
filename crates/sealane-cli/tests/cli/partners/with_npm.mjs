// Partners written with npm's jose and with Mastercard's client library.
// Arguments: the folder with node_modules, `jose` or `mastercard`, and a gateway's URL to call; with none it serves.

import assert from "node:assert/strict";
import { randomUUID, webcrypto } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";

globalThis.crypto ??= webcrypto;
const [folder, library, url] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const jose = await import(require.resolve("jose"));
const { JweEncryption } = require("mastercard-client-encryption");

const ALGS = ["RSA-OAEP-256", "RSA-OAEP", "ECDH-ES", "ECDH-ES+A128KW", "ECDH-ES+A192KW", "ECDH-ES+A256KW"];
const ENCS = ["A128GCM", "A192GCM", "A256GCM", "A128CBC-HS256", "A192CBC-HS384", "A256CBC-HS512"];

function key(file, use, alg) {
  const fits = (key) => key.use === use && (!alg || (key.kty === "RSA") === alg.startsWith("RSA"));
  return JSON.parse(readFileSync(file, "utf8")).keys.find(fits);
}

async function seal(body, own, to, { alg, enc }, claims) {
  const signer = key(own, "sig");
  const kid = await jose.calculateJwkThumbprint(signer);
  const header = { alg: signer.kty === "RSA" ? "PS256" : "ES256", kid, iat: Math.floor(Date.now() / 1000), ...claims };
  const signed = await new jose.CompactSign(Buffer.from(body)).setProtectedHeader(header).sign(signer);
  const outer = new jose.CompactEncrypt(Buffer.from(signed)).setProtectedHeader({ alg, enc, cty: "JWT" });
  return outer.encrypt(key(to, "enc", alg));
}

async function unseal(text, own, sender) {
  const outer = await jose.compactDecrypt(text, ({ alg }) => key(own, "enc", alg));
  const inner = await jose.compactVerify(outer.plaintext, key(sender, "sig"));
  return [outer.protectedHeader, inner.protectedHeader, Buffer.from(inner.payload).toString()];
}

function mastercard(encryptionCertificate, privateKey, [out, back]) {
  const whole = [{ element: "$", obj: "$" }];
  const fields = {
    toEncrypt: [{ element: `order.${out}`, obj: `order.${out}Sealed` }],
    toDecrypt: [{ element: `order.${back}Sealed`, obj: `order.${back}` }],
  };
  const paths = [{ path: "/whole", toEncrypt: whole, toDecrypt: whole }, { path: "/fields", ...fields }];
  const names = { mode: "JWE", encryptedValueFieldName: "encryptedData", publicKeyFingerprintType: "publicKey" };
  return new JweEncryption({ paths, encryptionCertificate, privateKey, dataEncoding: "hex", ...names });
}

async function post(path, type, body) {
  const answer = await fetch(url + path, { method: "POST", headers: { "content-type": type }, body });
  assert.equal(answer.status, 200, await answer.clone().text());
  return answer.text();
}

const calls = {
  async jose() {
    for (const [alg, enc] of ALGS.flatMap((alg) => ENCS.map((enc) => [alg, enc]))) {
      const claims = { jti: randomUUID(), aud: key("api.pub", "enc", alg).kid, htm: "POST", htu: "/pay" };
      const sealed = await seal("[10.10]", "shop.key", "api.pub", { alg, enc }, claims);
      const [, { rti, sts }, body] = await unseal(await post("/pay", "application/jose", sealed), "shop.key", "api.pub");
      assert.deepEqual([rti, sts, JSON.parse(body).body], [claims.jti, 200, "[10.10]"]);
      console.log("ok", alg, enc);
    }
  },
  async mastercard() {
    const client = mastercard("bank.crt", "client.pem", ["card", "card"]);
    const plain = JSON.stringify({ order: { id: 7, card: { pan: "4111111111111111" } } });
    for (const path of ["/whole", "/fields"]) {
      const sealed = JSON.stringify(client.encrypt(path, {}, JSON.parse(plain)).body);
      assert.ok(!sealed.includes("4111111111111111"));
      const body = JSON.parse(await post(path, "application/json", sealed));
      assert.equal(client.decrypt({ request: { url: "/whole" }, body }).body, plain);
      console.log("ok", path);
    }
  },
};

const answers = {
  async jose(path, sent) {
    const [header, claims, body] = await unseal(sent, "api.key", "shop.pub");
    assert.deepEqual([claims.htm, claims.htu], ["POST", path]);
    const answer = path === "/lax" ? {} : { rti: claims.jti, sts: 200 };
    return seal(`${body} ${header.alg} ${header.enc}`, "api.key", "shop.pub", header, answer);
  },
  async mastercard(path, sent) {
    assert.ok(!sent.includes("4111111111111111"));
    const bank = mastercard("client.crt", "bank.pem", ["receipt", "card"]);
    const { order } = bank.decrypt({ request: { url: path }, body: JSON.parse(sent) });
    return JSON.stringify(bank.encrypt(path, {}, { order: { id: order.id, receipt: order.card } }).body);
  },
};

if (url) {
  await calls[library]();
} else {
  const server = createServer(async (request, response) => {
    response.end(await answers[library](request.url, Buffer.concat(await request.toArray()).toString()));
  });
  server.listen(0, "127.0.0.1", () => console.error(`listening address=127.0.0.1:${server.address().port}`));
}
