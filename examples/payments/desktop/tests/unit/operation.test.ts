import { expect, test } from "@playwright/test";
import type { Answer } from "../../src/lib/host";
import { begin, settle, toRequest, type Operation, type Settler } from "../../src/lib/operation";
import { classify } from "../../src/lib/outcome";

const OPERATION: Operation = { key: "the-key", kind: "deposit", amount: 100, note: "", counterparty: null };

const answer = (status: number, code = "", sealaneError: string | null = null) => ({
  status,
  sealaneError,
  body: { code },
});
const CREATED = answer(201);
const NO_SESSION = answer(401, "no-session");
const NOT_KNOWN = answer(502, "", "token-invalid");
const NO_FUNDS = answer(422, "insufficient-funds");

/** A settler that gets these answers in turn, and notes each step. */
function scripted(...answers: (Answer | null)[]) {
  const steps: string[] = [];
  const pauses: number[] = [];
  const ending = new AbortController();
  const settler: Settler = {
    send(operation) {
      steps.push(`send ${toRequest(operation).idempotencyKey ?? ""}`);
      if (answers.length === 0) ending.abort();
      return Promise.resolve(classify(answers.length > 0 ? (answers.shift() ?? null) : NO_FUNDS));
    },
    store: (operation) => Promise.resolve(steps.push(operation ? "store" : "forget")),
    pause: (milliseconds) => Promise.resolve(void pauses.push(milliseconds)),
    signal: ending.signal,
  };
  return { settler, steps, pauses };
}

test("stores, sends under one key for as long as the outcome is unknown, and then forgets", async () => {
  const unknown = [
    null,
    answer(500),
    answer(503, "unavailable"),
    answer(429),
    answer(302),
    NOT_KNOWN,
    answer(502, "", "unreachable"),
    answer(404, "", "no-route"),
    { ...CREATED, body: null },
  ];
  const { settler, steps, pauses } = scripted(...unknown, CREATED);
  expect(await begin(OPERATION, settler)).toMatchObject({ outcome: { kind: "ok" }, unsettled: false });
  expect(steps).toEqual(["store", ...Array<string>(10).fill("send the-key"), "forget"]);
  expect(pauses[0]).toBeLessThanOrEqual(500);
  expect(pauses.at(-1)).toBeGreaterThan(20_000);
  expect(pauses.at(-1)).toBeLessThanOrEqual(30_000);
});

test("a refusal is final at once, even after a lost try", async () => {
  for (const [start, answers] of [
    [begin, [NO_FUNDS]],
    [begin, [null, NO_FUNDS]],
    [settle, [NO_FUNDS]],
  ] as const) {
    const { settler, steps, pauses } = scripted(...answers);
    expect(await start(OPERATION, settler)).toMatchObject({ outcome: { kind: "refused" }, unsettled: false });
    expect(steps.at(-1)).toBe("forget");
    expect(pauses).toHaveLength(answers.length - 1);
  }
});

test("a lost session drops the operation only if it cannot have run", async () => {
  expect(await begin(OPERATION, scripted(NO_SESSION).settler)).toMatchObject({ unsettled: false });
  for (const [start, answers] of [
    [begin, [null, NO_SESSION]],
    [begin, [NOT_KNOWN, NO_SESSION]],
    [begin, [NOT_KNOWN, NOT_KNOWN, NOT_KNOWN]],
    [settle, [NO_SESSION]],
  ] as const) {
    const { settler, steps } = scripted(...answers);
    expect(await start(OPERATION, settler)).toMatchObject({ outcome: { kind: "signed-out" }, unsettled: true });
    expect(steps).not.toContain("forget");
  }
});

test("an answer that comes after log-out is left for the next log-in", async () => {
  const { settler, steps } = scripted();
  expect(await begin(OPERATION, settler)).toEqual({ outcome: null, unsettled: true });
  expect(steps).toEqual(["store", "send the-key"]);
});

test("what cannot be stored is not sent, and what cannot be forgotten is not final", async () => {
  const store = () => Promise.reject(new Error("The disk is full."));
  const { settler, steps } = scripted(NO_FUNDS);
  expect(await begin(OPERATION, { ...settler, store })).toMatchObject({ outcome: { kind: "refused" } });
  expect(steps).toEqual([]);
  expect(await settle(OPERATION, { ...settler, store })).toEqual({ outcome: null, unsettled: true });
});

test("an operation whose storing failed halfway is not left for the next log-in to send", async () => {
  let stored: Operation | null = null;
  const store = (operation: Operation | null) => {
    stored = operation;
    return Promise.reject(new Error("The folder could not be synced."));
  };
  expect(await begin(OPERATION, { ...scripted().settler, store })).toMatchObject({ outcome: { kind: "refused" } });
  expect(stored).toBeNull();
});
