// The drill's client. It sends each order until it knows the outcome, and prints its own record of it.
import { sleep } from "k6";
import type { Response } from "k6/http";
import { describe, entryFor, type Kind, newOrder, post } from "./orders.ts";

export { handleSummary, options, setup, teardown } from "./orders.ts";

const kinds: Kind[] = ["transfer", "payment", "transfer", "deposit", "transfer", "withdrawal", "transfer"];
const patienceMs = 30_000;

function isUnknown(answer: Response): boolean {
  return answer.status === 0 || answer.status >= 500 || "Sealane-Error" in answer.headers;
}

export default function (): void {
  const turn = __VU + __ITER;
  const order = newOrder(kinds[turn % kinds.length]);
  // More than any user has: a refused order must leave no trace.
  const overdraws = turn % 50 === 0 && order.kind !== "deposit";
  if (overdraws) order.amount = 100_000_000;

  // A kill does not always fall between a commit and its answer, so some answers are also dropped on purpose.
  if (turn % 20 === 1) post(order);

  const deadline = Date.now() + patienceMs;
  let answer = post(order);
  let retries = 0;
  for (; isUnknown(answer) && Date.now() < deadline; retries++) {
    sleep(0.1 + Math.random() * 0.2);
    answer = post(order);
  }

  const entry = entryFor(order, answer);
  const isRight = overdraws ? answer.status === 422 : entry !== undefined;
  const replayed = answer.headers["Idempotent-Replay"] === "true";
  const wrong = isRight ? null : describe(answer);
  console.log(JSON.stringify({ ...order, id: entry?.id ?? null, retries, replayed, wrong }));
}
