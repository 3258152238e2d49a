<!-- @component A resource's loading and error states, and its value once there is one. -->
<script lang="ts" generics="T">
  import type { Snippet } from "svelte";
  import type { Resource } from "../lib/resource.svelte";
  import Notice from "./Notice.svelte";

  interface Props {
    resource: Resource<T>;
    what: string;
    retry: () => unknown;
    children: Snippet<[T]>;
  }

  const { resource, what, retry, children }: Props = $props();
</script>

{#if resource.error}
  <Notice tone="bad" action={{ label: resource.loading ? "Trying…" : "Try again", run: retry }}>
    Could not load {what}. {resource.error}
  </Notice>
{/if}
{#if resource.value !== undefined}
  {@render children(resource.value)}
{:else if !resource.error}
  <div class="card" role="status">
    <span class="unseen">Loading {what}…</span>
    {#each { length: 3 }}
      <div class="row"><span class="badge"></span><span class="bar"></span></div>
    {/each}
  </div>
{/if}

<style>
  .row {
    animation: pulse 0.9s infinite alternate;
  }

  .bar {
    width: 55%;
    height: 0.85rem;
    border-radius: 1rem;
    background: var(--sunken);
  }

  @keyframes pulse {
    to {
      opacity: 0.45;
    }
  }
</style>
