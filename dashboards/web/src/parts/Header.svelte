<script lang="ts">
  import { hasSession } from "../api/session-key";
  import { session, signOut } from "../api/session.svelte";
  import logo from "../logo.svg";
  import { changed, go, link, route } from "../view/route.svelte";
  import { clock } from "../view/time.svelte";
  import Search from "./Search.svelte";

  const SECTIONS = {
    tasks: "Tasks",
    jobs: "Jobs",
    holds: "Holds",
    findings: "Findings",
    sites: "Sites",
    nodes: "Nodes",
    usage: "Usage",
    users: "Users",
    projects: "Projects",
  };

  /** Stores a preference in the URL and in local storage. The stored value applies only if the URL has none. */
  function choose(name: "tz" | "theme", value: string): void {
    localStorage.setItem(`gridscope-${name}`, value);
    go(changed({ [name]: value || null }), { replace: true });
  }
  $effect(() => {
    for (const name of ["tz", "theme"]) {
      const kept = localStorage.getItem(`gridscope-${name}`);
      if (kept && session.isKnown && !route.params.has(name)) go(changed({ [name]: kept }), { replace: true });
    }
    document.documentElement.dataset.theme = route.params.get("theme") ?? "";
  });
  const name = $derived(session.me?.user ?? session.me?.subject.match(/CN=([^/]+)$/)?.[1] ?? "Account");
</script>

<header>
  <a class="brand" href={link("/")}><img src={logo} alt="" width="22" height="22" />gridscope</a>
  {#if session.me}
    <nav aria-label="Sections">
      {#each Object.entries(SECTIONS) as [section, label] (section)}
        <a href={link(`/${section}`)} aria-current={route.path.split("/")[1] === section ? "page" : undefined}>
          {label}
        </a>
      {/each}
    </nav>
    <Search />
    <div class="row own">
      <button title="Times are in {clock.zone}" onclick={() => choose("tz", clock.isUtc ? "" : "utc")}>
        {clock.isUtc ? "UTC" : "Local time"}
      </button>
      <button popovertarget="account" class="name">{name}</button>
    </div>
    <div id="account" popover="auto" class="surface">
      <div class="stack">
        <p>
          {session.me.subject}<br /><span class="fine">
            {session.me.roles.join(", ").replace("siteAdmin", "site-admin")}
          </span>
        </p>
        <label class="field">
          Theme
          <select
            value={route.choice("theme", ["", "light", "dark"])}
            onchange={(event) => choose("theme", event.currentTarget.value)}
          >
            <option value="">Same as the system</option><option value="light">Light</option><option value="dark">
              Dark
            </option>
          </select>
        </label>
        <a
          href={link("/notifications")}
          onclick={(event) => event.currentTarget.closest<HTMLElement>("[popover]")?.hidePopover()}
        >
          Notifications
        </a>
        <a href="/console" target="_blank">GraphQL console</a>
        {#if hasSession()}<button onclick={signOut}>Sign out</button>{/if}
      </div>
    </div>
  {/if}
</header>

<style>
  header {
    display: flex;
    flex-wrap: wrap;
    align-items: center;
    gap: 8px 14px;
    padding: 9px 20px;
    background: var(--card);
    border-bottom: 1px solid var(--line);
  }
  .brand {
    display: flex;
    align-items: center;
    gap: 8px;
    min-height: 32px;
    color: inherit;
    font-size: 1.15rem;
    font-weight: 680;
    letter-spacing: -0.02em;
    text-decoration: none;
  }
  nav {
    display: flex;
    overflow-x: auto;
  }
  nav a {
    padding: 6px 11px;
    border-radius: 7px;
    color: var(--quiet);
    font-weight: 530;
    text-decoration: none;
    outline-offset: -2px;
  }
  nav a:hover,
  nav [aria-current] {
    color: var(--text);
    background: var(--raised);
  }
  .name {
    max-width: 9rem;
    overflow: hidden;
    text-overflow: ellipsis;
    white-space: nowrap;
  }
  #account {
    inset: 52px 16px auto auto;
    width: 280px;
    color: inherit;
    overflow-wrap: anywhere;
    box-shadow: 0 8px 30px #0003;
  }
  @media (max-width: 900px) {
    header {
      padding: 8px 12px;
    }
    .own {
      margin-left: auto;
    }
    nav {
      order: 4;
      flex-basis: 100%;
      flex-wrap: wrap;
    }
    nav a {
      flex: 1 0 4.8rem;
      padding: 6px 4px;
      text-align: center;
      font-size: 0.93rem;
    }
  }
</style>
