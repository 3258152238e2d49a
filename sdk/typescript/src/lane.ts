// One key agreement, its token, and the keys of each message.

import { KEM_MLKEM768_X25519 } from "@panva/hpke-noble";
import {
  AEAD_AES_256_GCM,
  CipherSuite,
  KDF_HKDF_SHA256,
  KEM_DHKEM_P256_HKDF_SHA256,
  KEM_DHKEM_X25519_HKDF_SHA256,
  type KEMFactory,
} from "hpke";

import { type Bytes, concat, random, sha256, toBase64url, u32, u64, utf8 } from "./bytes.js";
import type { KemName, PublicKey, Signer } from "./keys.js";

export const SALT_LENGTH = 16;
/** Seconds for which a token outlives its lane's last use. */
const GRACE = 120;
export const LONGEST_LIFETIME_MS = (900 - GRACE) * 1000;

const REQUEST_LABEL = utf8("sealane/1 request");
const RESPONSE_LABEL = utf8("sealane/1 response");
const FIRST_BLOCK = Uint8Array.of(1);

const KEMS: Record<KemName, KEMFactory> = {
  "MLKEM768-X25519": KEM_MLKEM768_X25519,
  X25519: KEM_DHKEM_X25519_HKDF_SHA256,
  "P-256": KEM_DHKEM_P256_HKDF_SHA256,
};

export type Recipient = PublicKey & { kem: NonNullable<PublicKey["kem"]> };

export interface LaneSettings {
  signer: Signer;
  service: string;
  anonymous: boolean;
  lifetimeMs: number;
}

/** The nonce and the time, which stay the same when a request is sent again. */
export function newStamp(now: number): Bytes {
  return concat([random(16), u64(now)]);
}

export function newHead(stamp: Bytes): Bytes {
  return concat([stamp, random(SALT_LENGTH)]);
}

function suiteOf(kem: KemName): CipherSuite {
  return new CipherSuite(KEMS[kem], KDF_HKDF_SHA256, AEAD_AES_256_GCM);
}

/** Finds a point that is off its curve, or a KEM that the runtime lacks, before the first call does. */
export async function checkRecipients(keys: PublicKey[]): Promise<void> {
  const kem = keys.find((key) => key.kem)?.kem;
  if (!kem) return;
  await suiteOf(kem.name)
    .DeserializePublicKey(kem.publicKey)
    .catch(() => {
      throw new TypeError(`to holds a damaged key, or this runtime lacks ${kem.name}`);
    });
}

export class Lane {
  readonly token: string;
  readonly #secret: CryptoKey;

  private constructor(token: string, secret: CryptoKey) {
    this.token = token;
    this.#secret = secret;
  }

  /** The lane may be used for its lifetime, counted from the whole second `iat`. */
  static async open(settings: LaneSettings, recipient: Recipient, iat: number): Promise<Lane> {
    const { signer, anonymous, lifetimeMs } = settings;
    const suite = suiteOf(recipient.kem.name);
    const service = utf8(settings.service);
    const { encapsulatedSecret, ctx } = await suite.SetupSender(
      await suite.DeserializePublicKey(recipient.kem.publicKey),
      { info: concat([utf8("sealane/1 lane"), u32(service.length), service]) },
    );

    const { id, jwk } = signer.key;
    const header = { alg: signer.alg, typ: "sealane+jwt", kid: id, ...(anonymous && { jwk }) };
    const exp = iat + Math.ceil(lifetimeMs / 1000) + GRACE;
    const claims = { iss: id, aud: recipient.id, iat, exp, enc: toBase64url(encapsulatedSecret) };
    const signed = [header, claims].map((part) => toBase64url(utf8(JSON.stringify(part)))).join(".");
    const token = `${signed}.${toBase64url(await signer.sign(utf8(signed)))}`;

    return Lane.withSecret(token, (await ctx.Export(await sha256(utf8(token)), 32)) as Bytes);
  }

  /** Wipes `secret`. */
  static async withSecret(token: string, secret: Bytes): Promise<Lane> {
    const key = await crypto.subtle.importKey("raw", secret, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
    secret.fill(0);
    return new Lane(token, key);
  }

  requestKey(head: Bytes): Promise<CryptoKey> {
    return this.#expand([REQUEST_LABEL, head], "encrypt");
  }

  responseKey(head: Bytes, salt: Bytes): Promise<CryptoKey> {
    return this.#expand([RESPONSE_LABEL, head, salt], "decrypt");
  }

  /** WebCrypto's HKDF always extracts first. HKDF-Expand alone, for 32 bytes, is this one HMAC. */
  async #expand(info: Bytes[], usage: KeyUsage): Promise<CryptoKey> {
    const raw = new Uint8Array(await crypto.subtle.sign("HMAC", this.#secret, concat([...info, FIRST_BLOCK])));
    const key = await crypto.subtle.importKey("raw", raw, "AES-GCM", false, [usage]);
    raw.fill(0);
    return key;
  }
}
