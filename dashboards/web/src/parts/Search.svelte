<script lang="ts">
  import { ask, messageOf } from "../api/client.svelte";
  import { graphql, type ResultOf } from "../api/graphql";
  import { attemptsLink } from "../view/filter";
  import { go, link, pageOf } from "../view/route.svelte";
  import Name from "./Name.svelte";

  const SEARCH = graphql(`
    query Search($text: String!) {
      search(text: $text) {
        kind
        name
        id
        detail
      }
    }
  `);
  type Hit = ResultOf<typeof SEARCH>["search"][number];

  let input = $state<HTMLInputElement>();
  let text = $state("");
  let found = $state.raw<{ text: string; hits: Hit[]; problem?: string } | null>(null);
  let chosen = $state(0);
  let hasFocus = $state(false);
  /** True if Enter was pressed before the response arrived. */
  let isEager = false;

  $effect(() => {
    const [wanted, stop] = [text.trim(), new AbortController()];
    if (!wanted) return void (found = null);
    const timer = setTimeout(async () => {
      try {
        [found, chosen] = [{ text: wanted, hits: (await ask(SEARCH, { text: wanted }, stop.signal)).search }, 0];
        if (isEager) open(found.hits[0]);
      } catch (error) {
        if (!stop.signal.aborted) found = { text: wanted, hits: [], problem: messageOf(error) };
      }
    }, 120);
    return () => {
      clearTimeout(timer);
      stop.abort();
    };
  });

  function open(hit: Hit | undefined): void {
    isEager = false;
    if (!hit) return;
    const { kind, id, detail } = hit;
    if (kind === "user") go(link("/tasks", { user: id }));
    else go(kind === "host" ? attemptsLink({ host: id, site: detail }) : pageOf(`${kind}s`, id));
    text = "";
    input?.blur();
  }

  function onkeydown(event: KeyboardEvent): void {
    const [hits, step] = [found?.hits ?? [], { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    isEager = event.key === "Enter" && found?.text !== text.trim();
    if (event.key === "Enter" && !isEager) open(hits[chosen]);
    if (event.key === "Escape") text = "";
    if (step && hits.length > 0) {
      event.preventDefault();
      chosen = (chosen + step + hits.length) % hits.length;
    }
  }

  /** Keeps the list open until the click. If it closed sooner, a tap would land on whatever lies under the list. */
  function keepFocus(event: MouseEvent): void {
    event.preventDefault();
  }

  function shortcut(event: KeyboardEvent): void {
    if (event.key !== "/" || (event.target instanceof Element && event.target.matches("input, textarea, select")))
      return;
    event.preventDefault();
    input?.focus();
  }
  const isOpen = $derived(hasFocus && found !== null);
  const hasHits = $derived(isOpen && (found?.hits.length ?? 0) > 0);
</script>

<svelte:window onkeydown={shortcut} />
<search>
  <input
    bind:this={input}
    bind:value={text}
    bind:focused={hasFocus}
    {onkeydown}
    role="combobox"
    aria-label="Search"
    aria-expanded={hasHits}
    aria-controls="hits"
    aria-activedescendant={hasHits ? `hit-${chosen}` : undefined}
    placeholder="Task, job id, user, site or host  ( / )"
    autocomplete="off"
    spellcheck="false"
  />
  <div class="surface" hidden={!isOpen}>
    <ul id="hits" role="listbox" aria-label="Found" hidden={!hasHits}>
      {#each found?.hits ?? [] as hit, index (index)}
        <!-- svelte-ignore a11y_click_events_have_key_events (the input handles the keys) -->
        <li
          id="hit-{index}"
          role="option"
          aria-selected={index === chosen}
          onmousedown={keepFocus}
          onclick={() => open(hit)}
        >
          <span class="pill">{hit.kind}</span><Name name={hit.name} /><span class="fine">{hit.detail}</span>
        </li>
      {/each}
    </ul>
    {#if isOpen && !hasHits}<p class="quiet" role="status">
        {found?.problem ?? "Nothing found. To find a job, enter its full id, such as 12.0."}
      </p>{/if}
  </div>
</search>

<style>
  search {
    position: relative;
    display: block;
    flex: 1 1 200px;
    max-width: 340px;
    margin-left: auto;
  }
  input {
    width: 100%;
    background: var(--page);
    border-color: var(--line);
  }
  .surface {
    position: absolute;
    right: 0;
    top: 38px;
    z-index: 10;
    width: min(92vw, 540px);
    padding: 6px;
    box-shadow: 0 8px 30px #0003;
  }
  li {
    display: grid;
    grid-template-columns: auto minmax(0, 1fr);
    gap: 0 8px;
    align-items: center;
    cursor: pointer;
    border-radius: 6px;
    white-space: nowrap;
  }
  li,
  p {
    padding: 6px 8px;
  }
  li:hover,
  [aria-selected="true"] {
    background: var(--info-tint);
  }
  .pill {
    min-width: 3.2rem;
    text-align: center;
  }
  .fine {
    grid-column: 2;
    white-space: normal;
    overflow-wrap: anywhere;
  }
  @media (max-width: 900px) {
    search {
      max-width: none;
      order: 3;
      flex-basis: 100%;
    }
    .surface {
      width: 100%;
    }
  }
</style>
