// One sealed exchange: keeping a lane, sending, and sending again where that is safe.

import type { RequestHead } from "./bhttp.js";
import { type OpenedResponse, openResponse } from "./boundary.js";
import { type Bytes, toLatin1 } from "./bytes.js";
import { Discovery, type DiscoverySettings } from "./discovery.js";
import { SealaneError, unsealedAnswer } from "./errors.js";
import { checkRecipients, Lane, type LaneSettings, newHead, newStamp } from "./lane.js";
import { sealRequest, type Upload } from "./upload.js";

const MEDIA_TYPE = "application/sealane";
const REFRESH_INTERVAL_MS = 100_000;
const DOCUMENT_TIMEOUT_MS = 5000;
const LONGEST_DOCUMENT = 256 * 1024;
/** Gateways behind one balancer learn of a new key at slightly different times. */
const UNKNOWN_KEY_PAUSES_MS = [0, 200, 600, 1200];

export type Transport = (url: string, init: RequestInit) => Promise<Response>;

export type SenderSettings = LaneSettings & Omit<DiscoverySettings, "download"> & { transport: Transport };

export interface Call {
  head: RequestHead;
  upload: Upload | undefined;
  signal: AbortSignal | undefined;
  /** The caller's options that concern the connection. */
  outer: RequestInit;
}

export interface Answer extends OpenedResponse {
  /** Gives up the rest of the body. */
  cancel: () => void;
}

/** Stops waiting on an abort, and leaves the work to go on for whoever shares it. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = () => {
      reject(signal.reason as Error);
    };
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    void work.then(resolve, reject).finally(() => {
      signal.removeEventListener("abort", abort);
    });
  });
}

async function downloadDocument({ url, transport }: SenderSettings): Promise<string> {
  const address = new URL(url);
  address.pathname = `${address.pathname.replace(/\/$/, "")}/.well-known/sealane/keys`;
  const signal = AbortSignal.timeout(DOCUMENT_TIMEOUT_MS);
  const response = await transport(address.href, { credentials: "omit", redirect: "manual", signal });
  const text = await readShort(response, LONGEST_DOCUMENT, DOCUMENT_TIMEOUT_MS);
  if (response.status !== 200) throw new Error(`the key document's status is ${response.status}`);
  return text;
}

/** The start of an unsealed body: what comes within both limits. */
async function readShort({ body }: Response, most: number, timeoutMs: number): Promise<string> {
  if (!body) return "";
  const reader = body.getReader();
  const stop = () => void reader.cancel().catch(() => undefined);
  const timer = setTimeout(stop, timeoutMs);
  let text = "";
  while (text.length < most) {
    const read = await reader.read().catch(() => undefined);
    if (!read?.value) break;
    text += toLatin1(read.value.subarray(0, most));
  }
  clearTimeout(timer);
  stop();
  return text;
}

export class Sender {
  readonly #settings: SenderSettings;
  readonly #discovery: Discovery;
  #current: { lane: Promise<Lane>; recipientId: string; since: number } | undefined;
  #refreshedAt = Date.now();

  private constructor(settings: SenderSettings, discovery: Discovery) {
    this.#settings = settings;
    this.#discovery = discovery;
  }

  static async start(settings: SenderSettings): Promise<Sender> {
    await checkRecipients(settings.pinned);
    return new Sender(settings, await Discovery.start({ ...settings, download: () => downloadDocument(settings) }));
  }

