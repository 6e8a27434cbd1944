import { session } from "../../api/session.svelte";

/** Returns the text for an empty list of the jobs at some sites or origins. It says so if jobs may be hidden. */
export function noJobs(state: "waiting" | "running", places: string[]): string {
  if (places.every((place) => session.seesAll(place))) return `No job is ${state}.`;
  return `You may not see other people's jobs here. None of the jobs that you may see is ${state}.`;
}
