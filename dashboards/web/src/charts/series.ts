export interface Series {
  label: string;
  colour: string;
  /** Null is a gap. */
  values: (number | null)[];
  /** Returns the link to the jobs behind one value. */
  href?: (index: number) => string;
}

/** A value's extent on the horizontal axis. For a point, `from` equals `to`. */
export type Span = [from: number, to: number];

/** Returns the lower and upper edges of each series when the series are stacked. */
export function stacked(series: Series[]): Span[][] {
  const tops: number[] = [];
  return series.map(({ values }) =>
    values.map((value, index) => [tops[index] ?? 0, (tops[index] = (tops[index] ?? 0) + (value ?? 0))]),
  );
}
