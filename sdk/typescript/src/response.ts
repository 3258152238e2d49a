// An opened answer as the `Response` that `fetch` would have given.

import type { Bytes } from "./bytes.js";
import { decoded } from "./content.js";
import type { Answer } from "./sender.js";

/** A body that nobody reads would hold its connection for good. */
const abandoned = new FinalizationRegistry<() => void>((cancel) => {
  cancel();
});

function streamOf(pieces: AsyncIterator<Bytes>, cancel: () => void, signal?: AbortSignal): ReadableStream<Bytes> {
  const source: UnderlyingByteSource = {
    type: "bytes",
    cancel,
    async pull(controller) {
      try {
        const next = await pieces.next();
        signal?.throwIfAborted();
        // A byte stream takes the whole buffer away, and the decoder may still need the rest of it.
        if (!next.done) controller.enqueue(next.value.slice());
        else {
          controller.close();
          controller.byobRequest?.respond(0);
        }
      } catch (error) {
        cancel();
        signal?.throwIfAborted();
        throw error;
      }
    },
  };
  // Not the stream: Chromium collects its script object while a pipe is still reading from it.
  abandoned.register(source, cancel);
  return new ReadableStream(source);
}

/** `Response` has no way to set these. */
function locate(response: Response, url: string, redirected: boolean): Response {
  return Object.defineProperties(response, {
    url: { value: url },
    redirected: { value: redirected },
    type: { value: "basic" },
    clone: { value: () => locate(Response.prototype.clone.call(response), url, redirected) },
  });
}

export async function toResponse(answer: Answer, url: URL, redirected: boolean, signal?: AbortSignal) {
  const { status, body, cancel } = answer;
  const headers = new Headers(answer.fields);
  let stream: ReadableStream<Bytes> | null = null;
  try {
    if (body && status === 205) while (!(await body.next()).done);
    else if (body) stream = streamOf(decoded(body, headers.get("content-encoding")), cancel, signal);
  } catch (error) {
    cancel();
    throw error;
  }
  return locate(new Response(stream, { status, headers }), url.href.split("#", 1)[0] ?? "", redirected);
}
