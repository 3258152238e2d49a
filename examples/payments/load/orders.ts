// What both k6 scripts share: the users, their orders, and what a right answer is.
import { SharedArray } from "k6/data";
import exec from "k6/execution";
import http, { type Response } from "k6/http";
import type { Options, Scenario } from "k6/options";

interface User {
  username: string;
  token: string;
}

export type Kind = "deposit" | "withdrawal" | "transfer" | "payment";

export interface Order {
  key: string;
  owner: string;
  kind: Kind;
  payee: string;
  amount: number;
  note: string;
}

export interface Entry {
  id: number;
  kind: Kind;
  amount: number;
  balance: number;
  counterparty: { username: string } | null;
  note: string;
}

const everyone = new SharedArray<User>("users", () => JSON.parse(open(__ENV.USERS_FILE)));
const users = Number(__ENV.USERS);
// Each k6 user has an account and a session of its own. User 0 only runs setup and teardown.
const me = everyone[Math.max(0, __VU - 1)];
const authorization = `Bearer ${me.token}`;
const paths = { deposit: "deposits", withdrawal: "withdrawals", transfer: "transfers", payment: "payments" };

const scenario: Scenario = __ENV.TRANSACTIONS
  ? { executor: "shared-iterations", vus: users, iterations: Number(__ENV.TRANSACTIONS), maxDuration: "1h" }
  : { executor: "constant-vus", vus: users, duration: `${__ENV.SECONDS}s`, gracefulStop: "90s" };

export const options: Options = {
  scenarios: { scenario },
  // Tags that nobody reads would only cost k6 time.
  systemTags: [],
  // Enough percentiles to pool those of several runs.
  summaryTrendStats: ["avg", "count", ...Array.from({ length: 200 }, (_, i) => `p(${(i + 0.5) / 2})`)],
};

// k6 calls these after it has made its users, and after their last answer. The rig measures from one to the other.
export function setup(): void {
  console.log("started");
}

export function teardown(): void {
  console.log("finished");
}

export function handleSummary(summary: { metrics: object }): Record<string, string> {
  return { stdout: JSON.stringify(summary.metrics) };
}

/** An order with a random key, as a real client's is. Its note names it too, without help from the key. */
export function newOrder(kind: Kind): Order {
  // The rig names the accounts load0, load1 and so on.
  const other = (__VU + Math.floor(Math.random() * (users - 1))) % users;
  return {
    key: crypto.randomUUID(),
    owner: me.username,
    kind,
    payee: kind === "transfer" ? `load${other}` : kind === "payment" ? "coffee" : "",
    amount: 1 + Math.floor(Math.random() * 100),
    note: `Order ${exec.scenario.iterationInTest}`,
  };
}

export function post({ key, kind, payee, amount, note }: Order): Response {
  const to = kind === "transfer" ? payee : undefined;
  const merchant = kind === "payment" ? payee : undefined;
  return http.post(`${__ENV.URL}/v1/${paths[kind]}`, JSON.stringify({ to, merchant, amount, note }), {
    headers: { Authorization: authorization, "Content-Type": "application/json", "Idempotency-Key": key },
  });
}

export function get(path: string): Response {
  return http.get(`${__ENV.URL}/v1/${path}`, { headers: { Authorization: authorization } });
}

/** The answer's entry, if it is the one that the order asked for. */
export function entryFor(order: Order, answer: Response): Entry | undefined {
  if (answer.status !== 201) return undefined;
  const entry: Entry = JSON.parse(answer.body as string);
  const isRight =
    entry.kind === order.kind &&
    entry.amount === (order.kind === "deposit" ? order.amount : -order.amount) &&
    (entry.counterparty?.username ?? "") === order.payee &&
    entry.note === order.note &&
    entry.balance >= 0;
  return isRight ? entry : undefined;
}

export function describe(answer: Response): string {
  return `${answer.request.method} ${answer.url}: ${answer.status} ${answer.error} ${answer.body}`;
}
