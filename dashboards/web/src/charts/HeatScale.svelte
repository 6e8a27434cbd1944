<script lang="ts">
  import { HEAT } from "./heat";

  const { low, high }: { low: string; high: string } = $props();
</script>

<span class="fine">{low} <i style:background="linear-gradient(to right, {HEAT.join()})"></i> {high}</span>

<style>
  span {
    white-space: nowrap;
  }
  i {
    display: inline-block;
    width: 90px;
    height: 9px;
    border-radius: 3px;
  }
</style>
