// Sends requests to the gateway, and tracks the data freshness and session status from its responses.

import { print } from "@0no-co/graphql.web";
import type { TadaDocumentNode } from "gql.tada";
import { viewedAccount } from "../view/route.svelte";
import { sessionHeaders } from "./session-key";

interface Freshness {
  complete: boolean;
  damagedRecords: number;
  expiredBefore: string | null;
  usageExpiredBefore: string | null;
  sources: { origin: string; scheduler: string; asOf: string | null; live: boolean; stale: boolean }[];
}

class Gateway {
  freshness = $state.raw<Freshness | null>(null);
  /** Why the credential was refused. */
  refusal = $state<string | null>(null);
  /** When the gateway became unreachable, in Unix seconds. */
  awaySince = $state<number | null>(null);
}

export const gateway = new Gateway();

interface Answer {
  data?: unknown;
  errors?: { message: string }[];
  extensions?: { freshness?: Freshness };
}

export class Unreachable extends Error {}

export async function call<T>(method: string, path: string, body?: unknown, options: RequestInit = {}): Promise<T> {
  const headers = { "content-type": "application/json", ...sessionHeaders(), ...options.headers };
  const response = await fetch(path, {
    ...options,
    method,
    headers,
    body: body instanceof Blob ? body : JSON.stringify(body),
  }).catch(() => null);
  const answer = (await response?.json().catch(() => null)) as (Answer & T) | null | undefined;
  options.signal?.throwIfAborted();
  if (!response || !answer) {
    gateway.awaySince ??= Date.now() / 1000;
    throw new Unreachable("the gateway does not answer");
  }
  gateway.awaySince = null;
  gateway.freshness = answer.extensions?.freshness ?? gateway.freshness;
  const problem = answer.errors?.[0]?.message;
  if (problem === undefined) return answer;
  if (response.status === 401 && path === "/graphql") gateway.refusal = problem;
  throw new Error(problem);
}

export async function ask<R, V>(
  query: TadaDocumentNode<R, V>,
  variables: NoInfer<V>,
  signal?: AbortSignal,
): Promise<R> {
  const extensions = viewedAccount ? { viewAs: viewedAccount } : undefined;
  return (await call<{ data: R }>("POST", "/graphql", { query: print(query), variables, extensions }, { signal })).data;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
