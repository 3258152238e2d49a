<script lang="ts">
  import { onMount } from "svelte";
  import type { Api, User } from "../lib/api";
  import { takeFocus } from "../lib/focus";
  import { Resource } from "../lib/resource.svelte";
  import Empty from "./Empty.svelte";
  import Loaded from "./Loaded.svelte";
  import UserText from "./UserText.svelte";

  let { api, chosen = $bindable(), error }: { api: Api; chosen: User | null; error?: string } = $props();

  const list = new Resource<{ merchants: User[] }>();
  const load = () => list.load(api.merchants());
  onMount(load);
</script>

<fieldset data-invalid={!!error}>
  <legend>Merchant</legend>
  <Loaded resource={list} what="the merchants" retry={load}>
    {#snippet children({ merchants })}
      {#each merchants as merchant, index (merchant.username)}
        {const checked = $derived(merchant.username === chosen?.username)}
        <label>
          <input
            type="radio"
            name="merchant"
            {checked}
            onchange={() => (chosen = merchant)}
            {@attach index === 0 && takeFocus}
          />
          <UserText text={merchant.name} />
          <span class="fine">@{merchant.username}</span>
        </label>
      {:else}
        <Empty icon="payment" title="No merchants" text="No merchant takes payments yet." />
      {/each}
    {/snippet}
  </Loaded>
  <p class="error" aria-live="polite">{error}</p>
</fieldset>

<style>
  fieldset {
    min-width: 0;
    padding: 0;
    border: 0;
  }

  legend {
    margin-bottom: 0.35rem;
    padding: 0;
    font-weight: 560;
  }

  label {
    display: grid;
    grid-template-columns: auto minmax(0, 1fr) auto;
    gap: 0.75rem;
    align-items: center;
    margin-bottom: 0.4rem;
    padding: 0.7rem 0.9rem;
    border: 1px solid var(--line);
    border-radius: 0.65rem;
    cursor: pointer;
  }

  label:has(:checked) {
    border-color: var(--accent);
    background: var(--accent-soft);
  }

  input {
    accent-color: var(--accent);
  }
</style>
