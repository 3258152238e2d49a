// A request's body, and its sealed form.

import { frameRequest, type RequestHead } from "./bhttp.js";
import { type Bytes, concat, EMPTY } from "./bytes.js";
import { ChunkSealer } from "./chunks.js";
import { SealaneError } from "./errors.js";

/** All but a stream can be sent again. */
export type Upload = Bytes | Blob | ReadableStream<Uint8Array>;

const LONGEST_SEALED_AT_ONCE = 1 << 20;

/** Browsers stream an upload over HTTP/2 at best, and nothing tells beforehand whether they will. */
const CAN_STREAM = Boolean((globalThis as { process?: { versions?: { node?: string } } }).process?.versions?.node);

export function lengthOf(upload: Upload | undefined): number | undefined {
  if (upload instanceof ReadableStream) return undefined;
  return upload instanceof Blob ? upload.size : (upload?.length ?? 0);
}

/** `given` is the body as the caller wrote it, unless it came inside a `Request`. */
export async function uploadOf(request: Request, given: BodyInit | null | undefined): Promise<Upload | undefined> {
  if (!request.body) return undefined;
  if (given instanceof Blob) return given;
  let holder: Request;
  try {
    // Fetch refuses this mode for a body that was given as a stream, and shows that fact in no other way.
    holder = new Request(request, { method: "POST", mode: "no-cors", cache: "default", redirect: "follow" });
  } catch {
    // The wait for a slow stream comes before the request is dated.
    return CAN_STREAM ? request.body : request.blob();
  }
  return given instanceof FormData ? holder.blob() : new Uint8Array(await holder.arrayBuffer());
}

export interface SealedUpload {
  body: Bytes | Blob | ReadableStream<Bytes>;
  /** Set if the caller's own body failed, which `fetch` would report as a dead connection. */
  failure?: Error;
}

export async function sealRequest(
  key: CryptoKey,
  head: Bytes,
  request: RequestHead,
  upload: Upload = EMPTY,
): Promise<SealedUpload> {
  const sealer = new ChunkSealer(key);
  const declared = request.fields.find(([name]) => name === "content-length");
  const length = lengthOf(upload) ?? (declared && Number(declared[1]));
  const framing = frameRequest(request, length);

  if (!(upload instanceof ReadableStream) && (length ?? 0) <= LONGEST_SEALED_AT_ONCE) {
    const content = upload instanceof Blob ? new Uint8Array(await upload.arrayBuffer()) : upload;
    return { body: concat([head, await sealer.seal(concat([framing.start, content, framing.end]), true)]) };
  }

  const reader = (upload instanceof ReadableStream ? upload : streamOf(upload)).getReader();
  let sent = 0;
  const next = async (): Promise<[sealed: Bytes, isLast: boolean]> => {
    for (;;) {
      const { done, value } = await reader.read();
      if (!done && !(value instanceof Uint8Array)) throw new TypeError("a body's stream must give Uint8Array");
      sent += value?.length ?? 0;
      if (length !== undefined && (done ? sent !== length : sent > length)) {
        throw new SealaneError("malformed", "the body does not have the length that Content-Length gives");
      }
      if (done) return [await sealer.seal(framing.end, true), true];
      if (value.length > 0) return [await sealer.seal(framing.frame(value as Bytes), false), false];
    }
  };

  const start = concat([head, await sealer.seal(framing.start, false)]);
  const sealed: SealedUpload = {
    body: new ReadableStream<Bytes>({
      start: (controller) => {
        controller.enqueue(start);
      },
      pull: async (controller) => {
        const [piece, isLast] = await next().catch((cause: unknown) => {
          sealed.failure = cause instanceof SealaneError ? cause : new TypeError("the body failed", { cause });
          reader.cancel(cause).catch(() => undefined);
          throw sealed.failure;
        });
        controller.enqueue(piece);
        if (isLast) controller.close();
      },
      cancel: (reason) => reader.cancel(reason),
    }),
  };
  return CAN_STREAM ? sealed : { body: await new Response(sealed.body).blob() };
}

/** In slices, so that a large body is never held a second time. */
function streamOf(upload: Bytes | Blob): ReadableStream<Uint8Array> {
  let at = 0;
  return new ReadableStream({
    pull: async (controller) => {
      const piece = upload.slice(at, (at += LONGEST_SEALED_AT_ONCE));
      if (lengthOf(piece) === 0) controller.close();
      else controller.enqueue(piece instanceof Blob ? new Uint8Array(await piece.arrayBuffer()) : piece);
    },
  });
}
