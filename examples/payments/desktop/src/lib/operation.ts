// Moving money exactly once, over a network that loses answers.

import { formatAmount } from "./amount";
import type { Entry, User } from "./api";
import type { Call } from "./host";
import type { Outcome, Unknown } from "./outcome";

/** The gateway takes a moment to see a newly enrolled key. */
const TRIES_UNTIL_REVOKED = 3;

/** What the user confirmed. The shell stores it in this form until its outcome is known. */
export interface Operation {
  /** The idempotency key: made once, and sent with every try. */
  key: string;
  kind: "deposit" | "withdrawal" | "transfer" | "payment";
  amount: number;
  note: string;
  counterparty: User | null;
}

export function toRequest({ key, kind, amount, note, counterparty }: Operation): Call {
  const payee = counterparty && { [kind === "transfer" ? "to" : "merchant"]: counterparty.username };
  return { method: "POST", path: `/v1/${kind}s`, body: { ...payee, amount, note }, idempotencyKey: key };
}

/** Such as "transfer of €12.50 to @savings". */
export function describe({ kind, amount, counterparty }: Operation): string {
  return `${kind} of ${formatAmount(amount)}${counterparty ? ` to @${counterparty.username}` : ""}`;
}

export interface Settler {
  send(operation: Operation): Promise<Outcome<Entry>>;
  store(operation: Operation | null): Promise<unknown>;
  /** Called after each try that proved nothing. The next one starts when it resolves. */
  pause(milliseconds: number, detail: string): Promise<void>;
  signal: AbortSignal;
}

/** `unsettled`: it stays stored, for the next log-in to take up. */
export interface Settlement {
  outcome: Exclude<Outcome<Entry>, Unknown> | null;
  unsettled: boolean;
}

/** Stores a new operation, so that closing the app cannot lose its key, and only then sends it. */
export async function begin(operation: Operation, settler: Settler): Promise<Settlement> {
  try {
    await settler.store(operation);
  } catch (reason) {
    await settler.store(null).catch(() => undefined); // It may have got far enough for the next log-in to find it.
    return { outcome: { kind: "refused", detail: `Nothing was sent. ${String(reason)}` }, unsettled: false };
  }
  return settle(operation, settler, false);
}

/**
 * Sends a stored operation until the service says what became of it, or the session ends. The service gives a key one
 * outcome for good, so its refusal holds for every try. Only `no-session` comes before the key, and speaks of one try.
 */
export async function settle(operation: Operation, settler: Settler, triedBefore = true): Promise<Settlement> {
  const stopped = () => settler.signal.aborted;
  let mayHaveRun = triedBefore;
  let turnedAway = 0;

  for (let tries = 0; !stopped(); tries++) {
    const outcome = await settler.send(operation);
    if (stopped()) break; // Nobody is there to be told; the next log-in asks again.

    const revoked = outcome.kind === "signed-out" && outcome.reason === "revoked";
    turnedAway = revoked ? turnedAway + 1 : 0;
    let doubt: string;
    if (outcome.kind === "unknown" || (revoked && turnedAway < TRIES_UNTIL_REVOKED)) {
      mayHaveRun = true;
      doubt = outcome.kind === "unknown" ? outcome.detail : "The bank does not recognise this device.";
    } else if (outcome.kind === "signed-out" && mayHaveRun) {
      return { outcome, unsettled: true };
    } else {
      try {
        await settler.store(null);
        return { outcome, unsettled: false };
      } catch (reason) {
        doubt = String(reason); // While it is stored, the next log-in would send it again.
      }
    }
    await settler.pause(backoff(tries), doubt);
  }
  return { outcome: null, unsettled: true };
}

/** From half a second to half a minute, with jitter so that clients do not return all at once after an outage. */
function backoff(tries: number): number {
  return Math.min(500 * 2 ** tries, 30_000) * (0.75 + Math.random() / 4);
}
