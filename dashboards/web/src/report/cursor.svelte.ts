// The time cursor shared by all charts on a page.

class Cursor {
  at = $state<number | null>(null);
  /** The time at which the current drag started. */
  from = $state<number | null>(null);
}

export const cursor = new Cursor();
