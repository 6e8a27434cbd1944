export interface Series {
  label: string;
  colour: string;
  /** Null is a gap. */
  values: (number | null)[];
  /** The jobs behind one value. */
  href?: (index: number) => string;
}

/** Where a value lies on the horizontal axis. A point has the same two ends. */
export type Span = [from: number, to: number];

/** Each series' lower and upper edge, when they are piled up. */
export function stacked(series: Series[]): Span[][] {
  const tops: number[] = [];
  return series.map(({ values }) =>
    values.map((value, index) => [tops[index] ?? 0, (tops[index] = (tops[index] ?? 0) + (value ?? 0))]),
  );
}
