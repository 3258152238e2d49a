<script lang="ts">
  import type { User } from "../lib/api";
  import { host } from "../lib/host";
  import { Session } from "../lib/session.svelte";
  import type { WireLog } from "../lib/wire-log.svelte";
  import Home from "./Home.svelte";
  import Notice from "./Notice.svelte";
  import SignIn from "./SignIn.svelte";
  import Welcome from "./Welcome.svelte";

  let session = $state.raw<Session>();
  let endReason = $state<string>();

  function enter(user: User, wire: WireLog): void {
    session = new Session(user, wire, (reason) => {
      session = undefined;
      endReason = reason;
    });
  }

  /** The web view's menu is for text. Elsewhere it offers Back and Reload. */
  function limitMenu(event: MouseEvent): void {
    if (!(event.target instanceof HTMLInputElement) && getSelection()?.isCollapsed) event.preventDefault();
  }
</script>

<svelte:window oncontextmenu={limitMenu} />

{#await host.about()}
  <Welcome><p class="muted" role="status">Starting…</p></Welcome>
{:then about}
  {#if session}
    <Home {session} {about} />
  {:else}
    <Welcome {about}><SignIn {endReason} onenter={enter} /></Welcome>
  {/if}
{:catch reason}
  <Welcome>
    <h1>Sealane Pay cannot start</h1>
    <Notice tone="bad">{String(reason)}</Notice>
  </Welcome>
{/await}
