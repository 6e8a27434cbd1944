// A query that follows its variables, and is asked again while its page is in view.

import type { TadaDocumentNode } from "gql.tada";
import { Unreachable, ask, messageOf } from "./client.svelte";

export class Live<R> {
  data = $state.raw<R | undefined>();
  error = $state<string | null>(null);
  /** The data answers the address before this one. */
  isOutdated = $state(false);
  /** Raised to ask again at once. */
  round = $state(0);
}

/** A slow answer is asked for less often, and more so if it is not urgent. All are seconds. */
function pause(pace: number, took: number): number {
  return Math.max(pace, 10 * took, pace >= 15 ? Math.min(30 * took, 120) : 0);
}

/** Calls `work` now, and again a while after each time that it is done. Returns how to stop. */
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

/** The seconds between two questions, which may depend on the last answer. */
type Pace<R> = number | ((data: NoInfer<R> | undefined) => number);

/** Nothing is asked while `variables` gives null. */
export function live<R, V>(
  query: TadaDocumentNode<R, V>,
  variables: () => NoInfer<V> | null,
  seconds: Pace<R> = 10,
): Live<R> {
  return liveCall((wanted: V, signal) => ask(query, wanted, signal), variables, seconds);
}

/** Likewise for any request. */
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
    // Variables also move with the clock, which is no reason to dim anything.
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
