<script lang="ts">
  import { formatAmount } from "../lib/amount";
  import type { Entry } from "../lib/api";
  import type { Session } from "../lib/session.svelte";
  import { formatTime } from "../lib/text";
  import Empty from "./Empty.svelte";
  import Icon from "./Icon.svelte";
  import Loaded from "./Loaded.svelte";
  import UserText from "./UserText.svelte";

  const { session }: { session: Session } = $props();
  const page = $derived(session.history.value);

  function title({ kind, counterparty }: Entry): string {
    return counterparty?.name ?? (kind === "deposit" ? "Deposit" : "Withdrawal");
  }
</script>

<section class="stack" aria-labelledby="history" aria-busy={session.history.loading}>
  <div class="spread">
    <h2 id="history">History</h2>
    {#if page && (page.next !== null || page.trail.length > 0)}
      {const { trail, next } = $derived(page)}
      <nav aria-label="Pages of the history">
        <span class="fine" aria-live="polite">Page {trail.length + 1}</span>
        <button
          class="small"
          aria-disabled={trail.length === 0}
          onclick={() => trail.length > 0 && session.turnTo(trail.slice(0, -1))}
        >
          Newer
        </button>
        <button
          class="small"
          aria-disabled={next === null}
          onclick={() => next !== null && session.turnTo([...trail, next])}
        >
          Older
        </button>
      </nav>
    {/if}
  </div>

  <Loaded resource={session.history} what="your history" retry={() => session.refresh()}>
    {#snippet children({ entries })}
      {#if entries.length === 0}
        <Empty icon="account" title="Nothing here yet" text="Make a deposit, and it will show up here." />
      {:else}
        <ul class="card">
          {#each entries as entry (entry.id)}
            <li class="row">
              <span class={["badge", entry.amount > 0 && "accent"]}><Icon name={entry.kind} /></span>
              <div>
                <strong><UserText text={title(entry)} /></strong>
                {#if entry.note}<p><UserText text={entry.note} /></p>{/if}
                <p class="fine">
                  <time datetime={entry.at}>{formatTime(entry.at)}</time>
                  {#if entry.counterparty}· <UserText text="@{entry.counterparty.username}" />{/if}
                </p>
              </div>
              <div class="sums figure">
                <strong class={{ credit: entry.amount > 0 }}>{formatAmount(entry.amount, "+")}</strong>
                <p class="fine"><span class="unseen">Balance after:</span> {formatAmount(entry.balance)}</p>
              </div>
            </li>
          {/each}
        </ul>
      {/if}
    {/snippet}
  </Loaded>
</section>

<style>
  section {
    gap: 0.7rem;
    margin-top: 0.6rem;
  }

  nav {
    display: flex;
    gap: 0.5rem;
    align-items: center;
  }

  .sums {
    text-align: right;
  }

  .credit {
    color: var(--accent);
  }
</style>
