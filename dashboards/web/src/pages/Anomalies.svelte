<!-- Uploads a CSV to the anomaly model. The gateway does not store the file. -->
<script lang="ts">
  import { call, messageOf } from "../api/client.svelte";
  import Heading from "../parts/Heading.svelte";
  import Prose from "../parts/Prose.svelte";
  import SectionCard from "../report/SectionCard.svelte";
  import type { Section } from "../report/content";
  import { sentence } from "../view/format";
  import { link } from "../view/route.svelte";

  interface Answer {
    verdict: string;
    notes: string[];
    sections: Section[];
  }
  /** The gateway's limits on a file, and on the gzipped copy that is sent. */
  const MAX_FILE_BYTES = 256 << 20;
  const MAX_UPLOAD_BYTES = 32 << 20;
  const TOO_LARGE = "the file is too large to upload: run `gridscope diagnose` on it instead";
  const errorId = $props.id();
  let shown = $state.raw<{ name: string; answer?: Answer; problem?: string } | null>(null);

  /** Compresses a file, unless it is gzipped already. */
  async function gzipped(file: File): Promise<Blob> {
    const [first, second] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
    if (first === 0x1f && second === 0x8b) return file;
    return new Response(file.stream().pipeThrough(new CompressionStream("gzip"))).blob();
  }

  async function diagnose(file: File): Promise<Answer> {
    if (file.size > MAX_FILE_BYTES) throw new Error(TOO_LARGE);
    const body = await gzipped(file).catch(() => Promise.reject(new Error("the file cannot be read")));
    if (body.size > MAX_UPLOAD_BYTES) throw new Error(TOO_LARGE);
    return call<Answer>("POST", "/diagnose", body, { headers: { "content-type": "application/gzip" } });
  }

  async function onchange({ currentTarget: input }: { currentTarget: HTMLInputElement }): Promise<void> {
    const file = input.files?.[0];
    if (!file) return;
    // A browser reports no change if the same file is chosen again, as it is after a correction.
    input.value = "";
    const request = { name: file.name };
    shown = request;
    const outcome = await diagnose(file).then(
      (answer) => ({ answer }),
      (error: unknown) => ({ problem: messageOf(error) }),
    );
    if (shown === request) shown = { ...request, ...outcome };
  }
</script>

<Heading title="Diagnose a file">{#snippet above()}<a href={link("/findings")}>Findings</a>{/snippet}</Heading>
<div class="surface stack">
  <p>
    Upload node metrics to check them for memory leaks, memory eaters, and cache and CPU contention. The file is not
    stored.
  </p>
  <p class="quiet">
    Use the CSV from a job's page, or a CSV with a time column and LDMS's meminfo, vmstat and procstat columns. It can
    be gzipped, and can hold up to 256 MiB.
  </p>
  <label class="field">
    CSV file<input type="file" accept=".csv,.tsv,.txt,.gz" aria-describedby={shown?.problem && errorId} {onchange} />
  </label>
  {#if shown?.problem}
    <p id={errorId} class="note bad" role="alert">{shown.name}: <Prose text={shown.problem} />.</p>
  {/if}
</div>
{#if shown?.answer}
  <h2 role="status">{shown.name}: {shown.answer.verdict}</h2>
  {#each shown.answer.notes as note (note)}<p class="note warn">{sentence(note)}.</p>{/each}
  {#each shown.answer.sections as section (section.title)}<SectionCard {section} isElapsed />{/each}
{:else if shown && !shown.problem}
  <p aria-busy="true">Checking {shown.name}…</p>
{/if}
