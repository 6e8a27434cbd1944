// Describes and identifies the causes that the `why` query returns.

import type { Cause } from "../api/fragments";
import { count, counted } from "./format";
import { BLAME } from "./states";

export function stopsJobs({ kind, fault, currentJobs }: Cause): boolean {
  return fault && currentJobs > 0 && kind !== "usage";
}

/** Returns a short label, such as `Exit code 8002` or `Hold 13/2`. */
export function causeLabel({ kind, code, subcode, signal }: Cause): string {
  if (kind === "failure") return code !== null ? `Exit code ${code}` : signal !== null ? `Signal ${signal}` : "Failed";
  if (kind === "hold") return code === null ? "Held" : `Hold ${code}/${subcode ?? 0}`;
  return { removal: "Removed", eviction: "Evicted", waiting: "Waiting", manager: "DAGMan", usage: "Usage" }[kind];
}

/** Returns the program's error line. A hold without one has the scheduler's reason, which names the file or limit. */
export function errorLine({ kind, fault, error, errorLocation, reason }: Cause): string | null {
  if (error === null) return kind === "hold" && fault ? reason : null;
  return errorLocation === null || error.includes(errorLocation) ? error : `${error} (in ${errorLocation})`;
}

/** Says whose fault a cause is. Returns null if nothing went wrong, or if no verdict was attempted. */
export function culprit({ fault, blame, confidence, site, host }: Cause): string | null {
  if (!fault) return null;
  if (blame === "unknown") return confidence === null ? null : "Whose fault: unknown";
  const place = blame === "site" ? site : blame === "node" ? host : null;
  const isCertain = confidence === "clear" || confidence === "recorded";
  return `${isCertain ? "At fault" : "Likely at fault"}: ${BLAME[blame]}${place ? ` ${place}` : ""}`;
}

/** Says how many jobs a cause affected. */
export function extent({ jobs, attempts, currentJobs }: Cause): string {
  const current = currentJobs === 0 ? "none" : count(currentJobs);
  const inAttempts = attempts > jobs ? ` in ${counted(attempts, "attempt")}` : "";
  return `${counted(jobs, "job")}${inAttempts}${currentJobs < jobs ? `, ${current} still affected` : ""}`;
}

type Identity = Pick<
  Cause,
  "kind" | "code" | "subcode" | "signal" | "errorTemplate" | "meaning" | "blame" | "site" | "host"
>;

function digest({ kind, code, subcode, signal, errorTemplate, meaning, blame, site, host }: Identity): string {
  const place = blame === "site" ? site : blame === "node" ? host : null;
  let hash = 0;
  for (const character of JSON.stringify([kind, code, subcode, signal, errorTemplate, meaning, blame, place]))
    hash = (Math.imul(hash, 31) + character.charCodeAt(0)) >>> 0;
  return hash.toString(36);
}

/**
 * Returns the value of the URL parameter `cause` for each of a task's causes. A key does not depend on the ranking,
 * which changes while the task runs, except among causes that look the same.
 */
export function causeKeys(causes: Identity[]): string[] {
  const digests = causes.map(digest);
  return digests.map((key, index) => {
    const earlier = digests.slice(0, index).filter((other) => other === key).length;
    return earlier === 0 ? key : `${key}-${earlier}`;
  });
}
