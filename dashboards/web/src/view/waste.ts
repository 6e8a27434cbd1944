import { amount } from "./format";

/** Formats waste as `12 core-hours and 3 GPU-hours`. Returns an empty string if the waste is negligible. */
export function waste({
  wastedCoreHours,
  wastedGpuHours,
}: {
  wastedCoreHours: number | null;
  wastedGpuHours: number | null;
}): string {
  const parts = [
    [wastedCoreHours ?? 0, "core-hours"],
    [wastedGpuHours ?? 0, "GPU-hours"],
  ] as const;
  return parts
    .filter(([hours]) => hours >= 0.05)
    .map(([hours, unit]) => `${amount(hours)} ${unit}`)
    .join(" and ");
}
