<script lang="ts">
  import type { Snippet } from "svelte";
  import type { About } from "../lib/host";
  import Icon from "./Icon.svelte";
  import Logo from "./Logo.svelte";
  import UserText from "./UserText.svelte";

  const { about, children }: { about?: About; children: Snippet } = $props();
</script>

<div class="welcome">
  <header>
    <Logo />
    <div class="pitch">
      <p class="claim">Sealed from this device to the bank.</p>
      <p>Every payment is encrypted on this computer, and nothing on the way can read or change it.</p>
    </div>
    <p class="device">
      {#if about}<Icon name="lock" size={16} /><UserText
          text="{about.device} · {about.server} · {about.profile}"
        />{/if}
    </p>
  </header>
  <main class="stack">{@render children()}</main>
</div>

<style>
  .welcome {
    display: grid;
    grid-template-columns: 5fr 6fr;
    min-height: 100vh;
  }

  header {
    display: grid;
    align-content: space-between;
    padding: 2.5rem 3rem;
    background: var(--brand);
    color: white;
  }

  .pitch {
    max-width: 28rem;
    color: var(--on-brand-muted);
    font-size: 1.15rem;
  }

  .claim {
    margin-bottom: 1rem;
    color: white;
    font-size: 2.9rem;
    font-weight: 640;
    letter-spacing: -0.035em;
    line-height: 1.1;
  }

  .device {
    display: flex;
    gap: 0.5rem;
    align-items: center;
    color: var(--on-brand-muted);
  }

  main {
    place-self: center;
    width: min(29rem, 100%);
    padding: 2rem;
  }

  @media (width < 820px) {
    .welcome {
      grid-template: auto 1fr / minmax(0, 1fr);
    }

    header {
      padding: 1.25rem 2rem;
    }

    .pitch,
    .device {
      display: none;
    }
  }
</style>
