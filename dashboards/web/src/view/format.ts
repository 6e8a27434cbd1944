// Formats quantities. An unknown value is shown as a dash, never as zero.

export type Maybe = number | null | undefined;
export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const fine = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

function known(format: (value: number) => string): (value: Maybe) => string {
  return (value) => (value == null ? UNKNOWN : format(value));
}

export const count = known((value) => whole.format(value));
export const compact = known((value) => brief.format(value));
/** Formats a whole number, but keeps two significant digits below 10. */
export const amount = known((value) => (Math.abs(value) < 10 ? fine : whole).format(value));
export const hours = known((seconds) => amount(seconds / 3600));

/** Formats a fraction as a percentage. Values that would only round to 0% or 100% show as "<1%" or ">99%". */
export const percent = known((share) => {
  const rounded = Math.round(share * 100);
  if (rounded === 0 && share > 0) return "<1%";
  return rounded === 100 && share < 1 ? ">99%" : `${rounded}%`;
});

export const bytes = known((value) => {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log2(Math.abs(value)) / 10)));
  const scaled = value / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

/** Formats a value in a metric's unit to three significant digits, as the gateway's reports do: `63.2 GB/s`. */
export function quantity(value: Maybe, unit: string): string {
  if (value == null || unit === "B") return bytes(value);
  const hasPrefixes = ["B/s", "FLOP/s", "Hz", "W", "Wh", "J"].includes(unit);
  const power = hasPrefixes ? Math.min(5, Math.max(0, Math.floor(Math.log10(Math.abs(value) / 0.9995) / 3))) : 0;
  const scaled = value / 1000 ** power;
  return `${Math.abs(scaled) >= 1000 ? whole.format(scaled) : Number(scaled.toPrecision(3))} ${["", "k", "M", "G", "T", "P"][power]}${unit}`.trimEnd();
}

export function inUnit(unit: string): (value: Maybe) => string {
  return (value) => quantity(value, unit);
}

export const duration = known((exact) => {
  const seconds = Math.round(exact);
  const parts = (large: number, largeUnit: string, small: number, smallUnit: string): string => {
    const rest = Math.floor((seconds % large) / small);
    return `${Math.floor(seconds / large)} ${largeUnit}${rest > 0 ? ` ${rest} ${smallUnit}` : ""}`;
  };
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return parts(60, "min", seconds < 600 ? 1 : Infinity, "s");
  return seconds < 172_800 ? parts(3600, "h", 60, "min") : parts(86_400, "d", 3600, "h");
});

/** Formats a duration in a single unit, for an age or an estimate. */
export function roughly(seconds: number): string {
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

export function counted(number: number, noun: string): string {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function sentence(text: string): string {
  // Identifiers such as cmsRun are not capitalized.
  return /^[a-z]+[A-Z_]/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1);
}

/** Like `sentence`, and adds a full stop if there is none. */
export function fullSentence(text: string): string {
  return sentence(text).replace(/[^.?]$/, "$&.");
}

export function exit({
  exitCode,
  alternativeExitCode,
  signal,
}: {
  exitCode: Maybe;
  alternativeExitCode?: Maybe;
  signal: Maybe;
}): string {
  if (alternativeExitCode != null) return `${exitCode} or ${alternativeExitCode}`;
  return exitCode != null ? String(exitCode) : signal != null ? `signal ${signal}` : UNKNOWN;
}
