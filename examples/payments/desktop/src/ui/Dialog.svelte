<!-- @component A native modal dialog, open for as long as it is mounted. It gives the focus back when it closes. -->
<script lang="ts">
  import type { Snippet } from "svelte";

  interface Props {
    title: string;
    onclose: () => void;
    children: Snippet<[close: () => void]>;
  }

  const { title, onclose, children }: Props = $props();
  const id = $props.id();
  let dialog = $state<HTMLDialogElement>();

  $effect(() => dialog?.showModal());
</script>

<dialog bind:this={dialog} class="card" aria-labelledby={id} {onclose}>
  <h2 {id}>{title}</h2>
  {@render children(() => dialog?.close())}
</dialog>

<style>
  dialog {
    width: 31rem;
    margin: auto;
    padding: 1.75rem;
    box-shadow: 0 1.5rem 4rem #0004;
    color: inherit;
  }

  dialog::backdrop {
    background: #06120f99;
  }

  h2 {
    margin-bottom: 1.25rem;
    font-size: 1.3rem;
  }
</style>
