<script lang="ts">
  import { formatAmount } from "../lib/amount";
  import type { Operation } from "../lib/operation";
  import UserText from "./UserText.svelte";

  const { order }: { order: Omit<Operation, "key"> } = $props();
</script>

<dl class="card">
  <dt>Amount</dt>
  <dd class="amount figure">{formatAmount(order.amount)}</dd>
  {#if order.counterparty}
    <dt>To</dt>
    <dd>
      <strong><UserText text={order.counterparty.name} /></strong>
      <p class="fine"><UserText text="@{order.counterparty.username}" /></p>
    </dd>
  {/if}
  {#if order.note}
    <dt>Note</dt>
    <dd><UserText text={order.note} /></dd>
  {/if}
</dl>

<style>
  dl {
    display: grid;
    grid-template-columns: auto minmax(0, 1fr);
    gap: 0.8rem 1.5rem;
    padding: 1.1rem 1.25rem;
    background: var(--page);
  }

  dt {
    color: var(--muted);
  }

  dt:first-child {
    align-self: center;
  }

  dd {
    text-align: right;
  }

  .amount {
    font-size: 1.8rem;
    font-weight: 620;
    letter-spacing: -0.03em;
  }
</style>
