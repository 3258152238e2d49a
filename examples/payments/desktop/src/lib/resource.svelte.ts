import { explain, type Outcome } from "./outcome";

/** Something read from the bank. It keeps its last value while it reloads, and when that fails. */
export class Resource<T> {
  value = $state.raw<T>();
  error = $state<string>();
  loading = $state(false);
  private latest = 0;

  async load(read: Promise<Outcome<T>>): Promise<void> {
    const turn = ++this.latest;
    this.loading = true;
    const outcome = await read;
    if (turn !== this.latest) return;
    this.loading = false;
    this.error = outcome.kind === "ok" ? undefined : explain(outcome);
    if (outcome.kind === "ok") this.value = outcome.value;
  }
}
