<script lang="ts">
  import Icon, { type IconName } from "./Icon.svelte";

  const { icon, title, text }: { icon: IconName; title: string; text: string } = $props();
</script>

<div class="card">
  <span class="badge"><Icon name={icon} /></span>
  <strong>{title}</strong>
  <p class="muted">{text}</p>
</div>

<style>
  div {
    display: grid;
    justify-items: center;
    padding: 2.75rem 1.5rem;
    text-align: center;
  }

  strong {
    margin-top: 0.75rem;
  }
</style>
