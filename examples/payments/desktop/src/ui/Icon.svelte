<script lang="ts" module>
  const PATHS = {
    waves: "M4 9c5-5 11 5 16 0M4 15c5-5 11 5 16 0",
    account: "M4 7a2 2 0 0 1 2-2h11v3M4 7v10a2 2 0 0 0 2 2h14V8H5a1 1 0 0 1-1-1M16 13.5h.01",
    device: "M5 6h14v10H5zM2.5 19h19",
    wire: "M3 12h4l3-7 4 14 3-7h4",
    leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
    deposit: "M12 4v11M7.5 10.5 12 15l4.5-4.5M5 20h14",
    withdrawal: "M12 15V4M7.5 8.5 12 4l4.5 4.5M5 20h14",
    transfer: "M4 8h15M15 4l4 4-4 4M20 16H5M9 12l-4 4 4 4",
    payment: "M5.5 8h13l1 12h-15zM9 11V7a3 3 0 0 1 6 0v4",
    refresh: "M19.5 9A8 8 0 1 0 20 13M20 4v5h-5",
    lock: "M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 0 1 7 0v3",
    check: "m5 12.5 4.5 4.5L19 7.5",
    clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7.5V12l3 2",
    alert: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7.5v5M12 16.2h.01",
    close: "m6 6 12 12M18 6 6 18",
    chevron: "m9 6 6 6-6 6",
  };
  export type IconName = keyof typeof PATHS;
</script>

<script lang="ts">
  const { name, size = 18 }: { name: IconName; size?: number } = $props();
</script>

<svg viewBox="0 0 24 24" width={size} height={size} aria-hidden="true"><path d={PATHS[name]} /></svg>

<style>
  svg {
    flex: none;
    fill: none;
    stroke: currentColor;
    stroke-width: 1.8;
    stroke-linecap: round;
    stroke-linejoin: round;
  }
</style>
