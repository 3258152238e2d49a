// The load test: each user sends its next request as soon as it has checked the last answer.
import type { Response } from "k6/http";
import { Counter } from "k6/metrics";
import { describe, type Entry, entryFor, get, type Kind, newOrder, post } from "./orders.ts";

export { handleSummary, options, setup, teardown } from "./orders.ts";

type Step = Kind | "balance" | "history";

const others: Step[] = ["payment", "balance", "deposit", "history", "payment", "balance", "withdrawal", "history"];
// Three requests in five are transfers. In the series of transactions, all are.
const mix: Step[] = __ENV.TRANSACTIONS
  ? ["transfer"]
  : others.flatMap((other, i): Step[] => (i % 2 ? ["transfer", other] : ["transfer", "transfer", other]));

// Only right answers are counted, so a request that throws is a failure too.
const right = Object.fromEntries(mix.map((step) => [step, new Counter(`right_${step}`)]));
let hasComplained = false;

function take(step: Step): [answer: Response, isRight: boolean] {
  if (step === "balance") {
    const answer = get("balance");
    return [answer, answer.status === 200 && JSON.parse(answer.body as string).balance > 0];
  }
  if (step === "history") {
    const answer = get("history?limit=10");
    const entries: Entry[] = answer.status === 200 ? JSON.parse(answer.body as string).entries : [];
    const addsUp = entries.slice(1).every((older, i) => older.balance + entries[i].amount === entries[i].balance);
    return [answer, entries.length > 0 && addsUp];
  }
  const order = newOrder(step);
  const answer = post(order);
  return [answer, entryFor(order, answer) !== undefined];
}

export default function (): void {
  const step = mix[(__VU + __ITER) % mix.length];
  const [answer, isRight] = take(step);
  if (isRight) {
    right[step].add(1);
  } else if (!hasComplained) {
    hasComplained = true;
    console.log(describe(answer));
  }
}
