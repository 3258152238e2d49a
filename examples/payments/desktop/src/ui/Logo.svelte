<script lang="ts">
  import Icon from "./Icon.svelte";
</script>

<p><span><Icon name="waves" size={20} /></span>Sealane Pay</p>

<style>
  p {
    display: flex;
    gap: 0.65rem;
    align-items: center;
    font-size: 1.15rem;
    font-weight: 660;
    letter-spacing: -0.02em;
    white-space: nowrap;
  }

  span {
    display: grid;
    padding: 5px;
    border-radius: 0.6rem;
    background: #13846b;
    color: white;
  }
</style>
