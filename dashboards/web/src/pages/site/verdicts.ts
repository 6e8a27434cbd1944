/** The words, the symbol and the pill's class for each verdict on a site's health. */
export const VERDICTS = {
  good: { label: "Healthy", symbol: "✓", pill: "good" },
  degraded: { label: "Degraded", symbol: "!", pill: "warn" },
  bad: { label: "Failing", symbol: "✕", pill: "bad" },
  unknown: { label: "Not known", symbol: "?", pill: "" },
} as const;
