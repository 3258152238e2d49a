<!-- @component Text that someone typed: it cannot reorder, widen or paint over what is around it. -->
<script lang="ts">
  import { inert } from "../lib/text";

  const { text }: { text: string } = $props();
</script>

<bdi>{inert(text)}</bdi>

<style>
  bdi {
    display: inline-block;
    max-width: 100%;
    overflow: hidden;
    overflow-wrap: anywhere;
    vertical-align: top;
  }
</style>
