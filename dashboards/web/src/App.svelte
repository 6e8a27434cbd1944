<script lang="ts">
  import { gateway } from "./api/client.svelte";
  import { session, start } from "./api/session.svelte";
  import Anomalies from "./pages/Anomalies.svelte";
  import Board from "./pages/Board.svelte";
  import Findings from "./pages/Findings.svelte";
  import Jobs from "./pages/Jobs.svelte";
  import Notifications from "./pages/Notifications.svelte";
  import People from "./pages/People.svelte";
  import PeriodReport from "./pages/PeriodReport.svelte";
  import SignIn from "./pages/SignIn.svelte";
  import Tasks from "./pages/Tasks.svelte";
  import Holds from "./pages/holds/Holds.svelte";
  import Compare from "./pages/job/Compare.svelte";
  import Job from "./pages/job/Job.svelte";
  import Shared from "./pages/job/Shared.svelte";
  import Cluster from "./pages/nodes/Cluster.svelte";
  import Node from "./pages/nodes/Node.svelte";
  import Site from "./pages/site/Site.svelte";
  import Task from "./pages/task/Task.svelte";
  import Usage from "./pages/usage/Usage.svelte";
  import Banners from "./parts/Banners.svelte";
  import Header from "./parts/Header.svelte";
  import Heading from "./parts/Heading.svelte";
  import { go, link, pageOf, route } from "./view/route.svelte";

  function decoded(part: string): string {
    try {
      return decodeURIComponent(part);
    } catch {
      return part;
    }
  }
  const [section, name] = $derived(route.path.split("/").slice(1).map(decoded));
  let main = $state<HTMLElement>();

  /** Returns the landing page for the user's role. */
  function home(): string {
    const [site, another] = session.me?.grants.flatMap((grant) => grant.sites) ?? [];
    if (site !== undefined) return another === undefined ? pageOf("sites", site) : link("/sites");
    return link(session.has("manager") ? "/usage" : "/tasks");
  }

  void start();
  $effect(() => {
    if (session.me && section === "") go(home(), { replace: true });
  });
  // After navigation, focus the main content so that screen readers and the Tab key start there.
  $effect(() => {
    if (route.path && document.activeElement === document.body && session.me) main?.focus({ preventScroll: true });
  });
</script>

<svelte:window onhashchange={() => location.hash.includes("code=") && location.reload()} />
<button class="skip" onclick={() => main?.focus()}>Skip to the content</button>
<Header />
<Banners />
<main class="stack" tabindex="-1" bind:this={main}>
  {#if !session.isKnown}
    <span class="unseen" aria-busy="true">Loading</span>
  {:else if section === "shared"}
    <Shared />
  {:else if !session.me || gateway.refusal !== null}
    <SignIn />
  {:else}
    {#key route.path}
      {#if section === "tasks"}{#if name}<Task {name} />{:else}<Tasks />{/if}
      {:else if section === "jobs"}{#if name}<Job id={name} />{:else}<Jobs />{/if}
      {:else if section === "sites"}{#if name}<Site {name} />{:else}<Board />{/if}
      {:else if section === "nodes"}{#if name}<Node {name} />{:else}<Cluster />{/if}
      {:else if section === "compare"}<Compare />
      {:else if section === "report"}<PeriodReport />
      {:else if section === "holds"}<Holds />
      {:else if section === "findings"}<Findings />
      {:else if section === "anomalies"}<Anomalies />
      {:else if section === "notifications"}<Notifications />
      {:else if section === "usage"}<Usage />
      {:else if section === "users"}<People by="user" />
      {:else if section === "projects"}<People by="project" />
      {:else if section !== ""}
        <Heading title="No such page" />
        <p>Try the search above, or <a href={link("/")}>the front page</a>.</p>
      {/if}
    {/key}
  {/if}
</main>

<style>
  main {
    max-width: 1440px;
    margin: 0 auto;
    padding: 20px 20px 48px;
    outline: none;
  }
  .skip {
    position: absolute;
    left: 8px;
    top: 8px;
    z-index: 20;
  }
  .skip:not(:focus) {
    transform: translateY(-200%);
  }
  @media (max-width: 900px) {
    main {
      padding: 14px 12px 32px;
    }
  }
</style>
