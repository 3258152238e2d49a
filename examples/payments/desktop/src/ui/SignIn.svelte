<script lang="ts">
  import { tick } from "svelte";
  import { Api, USERNAME, type User } from "../lib/api";
  import { focusInvalid, takeFocus } from "../lib/focus";
  import { explain } from "../lib/outcome";
  import { lengthOf } from "../lib/text";
  import { WireLog } from "../lib/wire-log.svelte";
  import Field from "./Field.svelte";
  import Notice from "./Notice.svelte";

  const { endReason, onenter }: { endReason?: string; onenter: (user: User, wire: WireLog) => void } = $props();
  const USERNAME_RULE = "3 to 32 of a–z, 0–9, _ and -.";

  let form = $state<HTMLFormElement>();
  let signingUp = $state(false);
  let busy = $state(false);
  let errors = $state<Partial<Record<string, string>>>({});
  const typed = $state({ name: "", username: "", password: "" });

  function check({ name, username, password }: typeof typed): typeof errors {
    const found: typeof errors = {};
    if (signingUp) {
      if (name === "" || lengthOf(name) > 80) found.name = "Enter a name of up to 80 characters.";
      if (!USERNAME.test(username)) found.username = `Use ${USERNAME_RULE}`;
      if (lengthOf(password) < 10) found.password = "Use at least 10 characters.";
    } else {
      if (username === "") found.username = "Enter your username.";
      if (password === "") found.password = "Enter your password.";
    }
    return found;
  }

  async function submit(event: SubmitEvent): Promise<void> {
    event.preventDefault();
    if (busy) return;
    const [name, username, password] = [typed.name.trim(), typed.username.trim().toLowerCase(), typed.password];
    errors = check({ name, username, password });
    if (Object.keys(errors).length === 0) {
      const wire = new WireLog();
      const api = new Api(wire);
      busy = true;
      const outcome = await (signingUp ? api.signUp({ name, username, password }) : api.logIn({ username, password }));
      busy = false;
      if (outcome.kind === "ok") return onenter(outcome.value.user, wire);
      if (outcome.kind === "refused") {
        errors = { [outcome.field && outcome.field in typed ? outcome.field : "form"]: outcome.detail };
      } else {
        const advice = signingUp ? "The account may have been made: try logging in." : "Try again.";
        errors = { form: `${explain(outcome)} ${advice}` };
      }
    }
    await tick();
    focusInvalid(form);
  }

  function switchForm(): void {
    if (busy) return;
    signingUp = !signingUp;
    errors = {};
  }
</script>

<div>
  <h1>{signingUp ? "Open an account" : "Welcome back"}</h1>
  <p class="muted">{signingUp ? "This device will be its first." : "Log in to your account."}</p>
</div>
{#if errors.form}
  <Notice tone="bad">{errors.form}</Notice>
{:else if endReason && !signingUp}
  <Notice tone="plain">{endReason}</Notice>
{/if}
{#key signingUp}
  <form bind:this={form} class="stack" novalidate onsubmit={submit}>
    {#if signingUp}
      <Field label="Your name" bind:value={typed.name} error={errors.name} autocomplete="name" {@attach takeFocus} />
    {/if}
    <Field
      label="Username"
      bind:value={typed.username}
      error={errors.username}
      hint={signingUp ? USERNAME_RULE : undefined}
      autocomplete="username"
      {@attach !signingUp && takeFocus}
    />
    <Field
      label="Password"
      type="password"
      bind:value={typed.password}
      error={errors.password}
      hint={signingUp ? "At least 10 characters." : undefined}
      autocomplete={signingUp ? "new-password" : "current-password"}
    />
    <button class="primary" aria-disabled={busy}>{busy ? "One moment…" : signingUp ? "Open account" : "Log in"}</button>
  </form>
{/key}
<button class="quiet" onclick={switchForm}>{signingUp ? "I have an account" : "New here? Open an account"}</button>
