<script lang="ts">
  import { onMount } from "svelte";
  import type { Device } from "../lib/api";
  import { takeFocus } from "../lib/focus";
  import { explain } from "../lib/outcome";
  import { Resource } from "../lib/resource.svelte";
  import type { Session } from "../lib/session.svelte";
  import { formatTime, inert } from "../lib/text";
  import Dialog from "./Dialog.svelte";
  import Icon from "./Icon.svelte";
  import Loaded from "./Loaded.svelte";
  import Notice from "./Notice.svelte";
  import UserText from "./UserText.svelte";

  const { session }: { session: Session } = $props();
  const list = new Resource<{ devices: Device[] }>();
  const load = () => list.load(session.api.devices());
  onMount(load);

  let heading = $state<HTMLElement>();
  let chosen = $state.raw<Device>();
  let revoked = $state.raw<Device>();
  let busy = $state(false);
  let error = $state<string>();

  async function revoke(device: Device, close: () => void): Promise<void> {
    if (busy) return;
    const own = session;
    busy = true;
    const outcome = await own.api.revoke(device.id);
    busy = false;
    if (outcome.kind === "signed-out") return;
    if (outcome.kind === "ok") {
      if (device.current) return own.end("You revoked this device.");
      revoked = device;
      close();
      heading?.focus(); // The button that opened the dialog is about to go.
    } else {
      error = explain(outcome) + (outcome.kind === "unknown" ? " It is not known whether the device was revoked." : "");
    }
    await list.load(own.api.devices());
  }
</script>

<div>
  <h1 bind:this={heading} tabindex="-1" {@attach takeFocus}>Devices</h1>
  <p class="muted">Each has its own key. A session works only where it was opened.</p>
</div>

{#if revoked}<Notice tone="good"><UserText text={revoked.name} /> was revoked.</Notice>{/if}

<Loaded resource={list} what="your devices" retry={load}>
  {#snippet children({ devices })}
    <ul class="card">
      {#each devices as device (device.id)}
        <li class="row">
          <span class={["badge", device.current && "accent"]}><Icon name="device" /></span>
          <div>
            <strong><UserText text={device.name} /></strong>
            {#if device.current}<span class="tag">This device</span>{/if}
            <p class="fine">Added {formatTime(device.enrolled_at)} · Key {device.id.slice(0, 10)}</p>
          </div>
          <button
            class="small"
            aria-label="Revoke {inert(device.name)}"
            onclick={() => ([chosen, error] = [device, undefined])}
          >
            Revoke
          </button>
        </li>
      {/each}
    </ul>
    {#if devices.length === 1}<p class="fine">No other devices. Log in on one to add it.</p>{/if}
  {/snippet}
</Loaded>

{#if chosen}
  {const device = $derived(chosen)}
  <Dialog title={device.current ? "Revoke this device?" : "Revoke a device?"} onclose={() => (chosen = undefined)}>
    {#snippet children(close)}
      <div class="stack">
        <p>
          <strong><UserText text={device.name} /></strong> will be logged out at once. It takes your password to add it again.
        </p>
        {#if error}<Notice tone="bad">{error}</Notice>{/if}
        <div class="buttons">
          <button onclick={close}>Cancel</button>
          <button class="destructive" aria-disabled={busy} onclick={() => revoke(device, close)}>
            {busy ? "Revoking…" : "Revoke"}
          </button>
        </div>
      </div>
    {/snippet}
  </Dialog>
{/if}
