<script lang="ts">
  import type { About } from "../lib/host";
  import type { Operation } from "../lib/operation";
  import type { Session } from "../lib/session.svelte";
  import { initial } from "../lib/text";
  import Account from "./Account.svelte";
  import Devices from "./Devices.svelte";
  import Icon from "./Icon.svelte";
  import Logo from "./Logo.svelte";
  import MoneyDialog from "./MoneyDialog.svelte";
  import Notice from "./Notice.svelte";
  import ProgressNotice from "./ProgressNotice.svelte";
  import UserText from "./UserText.svelte";
  import WirePanel from "./WirePanel.svelte";

  const { session, about }: { session: Session; about: About } = $props();

  let view = $state<"account" | "devices">("account");
  let dialog = $state<Operation["kind"]>();
  let wireShown = $state(false);
  let wireButton: HTMLButtonElement;

  function open(kind: Operation["kind"]): void {
    if (!session.canPay) return;
    session.dismiss();
    dialog = kind;
  }

  function hideWire(): void {
    wireShown = false;
    wireButton.focus();
  }
</script>

<div class={["home", wireShown && "with-wire"]}>
  <header>
    <div class="logo"><Logo /></div>
    <nav aria-label="Main">
      <button class="quiet" aria-current={view === "account" && "page"} onclick={() => (view = "account")}>
        <Icon name="account" />Account
      </button>
      <button class="quiet" aria-current={view === "devices" && "page"} onclick={() => (view = "devices")}>
        <Icon name="device" />Devices
      </button>
      <button class="quiet" bind:this={wireButton} aria-expanded={wireShown} onclick={() => (wireShown = !wireShown)}>
        <Icon name="wire" />On the wire
      </button>
    </nav>
    <div class="user">
      <span class="badge accent" aria-hidden="true">{initial(session.user.name)}</span>
      <div>
        <strong><UserText text={session.user.name} /></strong>
        <p class="fine"><UserText text="@{session.user.username}" /></p>
      </div>
    </div>
    <button class="quiet leave" onclick={() => session.logOut()}><Icon name="leave" />Log out</button>
  </header>

  <main>
    <div class="stack">
      {#if session.storeError}
        <Notice tone="bad" action={{ label: "Try again", run: () => session.resume() }}>
          Payments are paused, because an earlier one may still be open. {session.storeError}
        </Notice>
      {/if}
      {#if session.progress && !dialog}<ProgressNotice {session} progress={session.progress} />{/if}
      {#if view === "account"}<Account {session} onstart={open} />{:else}<Devices {session} />{/if}
    </div>
  </main>

  {#if wireShown}<WirePanel log={session.wire} profile={about.profile} onclose={hideWire} />{/if}
</div>

{#if dialog}<MoneyDialog {session} kind={dialog} onclose={() => (dialog = undefined)} />{/if}

<style>
  .home {
    display: grid;
    grid-template: "side main wire" minmax(0, 1fr) / 14.5rem minmax(0, 1fr) auto;
    height: 100vh;
  }

  .with-wire {
    grid-template-columns: 14.5rem minmax(0, 1fr) minmax(34rem, 39%);
  }

  header {
    display: flex;
    flex-direction: column;
    grid-area: side;
    gap: 0.5rem;
    padding: 1.9rem 0.9rem 1rem;
    border-right: 1px solid var(--line);
    background: var(--surface);
  }

  .logo {
    margin: 0 0.6rem 1.25rem;
  }

  nav {
    display: grid;
    gap: 0.2rem;
    margin-bottom: auto;
  }

  header button {
    justify-content: start;
    gap: 0.7rem;
    padding: 0 0.8rem;
  }

  nav [aria-expanded="true"] {
    background: var(--sunken);
    color: var(--text);
  }

  nav [aria-current="page"] {
    background: var(--accent-soft);
    color: var(--accent);
  }

  .user {
    display: flex;
    gap: 0.7rem;
    align-items: center;
    padding: 1rem 0.5rem 0;
    border-top: 1px solid var(--line);
    line-height: 1.35;
  }

  .user div {
    min-width: 0;
  }

  .user :global(bdi) {
    text-overflow: ellipsis;
    white-space: nowrap;
  }

  main {
    position: relative;
    grid-area: main;
    padding: 1.9rem 2rem;
    overflow-y: auto;
  }

  main > div {
    max-width: 54rem;
    margin: auto;
    container-type: inline-size;
  }

  @media (width < 1150px) {
    .with-wire {
      grid-template: "side main" minmax(0, 1fr) "side wire" minmax(0, 1fr) / 14.5rem minmax(0, 1fr);
    }
  }

  @media (width < 720px) {
    .home {
      grid-template: "side" auto "main" minmax(0, 1fr) / minmax(0, 1fr);
    }

    .with-wire {
      grid-template: "side" auto "main" minmax(0, 1fr) "wire" minmax(0, 1fr) / minmax(0, 1fr);
    }

    header {
      flex-direction: row;
      gap: 0;
      padding: 0.5rem;
      border-right: 0;
      border-bottom: 1px solid var(--line);
    }

    nav {
      display: flex;
      margin: 0 auto 0 0;
    }

    .logo,
    .user,
    header :global(svg) {
      display: none;
    }

    main {
      padding: 1.25rem;
    }
  }
</style>
