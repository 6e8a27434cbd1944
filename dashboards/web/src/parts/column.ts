import type { Snippet } from "svelte";
import type { Maybe } from "../view/format";

export interface Column<Row> {
  label: string;
  /** What is sorted by and exported. */
  value: (row: Row) => string | Maybe;
  /** Makes it a column of numbers. */
  format?: (value: Maybe) => string;
  /** How to show it, if not as its value. */
  text?: (row: Row) => string;
  href?: (row: Row) => string | undefined;
  /** A class that colours it, a mark, and the same in words. */
  level?: (row: Row) => readonly [string, string, string] | undefined;
  cell?: Snippet<[Row]>;
  /** Its name in the export, with its unit. Null leaves it out, and makes it a picture that takes the spare width. */
  exportAs?: string | null;
  /** It takes no spare width even so. */
  isNarrow?: boolean;
}
