// A panel's time range and automatic interval.

const UNITS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 };

/** Grafana's rounded intervals, from one minute up. Each key is used for raw intervals below its value. */
const LIMITS = Object.entries({
  "1m": "90s",
  "2m": "210s",
  "5m": "450s",
  "10m": "750s",
  "15m": "1050s",
  "20m": "25m",
  "30m": "45m",
  "1h": "90m",
  "2h": "150m",
  "3h": "270m",
  "6h": "9h",
  "12h": "1d",
  "1d": "1w",
  "1w": "3w",
  "30d": "6w",
});

function millis(text) {
  const [, count, unit] = /^(\d+)([smhdw])$/.exec(text) ?? [];
  if (!unit) throw new Error(`cannot read the duration ${text}`);
  return count * UNITS[unit];
}

export function panelRange({ timeFrom, timeShift }, { from, to }) {
  if (timeShift) throw new Error("timeShift is not supported");
  if (!timeFrom) return { from, to };
  if (!/^\d+y$/.test(timeFrom)) return { from: to - millis(timeFrom), to };
  const date = new Date(to);
  return { from: date.setUTCFullYear(date.getUTCFullYear() - parseInt(timeFrom)), to };
}

/** Returns the interval that Grafana would choose for the panel, in milliseconds. */
export function autoInterval({ title, maxDataPoints, interval }, { from, to }) {
  if (!maxDataPoints) throw new Error(`${title} needs maxDataPoints, or its interval depends on the screen`);
  if (!interval || millis(interval) < UNITS.m) throw new Error(`${title} needs a least interval of a minute or more`);
  const [rounded] = LIMITS.find(([, limit]) => (to - from) / maxDataPoints < millis(limit)) ?? ["365d"];
  return Math.max(millis(rounded), millis(interval));
}
