<!--
  A name on one line. A name that does not fit is shortened in the middle, because similar names usually differ at the
  end. Of a CRAB task such as `261230_213141:alice_crab_Higgs4l`, the part that its owner chose is kept.
-->
<script lang="ts">
  const { name }: { name: string } = $props();

  const TAIL_CHARACTERS = 16;
  const tail = $derived(
    /^\d{6}_\d{6}:.+?_crab_(.+)$/.exec(name)?.[1] ??
      (name.length > 1.5 * TAIL_CHARACTERS ? [...name].slice(-TAIL_CHARACTERS).join("") : ""),
  );
  const head = $derived(name.slice(0, name.length - tail.length));
</script>

<!-- The two visible parts are generated content, so that screen readers and the clipboard get the name in one piece. -->
<span class="name" title={name}>
  <span class="unseen">{name}</span><span class="head" data-text={head} aria-hidden="true"></span>{#if tail}<span
      class="tail"
      aria-hidden="true"
    >
      <bdi data-text={tail}></bdi>
    </span>{/if}
</span>

<style>
  .name {
    position: relative;
    display: inline-flex;
    max-width: 100%;
    text-decoration: inherit;
  }
  .head,
  .tail {
    overflow: hidden;
    text-overflow: ellipsis;
    white-space: pre;
  }
  .head {
    flex-shrink: 100000;
    min-width: 1em;
  }
  /* If even the tail is too long, it loses its start. */
  .tail {
    min-width: 0;
    direction: rtl;
  }
  [data-text]::before {
    content: attr(data-text);
  }
</style>
