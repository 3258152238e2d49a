<script lang="ts">
  import { formatAmount } from "../lib/amount";
  import { takeFocus } from "../lib/focus";
  import type { Operation } from "../lib/operation";
  import type { Session } from "../lib/session.svelte";
  import History from "./History.svelte";
  import Icon from "./Icon.svelte";

  const { session, onstart }: { session: Session; onstart: (kind: Operation["kind"]) => void } = $props();
  const balance = $derived(session.balance);

  const ACTIONS = [
    ["transfer", "Transfer"],
    ["payment", "Pay"],
    ["deposit", "Deposit"],
    ["withdrawal", "Withdraw"],
  ] as const;
</script>

<div class="spread">
  <h1 tabindex="-1" {@attach takeFocus}>Account</h1>
  <button class="quiet small" onclick={() => session.refresh()}><Icon name="refresh" size={16} />Refresh</button>
</div>

<section aria-label="Balance" aria-live="polite" aria-busy={balance.loading}>
  <p class="label">Available balance</p>
  <p class="amount figure">{balance.value ? formatAmount(balance.value.balance) : "€ –"}</p>
  <p class="label">
    {#if balance.error}
      {balance.value ? "May be out of date." : "Not available."}
      {balance.error}
    {:else if !balance.value}
      Loading…
    {:else if session.unsettled}
      May not include the {session.progress?.operation.kind} that is still open.
    {:else}
      Euro account · @{session.user.username}
    {/if}
  </p>
</section>

<div class="actions">
  {#each ACTIONS as [kind, label] (kind)}
    <button aria-disabled={!session.canPay} onclick={() => onstart(kind)}><Icon name={kind} />{label}</button>
  {/each}
</div>

<History {session} />

<style>
  section {
    padding: 1.6rem 1.75rem;
    border-radius: 1.1rem;
    background: var(--brand);
    color: white;
  }

  .label {
    color: var(--on-brand-muted);
  }

  .amount {
    margin-bottom: 0.5rem;
    font-size: clamp(1.8rem, 9cqi, 3.1rem);
    font-weight: 620;
    letter-spacing: -0.035em;
    line-height: 1.25;
  }

  .actions {
    display: grid;
    grid-template-columns: repeat(4, 1fr);
    gap: 0.6rem;
  }

  .actions button {
    min-height: 3.3rem;
    padding: 0 0.5rem;
    border-radius: 0.8rem;
  }

  .actions :global(svg) {
    color: var(--accent);
  }

  @container (width < 460px) {
    .actions {
      grid-template-columns: 1fr 1fr;
    }
  }
</style>
