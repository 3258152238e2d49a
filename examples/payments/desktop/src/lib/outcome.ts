// What an answer proves about its request.

import type { Answer } from "./host";

/** The service said no, and no money moved. */
export interface Refused {
  kind: "refused";
  detail: string;
  field?: string;
}

export interface SignedOut {
  kind: "signed-out";
  /** `no-session` is the service's word, and nothing ran. `revoked` is not, and may pass. */
  reason: "no-session" | "revoked";
}

/** The request may have run, or not. */
export interface Unknown {
  kind: "unknown";
  detail: string;
}

export type Outcome<T> = { kind: "ok"; value: T } | Refused | SignedOut | Unknown;

const DEVICE_NOT_KNOWN = ["forbidden", "token-invalid"];
/** These turn a request away before its idempotency key is looked up, so they say nothing of an earlier try. */
const TRY_LATER = [408, 429];

const CAUSES: Partial<Record<string, string>> = {
  unreachable: "The bank could not be reached.",
  "upstream-timeout": "The bank took too long to answer.",
  "unsealed-response": "The answer did not come from the bank.",
  tampered: "A message was changed on the way.",
  "clock-skew": "This computer’s clock is wrong.",
  "token-expired": "This computer’s clock is wrong.",
};

export function classify<T>(answer: Answer | null): Outcome<T> {
  if (!answer) return { kind: "unknown", detail: "No answer came." };
  const { status, sealaneError, body } = answer;
  // Not the service's word: something on the way can deliver a request and then fake a refusal.
  if (sealaneError !== null) {
    if (DEVICE_NOT_KNOWN.includes(sealaneError)) return { kind: "signed-out", reason: "revoked" };
    return { kind: "unknown", detail: CAUSES[sealaneError] ?? `The secure connection failed (${sealaneError}).` };
  }
  if (status === 204 || (status >= 200 && status < 300 && body !== null)) return { kind: "ok", value: body as T };

  const problem = (body ?? {}) as { code?: string; detail?: string; field?: string };
  const detail = problem.detail ?? `The bank answered with status ${status}.`;
  if (problem.code === "no-session") return { kind: "signed-out", reason: "no-session" };
  if (status < 400 || status >= 500 || TRY_LATER.includes(status)) return { kind: "unknown", detail };
  return { kind: "refused", detail, field: problem.field };
}

/** A sentence for any failure. */
export function explain(failure: Refused | SignedOut | Unknown): string {
  if (failure.kind !== "signed-out") return failure.detail;
  return failure.reason === "revoked"
    ? "The bank no longer knows this device: it was revoked."
    : "Your session expired, or was ended from another device.";
}
