// One user's time in the app, from log-in to log-out. Nothing of it is left for the next user.

import { Api, type Entry, type HistoryPage, type User } from "./api";
import { host } from "./host";
import { begin, describe, settle, type Operation, type Settlement, type Settler } from "./operation";
import { explain, type Refused } from "./outcome";
import { Resource } from "./resource.svelte";
import type { WireLog } from "./wire-log.svelte";

export type Progress = { operation: Operation } & (
  | { state: "sending" }
  | { state: "unknown"; detail: string }
  | { state: "done"; entry: Entry }
  | { state: "refused"; refusal: Refused }
);

export class Session {
  readonly api: Api;
  readonly balance = new Resource<{ balance: number }>();
  /** `trail` has the cursors that led to this page: none for the newest. */
  readonly history = new Resource<HistoryPage & { trail: number[] }>();
  /** The latest operation, until the user dismisses its result. */
  progress = $state.raw<Progress>();
  /** Why the stored operation cannot be read. Until it can, a new one would overwrite it. */
  storeError = $state<string>();
  /** Cuts short the pause before the next try. */
  retryNow = (): void => undefined;

  private resumed = $state(false);
  private readonly ending = new AbortController();

  constructor(
    readonly user: User,
    readonly wire: WireLog,
    private readonly onEnd: (reason: string) => void,
  ) {
    this.api = new Api({ onReply: wire.onReply, onSignedOut: (outcome) => this.end(explain(outcome)) }, user.username);
    void this.resume();
    this.refresh();
  }

  get unsettled(): boolean {
    return this.progress?.state === "sending" || this.progress?.state === "unknown";
  }

  /** One at a time: paying again while the last payment is in doubt is how people pay twice. */
  get canPay(): boolean {
    return this.resumed && !this.unsettled;
  }

  refresh(trail = this.history.value?.trail ?? []): void {
    void this.balance.load(this.api.balance());
    this.turnTo(trail);
  }

  turnTo(trail: number[]): void {
    const page = this.api.history(trail.at(-1));
    void this.history.load(page.then((got) => (got.kind === "ok" ? { ...got, value: { ...got.value, trail } } : got)));
  }

  async perform(order: Omit<Operation, "key">): Promise<void> {
    if (!this.canPay) return;
    const operation = { ...order, key: crypto.randomUUID() };
    this.progress = { operation, state: "sending" };
    this.conclude(operation, await begin(operation, this.settler(operation)));
  }

  /** Takes up the operation that an earlier session left unsettled. */
  async resume(): Promise<void> {
    let operation;
    try {
      operation = await host.loadUnsettled(this.user.username);
    } catch (reason) {
      this.storeError = String(reason);
      return;
    }
    if (this.resumed) return; // Two loops would each clear the store, the second perhaps of a newer operation.
    this.storeError = undefined;
    this.resumed = true;
    if (!operation) return;
    this.progress = { operation, state: "unknown", detail: "It was still open when you left." };
    this.conclude(operation, await settle(operation, this.settler(operation)));
  }

  dismiss(): void {
    if (!this.unsettled) this.progress = undefined;
  }

  logOut(): void {
    void this.api.logOut();
    this.end("You have logged out.");
  }

  end(reason: string): void {
    if (this.ending.signal.aborted) return;
    this.ending.abort();
    this.retryNow();
    const open = this.unsettled && this.progress?.operation;
    this.onEnd(open ? `${reason} Your ${open.kind} is not confirmed yet. Log in on this device to settle it.` : reason);
  }

  private conclude(operation: Operation, { outcome, unsettled }: Settlement): void {
    if (outcome?.kind === "ok") {
      this.progress = { operation, state: "done", entry: outcome.value };
      this.refresh([]);
    } else if (outcome?.kind === "refused") {
      this.progress = { operation, state: "refused", refusal: outcome };
    } else if (outcome) {
      if (!unsettled) this.progress = undefined;
      this.end(unsettled ? explain(outcome) : `${explain(outcome)} Your ${describe(operation)} was not made.`);
    }
  }

  private settler(operation: Operation): Settler {
    return {
      send: this.api.perform,
      store: (stored) => host.storeUnsettled(this.user.username, stored),
      pause: (milliseconds, detail) =>
        new Promise((resolve) => {
          this.progress = { operation, state: "unknown", detail };
          this.retryNow = resolve;
          setTimeout(resolve, milliseconds);
        }),
      signal: this.ending.signal,
    };
  }
}
