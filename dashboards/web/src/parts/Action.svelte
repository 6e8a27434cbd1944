<!-- What to do about a cause: its advice, and one command or setting to copy. Further remedies are folded away. -->
<script lang="ts">
  import type { Cause } from "../api/fragments";
  import CopyButton from "./CopyButton.svelte";
  import Lines from "./Lines.svelte";
  import Prose from "./Prose.svelte";

  const { advice, remedies = [] }: { advice: string; remedies?: Cause["remedies"] } = $props();

  /** Matches the first command in backticks, and the text before and after it. */
  const WITH_COMMAND = /^(.*?`((?:crab|condor_\w+|gridscope|sacct|sbatch|scancel|scontrol|squeue) [^`]+)`)(.*)$/s;
  const main = $derived(remedies.find(({ readyToRun }) => readyToRun) ?? remedies[0]);
  const [, before, command, after] = $derived((main ? null : WITH_COMMAND.exec(advice)) ?? []);
</script>

{#if advice}
  <p>
    <strong>What to do:</strong>
    <Prose text={before ?? advice} />{#if command}&nbsp;<CopyButton text={command} /><Prose text={after ?? ""} />{/if}
  </p>
{/if}
{#if main}
  <p>{main.text}</p>
  <Lines lines={main.lines} />
{/if}
{#each remedies.filter((remedy) => remedy !== main) as { text, lines } (text)}
  <details>
    <summary>{main?.readyToRun ? "For the next submission" : "The next step"}</summary>
    <p>{text}</p>
    <Lines {lines} />
  </details>
{/each}

<style>
  strong {
    font-weight: 600;
  }
  summary {
    color: var(--quiet);
    font-size: 0.86rem;
  }
  details p {
    margin: 6px 0;
  }
</style>
