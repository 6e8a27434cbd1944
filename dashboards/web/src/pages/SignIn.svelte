<script lang="ts">
  import { gateway, messageOf } from "../api/client.svelte";
  import { keepReturnPage } from "../api/return-page";
  import { session, signInAtProvider, signInWithToken } from "../api/session.svelte";
  import Field from "../parts/Field.svelte";
  import Form, { FieldError } from "../parts/Form.svelte";
  import Heading from "../parts/Heading.svelte";
  import PasswordForm from "../parts/PasswordForm.svelte";
  import Problem from "../parts/Problem.svelte";
  import { route } from "../view/route.svelte";

  $effect(() => {
    if (route.path !== "/") keepReturnPage(route.path + route.url.search);
  });

  async function submitToken(form: FormData): Promise<void> {
    const token = String(form.get("token")).trim();
    if (!/^[!-~]+$/.test(token))
      throw new FieldError("token", "a token has no spaces or special characters: copy it again");
    try {
      await signInWithToken(token);
    } catch (error) {
      throw new FieldError("token", messageOf(error));
    }
  }
</script>

<div class="surface stack">
  <Heading title="Sign in" />
  <Problem problem={session.problem ?? gateway.refusal} />
  {#if session.ways?.provider}<button class="primary" data-once onclick={signInAtProvider}>
      Sign in with {session.ways.provider}
    </button>{/if}
  {#if session.ways?.hasDirectory}<PasswordForm />{/if}
  <section class="stack tight">
    <h2>With a sign-in link</h2>
    <p class="quiet">Run this command where you submit jobs, and open the link that it prints:</p>
    <code>gridscope open --url {location.origin}</code>
  </section>
  <Form action="Sign in" label="With a token" save={submitToken}>
    <Field
      label="Or paste a token"
      name="token"
      type="password"
      autocomplete="off"
      required
      ifMissing="Paste a token."
    />
  </Form>
  {#if location.protocol === "https:"}<p class="fine">
      If your browser has a grid certificate, you are signed in automatically.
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
</style>
