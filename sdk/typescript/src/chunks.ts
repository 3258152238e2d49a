// The chunk stream: AES-256-GCM over pieces that are numbered, with the last one marked.

import { type Bytes, concat, u32, u64 } from "./bytes.js";
import { tampered } from "./errors.js";
import type { Input, Source } from "./input.js";

const LONGEST_CHUNK = 65536;
const TAG_LENGTH = 16;
const LAST = 2 ** 31;

function parameters(index: number, isLast: boolean): AesGcmParams {
  const iv = new Uint8Array(12);
  iv.set(u64(index), 3);
  iv[11] = Number(isLast);
  return { name: "AES-GCM", iv };
}

export class ChunkSealer {
  readonly #key: CryptoKey;
  #index = 0;

  constructor(key: CryptoKey) {
    this.#key = key;
  }

  /** As many chunks as `data` needs: none for no data, unless it ends the message. */
  async seal(data: Bytes, endsMessage: boolean): Promise<Bytes> {
    const count = Math.max(Math.ceil(data.length / LONGEST_CHUNK), Number(endsMessage));
    const chunks = Array.from({ length: count }, async (_, number) => {
      const plain = data.subarray(number * LONGEST_CHUNK, (number + 1) * LONGEST_CHUNK);
      const isLast = endsMessage && number === count - 1;
      const sealed = await crypto.subtle.encrypt(parameters(this.#index++, isLast), this.#key, plain);
      return [u32(plain.length + (isLast ? LAST : 0)), new Uint8Array(sealed)];
    });
    return concat((await Promise.all(chunks)).flat());
  }
}

/** The source ends only after a verified last chunk that has nothing after it. */
export function openChunks(key: CryptoKey, input: Input): Source {
  let index = 0;
  let hasEnded = false;
  return async () => {
    if (hasEnded) return undefined;
    const word = (await input.exactly(4)).reduce((value, byte) => value * 256 + byte);
    const [isLast, length] = [word >= LAST, word % LAST];
    if (length > LONGEST_CHUNK) throw tampered("a chunk of the answer is too long");
    const sealed = await input.exactly(length + TAG_LENGTH);
    const plain = await crypto.subtle.decrypt(parameters(index++, isLast), key, sealed).catch(() => {
      throw tampered("the answer does not open");
    });
    if (isLast && !(await input.isAtEnd())) throw tampered("bytes follow the answer's last chunk");
    hasEnded = isLast;
    return new Uint8Array(plain);
  };
}
