// Requests that change something. They never run twice at once, and keep their error for the page to show.

import { messageOf } from "./client.svelte";

export class Action {
  isBusy = $state(false);
  problem = $state<string | null>(null);

  /** Runs `work`, unless an earlier call is still running. */
  async run(work: () => Promise<unknown>): Promise<void> {
    if (this.isBusy) return;
    this.isBusy = true;
    this.problem = null;
    try {
      await work();
    } catch (error) {
      this.problem = messageOf(error);
    }
    this.isBusy = false;
  }
}

// A fast gateway responds between the two clicks of a double click. The second click would then repeat the action, or
// hit whatever lay under the closed dialog. So it is dropped if the first one was on an element with `data-once`.
let wasOnActionButton = false;
addEventListener(
  "click",
  (event) => {
    if (event.detail <= 1) {
      wasOnActionButton = event.target instanceof Element && event.target.closest("[data-once]") !== null;
    } else if (wasOnActionButton) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);
