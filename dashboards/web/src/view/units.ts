// Converts the gateway's base units to those of tables and their CSV files. An unknown value stays unknown.

import type { Maybe } from "./format";

function dividedBy(divisor: number): (value: Maybe) => number | null {
  return (value) => (value == null ? null : value / divisor);
}

export const inHours = dividedBy(3600);
export const inKilowattHours = dividedBy(3.6e6);
export const inKilograms = dividedBy(1000);
