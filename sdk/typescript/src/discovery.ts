// Which of the gateway's keys to seal to.

import { fromBase64url, isObject, sha256, toBase64url, utf8 } from "./bytes.js";
import { SealaneError } from "./errors.js";
import { type PublicKey, readPublicKey, verify } from "./keys.js";
import type { Recipient } from "./lane.js";

const LONGEST_LIFE = 86400;

/** Keeps the gateway's latest key document between runs. The documents are public, and signed. */
export interface DocumentStore {
  get(name: string): string | null | undefined | Promise<string | null | undefined>;
  set(name: string, document: string): unknown;
}

export interface DiscoverySettings {
  pinned: PublicKey[];
  service: string;
  skewMs: number;
  /** The gateway's base URL. */
  url: string;
  store: DocumentStore | undefined;
  download(): Promise<string>;
}

interface KeyDocument {
  recipient: Recipient;
  iat: number;
  exp: number;
}

function isRecipient(key: PublicKey | undefined): key is Recipient {
  return key?.kem !== undefined;
}

function isHybrid(key: Recipient): boolean {
  return key.kem.name === "MLKEM768-X25519";
}

function isSeconds(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

function readJson(part: string): Record<string, unknown> {
  const value: unknown = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(fromBase64url(part)));
  if (!isObject(value)) throw new Error("the key document is not a JWT");
  return value;
}

export class Discovery {
  readonly #settings: DiscoverySettings;
  readonly #name: string;
  readonly #pinnedRecipient: Recipient;
  #latest: KeyDocument | undefined;
  #refreshing: Promise<void> | undefined;

  private constructor(settings: DiscoverySettings, name: string) {
    const recipient = settings.pinned.find(isRecipient);
    if (!recipient) throw new TypeError("to holds no key that a lane can be sealed to (hybrid, X25519 or P-256)");
    this.#settings = settings;
    this.#name = name;
    this.#pinnedRecipient = recipient;
  }

  static async start(settings: DiscoverySettings): Promise<Discovery> {
    // The pinned keys are part of the name, so that pinning others is a fresh start.
    const subject = JSON.stringify([settings.url, settings.service, ...settings.pinned.map((key) => key.id)]);
    const discovery = new Discovery(settings, `sealane-keys-1-${toBase64url(await sha256(utf8(subject)))}`);
    const stored = await settings.store?.get(discovery.#name);
    if (typeof stored === "string") {
      // A damaged document counts as an expired one: either way the pinned keys may have been retired.
      const damaged = { recipient: discovery.#pinnedRecipient, iat: 0, exp: 0 };
      discovery.#latest = await discovery.#read(stored.trim()).catch(() => damaged);
    }
    return discovery;
  }

  get isPossible(): boolean {
    return this.#settings.pinned.some((key) => key.signing);
  }

  /** The key to seal to, or nothing while the latest document has expired. */
  recipientAt(now: number): Recipient | undefined {
    if (!this.#latest) return this.#pinnedRecipient;
    return Math.floor(now / 1000) <= this.#latest.exp ? this.#latest.recipient : undefined;
  }

  async renewExpired(): Promise<Recipient> {
    const failure = await this.refresh().catch((cause: unknown) => cause);
    const recipient = this.recipientAt(Date.now());
    if (recipient) return recipient;
    throw new SealaneError("unknown-key", "the gateway's key document has expired, and could not be renewed", {
      cause: failure,
    });
  }

  /** Calls that overlap share one download. */
  refresh(): Promise<void> {
    this.#refreshing ??= this.#settings
      .download()
      .then((text) => this.accept(text.trim(), Date.now()))
      .finally(() => (this.#refreshing = undefined));
    return this.#refreshing;
  }

  async accept(text: string, now: number): Promise<void> {
    const { skewMs, store } = this.#settings;
    const document = await this.#read(text);
    if (document.iat * 1000 > now + skewMs || document.exp * 1000 + skewMs < now) {
      throw new Error("the key document is not within its dates");
    }
    // With no last one to compare, a recorded document could lead back to a key older than the pinned one.
    const earliest = this.#latest?.iat ? this.#latest.iat * 1000 : now - skewMs;
    if (document.iat * 1000 < earliest) throw new Error("the key document is too old");
    this.#latest = document;
    await store?.set(this.#name, text);
  }

  /** Checks all but the dates. */
  async #read(text: string): Promise<KeyDocument> {
    const { pinned, service } = this.#settings;
    const [first = "", second = "", signature = "", ...more] = text.split(".");
    const header = readJson(first);
    if (more.length > 0 || header.typ !== "sealane-keys+jwt" || "crit" in header) {
      throw new Error("this is not a key document");
    }
    const signer = pinned.find((key) => key.signing && key.id === header.kid);
    if (!signer || !(await verify(signer, header.alg, fromBase64url(signature), utf8(`${first}.${second}`)))) {
      throw new Error("the key document is not signed by a pinned key");
    }

    const { keys, aud, iat, exp } = readJson(second);
    if (aud !== service) throw new Error("the key document is for another service");
    if (!Array.isArray(keys) || !isSeconds(iat) || !isSeconds(exp) || exp < iat || exp - iat > LONGEST_LIFE) {
      throw new Error("the key document's claims are not valid");
    }
    const recipients = (await Promise.all(keys.filter(isObject).map(readPublicKey))).filter(isRecipient);
    const wasHybrid = isHybrid(this.#latest?.recipient ?? this.#pinnedRecipient);
    const recipient = wasHybrid ? recipients.find(isHybrid) : recipients[0];
    if (!recipient) throw new Error(`the key document has no ${wasHybrid ? "post-quantum" : "usable"} key`);
    return { recipient, iat, exp };
  }
}