  async send(call: Call): Promise<Answer> {
    // An upload that cannot be sent again should not find out about a retired key by being refused.
    if (call.upload instanceof ReadableStream && !this.#current && this.#discovery.isPossible) {
      await unlessAborted(this.#refreshAfter(0), call.signal);
    }
    let lane = await unlessAborted(this.#lane(), call.signal);
    const sentAt = Date.now();
    const stamp = newStamp(sentAt);
    const pauses = this.#discovery.isPossible ? [...UNKNOWN_KEY_PAUSES_MS] : [];
    let mayReconnect = true;
    for (;;) {
      const head = newHead(stamp);
      const outcome = await this.#post(lane, head, call);
      if (!(outcome instanceof SealaneError)) return this.#open(lane, head, call, outcome);

      const pause = outcome.code === "unknown-key" ? pauses.shift() : undefined;
      if (pause !== undefined) await unlessAborted(this.#refreshAfter(pause), call.signal);
      else if (outcome.code === "unreachable" && outcome.status === undefined && mayReconnect) mayReconnect = false;
      else throw outcome;
      // A copy keeps the first one's time, so a late one would only hide the cause behind `clock-skew`.
      if (call.upload instanceof ReadableStream || Date.now() - sentAt > this.#settings.skewMs / 2) throw outcome;
      lane = await unlessAborted(this.#lane(), call.signal);
    }
  }

  async #refreshAfter(pauseMs: number): Promise<void> {
    if (pauseMs > 0) await new Promise((resolve) => setTimeout(resolve, pauseMs));
    this.#refreshedAt = Date.now();
    // The keys in hand stay good, and if they are not, the gateway's refusal says so.
    await this.#discovery.refresh().catch(() => undefined);
  }

  async #lane(): Promise<Lane> {
    const recipient = this.#discovery.recipientAt(Date.now()) ?? (await this.#discovery.renewExpired());
    const [now, current] = [Date.now(), this.#current];
    if (current?.recipientId === recipient.id && now >= current.since) {
      if (now < current.since + this.#settings.lifetimeMs) return current.lane;
    }
    if (this.#discovery.isPossible && Math.abs(now - this.#refreshedAt) >= REFRESH_INTERVAL_MS) {
      void this.#refreshAfter(0);
    }
    const iat = Math.floor(now / 1000);
    const lane = Lane.open(this.#settings, recipient, iat);
    this.#current = { lane, recipientId: recipient.id, since: iat * 1000 };
    lane.catch(() => (this.#current = undefined));
    return lane;
  }

  /** Returns the failures that a second try might mend, and throws the others. */
  async #post(lane: Lane, head: Bytes, call: Call): Promise<ReadableStream<Bytes> | SealaneError> {
    const { transport, url } = this.#settings;
    const sealing = sealRequest(await lane.requestKey(head), head, call.head, call.upload);
    const sealed = await unlessAborted(sealing, call.signal);
    // Node keeps a copy of a whole stream unless it is told that no redirect or login can ask for it again.
    const streaming = sealed.body instanceof ReadableStream && { duplex: "half", redirect: "error", window: null };
    let response: Response;
    try {
      response = await transport(url, {
        ...call.outer,
        method: "POST",
        headers: { authorization: `Bearer ${lane.token}`, "content-type": MEDIA_TYPE },
        body: sealed.body,
        signal: call.signal ?? null,
        credentials: "omit",
        // The page's own address would tell whoever is on the way what the seal hides.
        referrerPolicy: "strict-origin",
        redirect: "manual",
        ...(streaming as RequestInit),
      });
    } catch (cause) {
      call.signal?.throwIfAborted();
      if (sealed.failure) throw sealed.failure;
      return new SealaneError("unreachable", "the gateway did not answer", { cause });
    }
    const type = response.headers.get("content-type")?.split(";", 1)[0]?.trim().toLowerCase();
    if (response.status === 200 && type === MEDIA_TYPE && response.body) return response.body;
    const problem = await readShort(response, response.headers.has("sealane-error") ? 4096 : 0, 2000);
    call.signal?.throwIfAborted();
    return unsealedAnswer(response, problem);
  }

  async #open(lane: Lane, head: Bytes, call: Call, body: ReadableStream<Bytes>): Promise<Answer> {
    const reader = body.getReader();
    const cancel = () => void reader.cancel().catch(() => undefined);
    const next = () =>
      reader.read().then(
        ({ value }) => value,
        (cause: unknown) => {
          call.signal?.throwIfAborted();
          throw new SealaneError("unreachable", "the connection broke during the answer", { cause });
        },
      );
    try {
      return { ...(await openResponse(lane, head, call.head.method, next)), cancel };
    } catch (error) {
      cancel();
      throw error;
    }
  }
}
