<script lang="ts">
  import type { Snippet } from "svelte";
  import Icon from "./Icon.svelte";

  interface Props {
    tone: "good" | "waiting" | "bad" | "plain";
    children: Snippet;
    action?: { label: string; run: () => unknown };
  }

  const { tone, children, action }: Props = $props();
  const ICONS = { good: "check", waiting: "clock", bad: "alert", plain: "lock" } as const;
</script>

<div class={tone} role={tone === "bad" ? "alert" : "status"}>
  <Icon name={ICONS[tone]} />
  <p>{@render children()}</p>
  {#if action}<button type="button" class="small" onclick={() => action.run()}>{action.label}</button>{/if}
</div>

<style>
  div {
    display: flex;
    gap: 0.75rem;
    align-items: center;
    padding: 0.75rem 1rem;
    border-radius: 0.75rem;
    background: var(--sunken);
  }

  p {
    flex: 1;
    overflow-wrap: anywhere;
  }

  .good {
    background: var(--accent-soft);
    color: var(--accent);
  }

  .waiting {
    background: var(--warn-soft);
    color: var(--warn);
  }

  .bad {
    background: var(--danger-soft);
    color: var(--danger);
  }
</style>
