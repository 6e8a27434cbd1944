<!-- The legend of the status board's strips. -->
<script lang="ts">
  import { BANDS, FEW_ATTEMPTS, MARK_COLOURS } from "./strips";
</script>

<ul class="row fine" aria-label="Legend">
  <li>Attempts that succeeded:</li>
  {#each BANDS as { label, colour } (label)}<li><i class="swatch" style:background={colour}></i>{label}</li>{/each}
  <li><i class="swatch few"></i>half height: under {FEW_ATTEMPTS} attempts</li>
  <li><i class="swatch none"></i>none ended</li>
  <li><i class="swatch unreported"></i>no data</li>
  {#each Object.entries(MARK_COLOURS) as [kind, colour] (kind)}
    <li><i class="swatch line" style:background={colour}></i>{kind}</li>
  {/each}
</ul>

<style>
  ul {
    gap: 2px 14px;
  }
  .few {
    height: 5px;
    border-radius: 1px;
    background: var(--edge);
  }
  .none {
    background: var(--raised);
  }
  .unreported {
    box-shadow: inset 0 0 0 1px var(--edge);
  }
  .line {
    width: 18px;
    height: 3px;
    border-radius: 0;
    vertical-align: middle;
  }
</style>
