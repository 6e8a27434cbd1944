// Signing in and out.

import { go, route } from "../view/route.svelte";
import { ask, call, gateway, messageOf } from "./client.svelte";
import { graphql, type ResultOf } from "./graphql";
import { forgetReturnPage, returnPage } from "./return-page";
import { hasSession, keepSession, onSessionFromOtherTab } from "./session-key";

const ME = graphql(`
  {
    me {
      subject
      user
      roles
      mayWrite
      grants {
        role
        sites
      }
    }
  }
`);
const DEPARTURE = "gridscope-login";

interface Ways {
  provider: string | null;
  hasDirectory: boolean;
  hasCertificate: boolean;
  simulation: { guide: { title: string; page: string }[] | null } | null;
}

class Session {
  isKnown = $state(false);
  ways = $state.raw<Ways | null>(null);
  me = $state.raw<ResultOf<typeof ME>["me"] | null>(null);
  /** Why signing in failed. */
  problem = $state<string | null>(null);

  has(...roles: NonNullable<Session["me"]>["roles"]): boolean {
    return roles.some((role) => this.me?.roles.includes(role));
  }

  /** Whether the user may see every job at `site`, or at all sites if `site` is omitted. */
  seesAll(site?: string): boolean {
    return this.has("admin", "support") || (this.me?.grants.some((grant) => grant.sites.includes(site ?? "")) ?? false);
  }

  /** Whether the user is a manager who may see everyone's totals, but not everyone's jobs. */
  seesOnlyTotals(): boolean {
    return this.has("manager") && !this.seesAll();
  }

  /** Whether the user may change the settings of `site`, which include the budgets of the origin with that name. */
  mayEdit(site: string): boolean {
    if (!this.me?.mayWrite) return false;
    return this.has("admin") || this.me.grants.some(({ role, sites }) => role === "siteAdmin" && sites.includes(site));
  }
}

export const session = new Session();

/** Returns the path to open after login, which is always a page of this app. */
function ownPage(wanted: string | null | undefined): string {
  const url = new URL(wanted ?? "/", location.origin);
  return url.origin === location.origin && url.pathname !== "/login"
    ? url.pathname.replace(/^\/+/, "/") + url.search
    : "/";
}

async function begin(claim: object, headers: Record<string, string> = {}): Promise<void> {
  keepSession((await call<{ session: string }>("POST", "/session", claim, { headers })).session);
}

async function identify(): Promise<void> {
  session.me = (await ask(ME, {})).me;
  gateway.refusal = null;
  session.problem = null;
  forgetReturnPage();
}

/** Removes the code of a one-time link or of the identity provider from the URL, and exchanges it for a session. */
async function arrive(): Promise<void> {
  const [link, answer] = [new URLSearchParams(location.hash.slice(1)), route.params];
  const left = JSON.parse(sessionStorage.getItem(DEPARTURE) ?? "null") as {
    state: string;
    verifier: string;
    next: string;
  } | null;
  sessionStorage.removeItem(DEPARTURE);
  go(ownPage(link.get("next") ?? left?.next ?? returnPage()), { replace: true });
  if (link.has("code")) {
    await begin({ code: link.get("code") });
  } else if (answer.has("state")) {
    if (answer.get("state") !== left?.state) throw new Error("this login was not begun here: sign in again");
    if (!answer.has("code"))
      throw new Error(`the provider refused: ${answer.get("error_description") ?? answer.get("error")}`);
    await begin({ code: answer.get("code"), verifier: left.verifier });
  }
}

async function attempt(action: () => Promise<void>): Promise<void> {
  await action().catch((error: unknown) => (session.problem = messageOf(error)));
}

export async function start(): Promise<void> {
  session.isKnown = false;
  await attempt(async () => {
    session.ways = await call<Ways>("GET", "/session");
    if (route.path === "/login") await attempt(arrive);
    if (hasSession()) await identify().catch(forget);
    if (!session.me && session.ways.hasCertificate) await identify();
  });
  session.isKnown = true;
}

onSessionFromOtherTab(() => {
  if (!session.me || gateway.refusal !== null) void attempt(identify);
});

function forget(error: unknown): void {
  if (gateway.refusal !== null) keepSession(null);
  session.problem ??= messageOf(error);
}

/** Signs in with a pasted token. Throws on failure, so that the form can show the error. */
export async function signInWithToken(token: string): Promise<void> {
  session.problem = null;
  await begin({}, { authorization: `Bearer ${token.trim()}` });
  await identify();
}

/** Signs in at the gateway's LDAP directory. Throws on failure, so that the form can show the error. */
export async function signInWithPassword(user: string, password: string): Promise<void> {
  session.problem = null;
  await begin({ user, password });
  await identify();
}

export function signInAtProvider(): Promise<void> {
  return attempt(async () => {
    const { url, ...kept } = await call<{ url: string }>("POST", "/session/provider", {});
    sessionStorage.setItem(DEPARTURE, JSON.stringify({ ...kept, next: location.pathname + location.search }));
    location.assign(url);
  });
}

export async function signOut(): Promise<void> {
  const failure = await call("DELETE", "/session").then(() => null, messageOf);
  keepSession(null);
  if (failure === null) return location.assign("/");
  session.me = null;
  session.problem = `this browser is signed out, but the gateway could not end the session, which lasts until it expires (${failure})`;
}
