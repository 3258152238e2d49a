<!-- @component What became of an operation whose dialog is closed, or that an earlier session left open. -->
<script lang="ts">
  import { describe } from "../lib/operation";
  import type { Progress, Session } from "../lib/session.svelte";
  import Notice from "./Notice.svelte";

  const { session, progress }: { session: Session; progress: Progress } = $props();

  const notice = $derived.by(() => {
    const yours = `Your ${describe(progress.operation)}`;
    const dismiss = { label: "Dismiss", run: () => session.dismiss() };
    switch (progress.state) {
      case "sending":
        return { tone: "waiting", text: `${yours} is being sent.`, action: undefined } as const;
      case "unknown": {
        const action = { label: "Check now", run: () => session.retryNow() };
        return { tone: "waiting", text: `${yours} is not confirmed yet. ${progress.detail}`, action } as const;
      }
      case "done":
        return { tone: "good", text: `${yours} went through.`, action: dismiss } as const;
      case "refused":
        return { tone: "bad", text: `${yours} was not made. ${progress.refusal.detail}`, action: dismiss } as const;
    }
  });
</script>

<Notice tone={notice.tone} action={notice.action}>{notice.text}</Notice>
