// Live queries, which rerun when their variables change and poll while the page is visible.

import type { TadaDocumentNode } from "gql.tada";
import { Unreachable, ask, messageOf } from "./client.svelte";

export class Live<R> {
  data = $state.raw<R | undefined>();
  error = $state<string | null>(null);
  /** True while `data` still belongs to the previous URL. */
  isOutdated = $state(false);
  /** Increment to refetch immediately. */
  round = $state(0);
}

/**
 * Returns the delay before the next poll. Slow responses lengthen the delay, more so if `pace` is 15 or more. All
 * values are in seconds.
 */
function pause(pace: number, took: number): number {
  return Math.max(pace, 10 * took, pace >= 15 ? Math.min(30 * took, 120) : 0);
}

/** Calls `work` now, and again after a delay each time it finishes. Returns a function that stops the loop. */
export function repeat(seconds: number | (() => number), work: (signal: AbortSignal) => Promise<void>): () => void {
  const stop = new AbortController();
  let timer: ReturnType<typeof setTimeout>;
  const again = (): void => {
    if (document.hidden) document.addEventListener("visibilitychange", again, { once: true, signal: stop.signal });
    else void run();
  };
  const run = async (): Promise<void> => {
    const began = performance.now();
    await work(stop.signal);
    if (!stop.signal.aborted)
      timer = setTimeout(
        again,
        1000 * pause(typeof seconds === "number" ? seconds : seconds(), (performance.now() - began) / 1000),
      );
  };
  void run();
  return () => {
    stop.abort();
    clearTimeout(timer);
  };
}

/** The polling interval in seconds, or a function that computes it from the last response. */
type Pace<R> = number | ((data: NoInfer<R> | undefined) => number);

/** Polls a GraphQL query. No request is sent while `variables` returns null. */
export function live<R, V>(
  query: TadaDocumentNode<R, V>,
  variables: () => NoInfer<V> | null,
  seconds: Pace<R> = 10,
): Live<R> {
  return liveCall((wanted: V, signal) => ask(query, wanted, signal), variables, seconds);
}

/** Polls any request function. No request is sent while `variables` returns null. */
export function liveCall<V, R>(
  request: (variables: V, signal: AbortSignal) => Promise<R>,
  variables: () => V | null,
  seconds: Pace<R>,
): Live<R> {
  const result = new Live<R>();
  const key = $derived(JSON.stringify(variables()));
  let answered = location.href;
  $effect(() => {
    const [wanted] = [JSON.parse(key) as V | null, result.round];
    if (wanted === null) return;
    // Dim the data only if the URL changed: variables also change as the clock advances.
    result.isOutdated = answered !== location.href;
    return repeat(
      () => (typeof seconds === "number" ? seconds : seconds(result.data)),
      async (signal) => {
        try {
          [result.data, result.error] = [await request(wanted, signal), null];
        } catch (error) {
          if (signal.aborted) return;
          if (result.isOutdated || !(error instanceof Unreachable)) result.data = undefined;
          result.error = messageOf(error);
        }
        [result.isOutdated, answered] = [false, location.href];
      },
    );
  });
  return result;
}
