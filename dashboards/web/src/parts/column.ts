import type { Snippet } from "svelte";
import type { Maybe } from "../view/format";

export interface Column<Row> {
  label: string;
  /** The value used for sorting and export. */
  value: (row: Row) => string | Maybe;
  /** The value used for sorting, if `value` does not have the right order. */
  sortBy?: (row: Row) => Maybe;
  /** Formats the value, and marks the column as numeric. */
  format?: (value: Maybe) => string;
  /** The text to show instead of the value. */
  text?: (row: Row) => string;
  href?: (row: Row) => string | undefined;
  /** The cell's severity, as [CSS class, symbol, label]. */
  level?: (row: Row) => readonly [string, string, string] | undefined;
  cell?: Snippet<[Row]>;
  /**
   * The column's CSV header, with its unit. Null omits the column from the CSV and marks it as a graphic, which fills
   * the spare width.
   */
  exportAs?: string | null;
  /** Keeps the column from filling the spare width even if `exportAs` is null. */
  isNarrow?: boolean;
}
