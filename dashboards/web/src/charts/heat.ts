// The Viridis colour map, whose order stays readable with every kind of colour blindness.

export const HEAT = [
  "#440154",
  "#482878",
  "#3e4989",
  "#31688e",
  "#26828e",
  "#1f9e89",
  "#35b779",
  "#6ece58",
  "#b5de2b",
  "#fde725",
];

/** Returns the colour for a fraction from 0 to 1. */
export function heat(share: number): string {
  return HEAT[Math.max(0, Math.min(HEAT.length - 1, Math.floor(share * HEAT.length)))] ?? "#440154";
}
