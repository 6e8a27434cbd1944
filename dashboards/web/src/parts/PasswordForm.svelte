<!-- Signs in with a name and a password from the gateway's LDAP directory. -->
<script lang="ts">
  import { messageOf } from "../api/client.svelte";
  import { signInWithPassword } from "../api/session.svelte";
  import { sentence } from "../view/format";
  import Field from "./Field.svelte";

  let user = $state("");
  let password = $state("");
  let isBusy = $state(false);
  let problem = $state<string | null>(null);

  async function onsubmit(event: SubmitEvent): Promise<void> {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    problem = null;
    try {
      await signInWithPassword(user, password);
    } catch (error) {
      problem = messageOf(error);
    }
    isBusy = false;
  }
</script>

<form class="stack tight" aria-labelledby="with-password" {onsubmit}>
  <h2 id="with-password">With your account</h2>
  <Field
    label="User name"
    name="username"
    autocomplete="username"
    autocapitalize="none"
    spellcheck="false"
    required
    ifMissing="Enter your user name."
    bind:value={user}
  />
  <Field
    label="Password"
    name="password"
    type="password"
    autocomplete="current-password"
    required
    ifMissing="Enter your password."
    bind:value={password}
  />
  {#if problem}<p class="note bad" role="alert">{sentence(problem)}.</p>{/if}
  <button class="primary" aria-disabled={isBusy}>{isBusy ? "Signing in…" : "Sign in"}</button>
</form>

<style>
  button {
    margin-top: 6px;
  }
</style>
