<!-- Uploads a CSV to the anomaly model. The gateway does not store the file. -->
<script lang="ts">
  import { call, messageOf } from "../api/client.svelte";
  import Heading from "../parts/Heading.svelte";
  import SectionCard from "../report/SectionCard.svelte";
  import type { Section } from "../report/content";
  import { sentence } from "../view/format";
  import { link } from "../view/route.svelte";

  interface Answer {
    verdict: string;
    notes: string[];
    sections: Section[];
  }
  const MAX_UPLOAD_BYTES = 32 << 20;
  let shown = $state.raw<{ name: string; answer?: Answer; problem?: string } | null>(null);

  /** Reads a file, decompressing it if it is gzipped. Stops as soon as the content exceeds the size limit. */
  async function unpacked(file: File): Promise<Blob> {
    let size = 0;
    const limit = new TransformStream<Uint8Array, Uint8Array>({
      transform: (part, out) => ((size += part.length) > MAX_UPLOAD_BYTES ? out.terminate() : out.enqueue(part)),
    });
    const stream = file.name.endsWith(".gz")
      ? file.stream().pipeThrough(new DecompressionStream("gzip"))
      : file.stream();
    const content = await new Response(stream.pipeThrough(limit))
      .blob()
      .catch(() => Promise.reject(new Error("it cannot be read or unpacked")));
    if (size > MAX_UPLOAD_BYTES) throw new Error("it is larger than 32 MiB: use gridscope diagnose");
    return content;
  }

  async function send(file: File | undefined): Promise<void> {
    if (!file) return;
    const asked = (shown = { name: file.name });
    const outcome = await unpacked(file)
      .then((body) => call<Answer>("POST", "/diagnose", body, { headers: { "content-type": "text/csv" } }))
      .then(
        (answer) => ({ answer }),
        (error: unknown) => ({ problem: messageOf(error) }),
      );
    if (shown === asked) shown = { ...asked, ...outcome };
  }
</script>

<Heading title="Diagnose a file">{#snippet above()}<a href={link("/findings")}>Findings</a>{/snippet}</Heading>
<div class="surface stack">
  <p>
    The model looks for memory leaks, memory eaters, and cache and CPU contention. Give it a CSV with a time column and
    LDMS's meminfo, vmstat and procstat columns, or with gridscope's metrics, such as a job's own CSV. It may be
    gzipped. Nothing of it is kept.
  </p>
  <label class="field">
    CSV file<input type="file" accept=".csv,.tsv,.txt,.gz" onchange={(event) => send(event.currentTarget.files?.[0])} />
  </label>
</div>
{#if shown?.problem}
  <p class="note bad" role="alert">{shown.name}: {shown.problem}.</p>
{:else if shown?.answer}
  <h2 role="status">{shown.name}: {shown.answer.verdict}</h2>
  {#each shown.answer.notes as note (note)}<p class="note warn">{sentence(note)}.</p>{/each}
  {#each shown.answer.sections as section (section.title)}<SectionCard {section} isElapsed />{/each}
{:else if shown}
  <p aria-busy="true">Reading {shown.name}</p>
{/if}
