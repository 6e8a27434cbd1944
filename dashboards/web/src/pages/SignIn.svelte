<script lang="ts">
  import { gateway } from "../api/client.svelte";
  import { session, signInAtProvider, signInWithToken } from "../api/session.svelte";
  import Heading from "../parts/Heading.svelte";
  import PasswordForm from "../parts/PasswordForm.svelte";
  import Prose from "../parts/Prose.svelte";
  import { sentence } from "../view/format";

  let token = $state("");
  const problem = $derived(session.problem ?? gateway.refusal);

  function onsubmit(event: SubmitEvent): void {
    event.preventDefault();
    void signInWithToken(token);
  }
</script>

<div class="surface stack">
  <Heading title="Sign in" />
  {#if problem}<p class="note bad" role="alert"><Prose text={sentence(problem)} /></p>{/if}
  {#if session.ways?.provider}<button class="primary" onclick={signInAtProvider}>
      Sign in with {session.ways.provider}
    </button>{/if}
  {#if session.ways?.hasDirectory}<PasswordForm />{/if}
  <section class="stack tight">
    <h2>With your grid proxy or token</h2>
    <p class="quiet">Run this where you submit jobs, and open the link that it prints:</p>
    <code>gridscope open --url {location.origin}</code>
  </section>
  <form class="stack tight" {onsubmit}>
    <h2><label for="token">Or paste a token</label></h2>
    <div class="row">
      <input id="token" type="password" bind:value={token} required autocomplete="off" /><button>Sign in</button>
    </div>
  </form>
  {#if location.protocol === "https:"}<p class="fine">
      A grid certificate in your browser signs you in by itself.
    </p>{/if}
</div>

<style>
  .surface {
    width: min(100%, 480px);
    margin: 8vh auto 0;
    padding: 24px;
    gap: 20px;
  }
  code {
    padding: 8px 10px;
    user-select: all;
  }
  input {
    flex: 1;
  }
</style>
