<!-- Failed attempts by site and exit code. A bright column points to the task, and a bright row to a site. -->
<script lang="ts">
  import { downloadCsv } from "../../view/download";
  import { failuresLink, within } from "../../view/filter";
  import { count, exit } from "../../view/format";

  interface Code {
    exitCode: number | null;
    signal: number | null;
  }
  interface Props {
    id: string;
    codes: { key: Code; meaning: string | null }[];
    /** Sorted by count, largest first. */
    cells: { key: Code & { site: string | null }; count: number }[];
  }
  const { id, codes, cells }: Props = $props();
  const sites = $derived([...new Set(cells.map(({ key }) => key.site))]);
  const counts = $derived(
    new Map(cells.map(({ key, count }) => [JSON.stringify([key.site, key.exitCode, key.signal]), count])),
  );
  const at = (site: string | null, { exitCode, signal }: Code): number =>
    counts.get(JSON.stringify([site, exitCode, signal])) ?? 0;

  function save(): void {
    downloadCsv("failures by site and exit code", [
      ["Site", ...codes.map(({ key }) => exit(key))],
      ...sites.map((site) => [site, ...codes.map(({ key }) => at(site, key))]),
    ]);
  }
</script>

<div>
  <div class="scrolls">
    <table aria-label="Failures by site and exit code">
      <thead>
        <tr>
          <th scope="col">Site</th>{#each codes as { key, meaning }, index (index)}<th scope="col" title={meaning}>
              {exit(key)}
            </th>{/each}
        </tr>
      </thead>
      <tbody>
        {#each sites as site (site)}
          <tr>
            <th scope="row">{site ?? "unknown"}</th>
            {#each codes as { key }, index (index)}
              {const failed = $derived(at(site, key))}
              <td>
                {#if failed > 0}
                  <a
                    href={failuresLink(within({ task: id }, { site, ...key }))}
                    style:--heat="{10 + (50 * failed) / (cells[0]?.count ?? 1)}%"
                  >
                    {count(failed)}
                  </a>
                {/if}
              </td>
            {/each}
          </tr>
        {/each}
      </tbody>
    </table>
  </div>
  <div class="number">
    <button class="small" aria-label="CSV of failures by site and exit code" onclick={save}>CSV</button>
  </div>
</div>

<style>
  .scrolls {
    max-height: 250px;
  }
  table {
    width: auto;
    border-collapse: separate;
    border-spacing: 2px;
  }
  th,
  td {
    border: 0;
    padding: 0;
  }
  th[scope="col"] {
    position: sticky;
    top: 0;
    background: var(--card);
  }
  th[scope="col"] + th {
    text-align: center;
  }
  th[scope="row"] {
    padding-right: 16px;
  }
  td {
    background: var(--raised);
    border-radius: 4px;
    min-width: 68px;
  }
  a {
    display: block;
    padding: 3px 8px;
    border-radius: 4px;
    text-align: center;
    color: var(--text);
    background: color-mix(in srgb, var(--failed) var(--heat), var(--card));
  }
</style>
