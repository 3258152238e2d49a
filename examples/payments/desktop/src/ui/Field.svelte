<script lang="ts">
  import type { HTMLInputAttributes } from "svelte/elements";

  interface Props extends HTMLInputAttributes {
    label: string;
    value: string;
    hint?: string;
    error?: string;
    /** Shown before the value, such as a currency's sign. */
    unit?: string;
  }

  let { label, value = $bindable(), hint, error, unit, ...input }: Props = $props();
  const id = $props.id();
</script>

<div>
  <label for={id}>{label}</label>
  <div class="box">
    {#if unit}<span class="muted" aria-hidden="true">{unit}</span>{/if}
    <input
      {id}
      bind:value
      aria-invalid={!!error}
      aria-describedby="{id}-help"
      autocomplete="off"
      spellcheck="false"
      {...input}
    />
  </div>
  <p id="{id}-help" class={error ? "error" : "fine"} aria-live="polite">{error ?? hint}</p>
</div>

<style>
  label {
    font-weight: 560;
  }

  .box {
    position: relative;
    display: flex;
    align-items: center;
    margin: 0.35rem 0 0.25rem;
  }

  span {
    position: absolute;
    left: 0.9rem;
    font-size: 1.07rem;
  }

  input {
    width: 100%;
    height: 3rem;
    padding: 0 0.9rem;
    border: 1px solid var(--edge);
    border-radius: 0.65rem;
    outline-offset: -1px;
    background: var(--surface);
    color: inherit;
    font: inherit;
    font-size: 1.07rem;
  }

  span + input {
    padding-left: 2.15rem;
  }

  input[aria-invalid="true"] {
    border-color: var(--danger);
    outline-color: var(--danger);
  }
</style>
