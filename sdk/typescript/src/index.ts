import { browserDocumentStore } from "./browser.js";
import type { DocumentStore } from "./discovery.js";
import { sealedFetch } from "./fetch.js";
import { type KeyFile, type KeyPair, readPublicKeys, readSigner } from "./keys.js";
import { LONGEST_LIFETIME_MS } from "./lane.js";
import { Sender } from "./sender.js";

export { browserIdentity } from "./browser.js";
export { type ErrorCode, SealaneError } from "./errors.js";
export type { DocumentStore, KeyFile, KeyPair };

export interface FetchOptions {
  /** The gateway's base URL. Sealed requests go to its path, which is not added to the caller's. */
  gateway: string | URL;
  /** Your private key file, or a WebCrypto pair such as `browserIdentity()` gives. */
  key: KeyFile | KeyPair;
  /** The gateway's public key file. */
  to: KeyFile;
  /** The name that the gateway was given as `--service`. */
  service?: string | undefined;
  /** Send your public key along, for a gateway that does not know you and has `--allow-anonymous`. */
  anonymous?: boolean | undefined;
  /** How long one key agreement is used: 120,000 by default, 780,000 at most, and 0 for one in each request. */
  laneLifetimeMs?: number | undefined;
  /** How far the gateway's clock may be from this one: 60,000 by default. */
  skewMs?: number | undefined;
  /** Where the gateway's latest key document is kept: by default IndexedDB, or memory where there is none. */
  store?: DocumentStore | undefined;
  /** What carries the sealed messages: the global `fetch` by default. */
  fetch?: ((url: string, init: RequestInit) => Promise<Response>) | undefined;
}

function checkedDuration(name: string, value: number, most: number): number {
  if (Number.isFinite(value) && value >= 0 && value <= most) return value;
  throw new RangeError(`${name} must be from 0 to ${most}`);
}

/**
 * Makes a `fetch` that seals each request to one gateway and opens its answer.
 * It takes URLs on the gateway's host only, and never sends or returns anything unsealed.
 */
export async function createFetch(options: FetchOptions): Promise<typeof fetch> {
  if (!(globalThis.crypto as Partial<Crypto> | undefined)?.subtle) {
    throw new TypeError("WebCrypto is missing: a page must come from https or from localhost");
  }
  const gateway = new URL(options.gateway, (globalThis as { location?: Location }).location?.href);
  if (!/^https?:$/.test(gateway.protocol) || gateway.username || gateway.password) {
    throw new TypeError("gateway must be an http or https URL with no user or password");
  }
  const sender = await Sender.start({
    url: gateway.href,
    signer: await readSigner(options.key),
    pinned: await readPublicKeys(options.to, "to"),
    service: options.service ?? "",
    anonymous: options.anonymous ?? false,
    lifetimeMs: checkedDuration("laneLifetimeMs", options.laneLifetimeMs ?? 120_000, LONGEST_LIFETIME_MS),
    skewMs: checkedDuration("skewMs", options.skewMs ?? 60_000, 86_400_000),
    store: options.store ?? browserDocumentStore(),
    // Taken now, so that the caller may put the result in the global's place.
    transport: options.fetch ?? globalThis.fetch.bind(globalThis),
  });
  return sealedFetch(sender, gateway);
}
