<!-- @component Deposit, withdraw, transfer or pay: a form, a review if the money goes to another, and the result. -->
<script lang="ts">
  import { tick } from "svelte";
  import { formatAmount, parseAmount } from "../lib/amount";
  import { USERNAME, type User } from "../lib/api";
  import { focusInvalid, takeFocus } from "../lib/focus";
  import type { Operation } from "../lib/operation";
  import { explain } from "../lib/outcome";
  import type { Session } from "../lib/session.svelte";
  import { lengthOf } from "../lib/text";
  import Dialog from "./Dialog.svelte";
  import Field from "./Field.svelte";
  import MerchantPicker from "./MerchantPicker.svelte";
  import Notice from "./Notice.svelte";
  import Summary from "./Summary.svelte";

  type Order = Omit<Operation, "key">;

  const { session, kind, onclose }: { session: Session; kind: Operation["kind"]; onclose: () => void } = $props();

  const WORDS = {
    deposit: { title: "Deposit money", verb: "Deposit", done: "Deposited" },
    withdrawal: { title: "Withdraw money", verb: "Withdraw", done: "Withdrawn" },
    transfer: { title: "Transfer money", verb: "Send", done: "Sent" },
    payment: { title: "Pay a merchant", verb: "Pay", done: "Paid" },
  };
  const MAX_NOTE = 140;

  const words = $derived(WORDS[kind]);
  const hasPayee = $derived(kind === "transfer" || kind === "payment");
  const progress = $derived(session.progress);
  const available = $derived(kind === "deposit" ? undefined : session.balance.value?.balance);

  const typed = $state({ to: "", amount: "", note: "" });
  let merchant = $state.raw<User | null>(null);
  let errors = $state<Partial<Record<string, string>>>({});
  let form = $state<HTMLFormElement>();
  let review = $state.raw<Order>();
  let lookingUp = $state(false);
  let closed = false;

  async function showErrors(found: typeof errors): Promise<void> {
    errors = found;
    await tick();
    focusInvalid(form);
  }

  async function submit(event: SubmitEvent): Promise<void> {
    event.preventDefault();
    if (lookingUp) return;
    const amount = parseAmount(typed.amount);
    const note = typed.note.trim();
    const to = typed.to.trim().replace(/^@/, "").toLowerCase();

    const found: typeof errors = {};
    if (kind === "transfer" && !USERNAME.test(to)) found.to = "Enter the recipient’s username, such as savings.";
    if (kind === "transfer" && to === session.user.username) found.to = "That is your own account.";
    if (kind === "payment" && !merchant) found.merchant = "Choose a merchant.";
    if (lengthOf(note) > MAX_NOTE) found.note = `Use ${MAX_NOTE} characters at most; this has ${lengthOf(note)}.`;
    if (amount.error !== undefined) return showErrors({ ...found, amount: amount.error });
    if (Object.keys(found).length > 0) return showErrors(found);

    errors = {};
    const order = { kind, amount: amount.cents, note, counterparty: merchant };
    if (!hasPayee) return perform(order);
    if (kind === "transfer") {
      lookingUp = true;
      const recipient = await session.api.user(to);
      lookingUp = false;
      if (recipient.kind !== "ok")
        return showErrors({ [recipient.kind === "refused" ? "to" : "form"]: explain(recipient) });
      order.counterparty = recipient.value;
    }
    review = order;
  }

  async function perform(order: Order): Promise<void> {
    const own = session;
    await own.perform(order);
    if (closed || own.progress?.state !== "refused") return;
    const { field, detail } = own.progress.refusal;
    review = undefined;
    own.dismiss();
    await showErrors({ [field && field in typed ? field : "form"]: detail });
  }

  function finish(): void {
    closed = true;
    session.dismiss();
    onclose();
  }
</script>

<Dialog title={words.title} onclose={finish}>
  {#snippet children(close)}
    {#if progress}
      <div class="stack" tabindex="-1" {@attach takeFocus}>
        <Summary order={progress.operation} />
        <div aria-live="polite">
          {#if progress.state === "done"}
            <Notice tone="good">{words.done}. Your balance is {formatAmount(progress.entry.balance)}.</Notice>
          {:else if progress.state === "unknown"}
            <Notice tone="waiting">
              <strong>Not confirmed yet.</strong>
              {progress.detail} The app keeps asking, and it cannot go through twice. You can close this.
            </Notice>
          {:else}
            <Notice tone="plain">Sending…</Notice>
          {/if}
        </div>
        <div class="buttons">
          {#if progress.state === "done"}
            <button class="primary" onclick={close} {@attach takeFocus}>Done</button>
          {:else}
            <button onclick={close}>Close</button>
            {#if progress.state === "unknown"}
              <button class="primary" onclick={() => session.retryNow()}>Check now</button>
            {/if}
          {/if}
        </div>
      </div>
    {:else if review}
      {const order = $derived(review)}
      <!-- The focus is not on the button, so that a held Enter cannot confirm. -->
      <div class="stack" role="group" aria-label="Review" tabindex="-1" {@attach takeFocus}>
        <Summary {order} />
        <p class="muted">Check the recipient: this cannot be undone.</p>
        <div class="buttons">
          <button onclick={() => (review = undefined)}>Back</button>
          <button class="primary" onclick={() => perform(order)}>{words.verb} {formatAmount(order.amount)}</button>
        </div>
      </div>
    {:else}
      <form bind:this={form} class="stack" novalidate onsubmit={submit}>
        {#if errors.form}<Notice tone="bad">{errors.form}</Notice>{/if}
        {#if kind === "transfer"}
          <Field label="Recipient’s username" unit="@" bind:value={typed.to} error={errors.to} {@attach takeFocus} />
        {:else if kind === "payment"}
          <MerchantPicker api={session.api} bind:chosen={merchant} error={errors.merchant} />
        {/if}
        <Field
          label="Amount"
          unit="€"
          inputmode="decimal"
          bind:value={typed.amount}
          error={errors.amount}
          hint={available === undefined ? undefined : `${formatAmount(available)} available`}
          {@attach !hasPayee && takeFocus}
        />
        <Field label="Note (optional)" bind:value={typed.note} error={errors.note} />
        <div class="buttons">
          <button type="button" onclick={close}>Cancel</button>
          <button class="primary" aria-disabled={lookingUp}>
            {lookingUp ? "Looking up…" : hasPayee ? "Review" : words.verb}
          </button>
        </div>
      </form>
    {/if}
  {/snippet}
</Dialog>
