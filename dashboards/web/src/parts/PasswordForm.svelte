<!-- Signs in with a name and a password from the gateway's LDAP directory. -->
<script lang="ts">
  import { signInWithPassword } from "../api/session.svelte";
  import Field from "./Field.svelte";
  import Form from "./Form.svelte";

  const signIn = (form: FormData) => signInWithPassword(String(form.get("username")), String(form.get("password")));
</script>

<Form action="Sign in" label="With your account" save={signIn}>
  <h2>With your account</h2>
  <Field
    label="User name"
    name="username"
    autocomplete="username"
    autocapitalize="none"
    spellcheck="false"
    required
    ifMissing="Enter your user name."
  />
  <Field
    label="Password"
    name="password"
    type="password"
    autocomplete="current-password"
    required
    ifMissing="Enter your password."
  />
</Form>
