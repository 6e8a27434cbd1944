// The fields by which usage can be grouped.

import { route } from "./route.svelte";

export const GROUPINGS = {
  site: "Site",
  partition: "Partition",
  qos: "QOS",
  application: "Application",
  project: "Project",
  user: "User",
  group: "Group",
  vo: "VO",
};
export type Grouping = keyof typeof GROUPINGS;
export const ALL_GROUPINGS = Object.keys(GROUPINGS) as Grouping[];

/** The number of fields that the gateway groups by at most. */
export const MAX_GROUPINGS = 6;

/** Returns the groupings in the URL parameter `name`, without repeats and unknown names. */
export function groupingsIn(name: string): Grouping[] {
  const values = [...new Set(route.params.getAll(name))];
  return values.filter((value): value is Grouping => Object.hasOwn(GROUPINGS, value));
}

/** Names groupings within a sentence, such as `site, QOS and user`. */
export function groupingNames(groupings: readonly Grouping[]): string {
  const labels = groupings.map((grouping) => GROUPINGS[grouping]);
  const names = labels.map((label) => (label === label.toUpperCase() ? label : label.toLowerCase()));
  return new Intl.ListFormat("en-GB").format(names);
}
