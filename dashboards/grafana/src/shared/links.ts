// Links to the dashboards and to the web app.

import { DashboardLinkBuilder, DashboardLinkType, type DashboardLink } from "@grafana/grafana-foundation-sdk/dashboard";
import type { Variable } from "./variables.js";

/** Replaced by the gateway's address when the dashboards are installed. */
const WEB_APP = "__GRIDSCOPE_URL__";

export type Page = "my-tasks" | "task" | "held" | "sites" | "site" | "nodes" | "utilization";

/** `takes` are the variables that follow a viewer there from another dashboard. */
export const PAGES: Record<Page, { title: string; takes: Variable[] }> = {
  "my-tasks": { title: "My tasks", takes: ["user"] },
  task: { title: "Task detail", takes: ["user"] },
  held: { title: "Why held", takes: ["user", "task", "site"] },
  sites: { title: "Site status board", takes: ["vo"] },
  site: { title: "Site health", takes: [] },
  nodes: { title: "Nodes and GPUs", takes: [] },
  utilization: { title: "Utilization", takes: ["site", "vo"] },
};

/** The time range, as a dashboard's parameters and as the web app's. */
export const SAME_RANGE = "${__url_time_range}";
export const SAME_PERIOD = "since=${__from:date:seconds}&until=${__to:date:seconds}";
/** The web app's parameters for failed attempts. */
export const FAILED_ATTEMPTS = "retries=all&state=failed&state=retrying&probes=none";

export function uid(page: Page): string {
  return `gridscope-${page}`;
}

/** The value in the clicked row, under this column title. */
export function cell(title: string): string {
  return `\${__data.fields["${title}"]:percentencode}`;
}

/** The value of a variable that has only one. */
export function chosen(name: Variable): string {
  return `\${${name}:percentencode}`;
}

/** The parameters that give another dashboard's variable the same values. */
export function carried(name: Variable): string {
  return `\${${name}:queryparam}`;
}

/** The SDK's default would tuck every link away in a menu. */
class PlainLinkBuilder extends DashboardLinkBuilder {
  override build(): DashboardLink {
    const built = super.build();
    delete built.placement;
    return built;
  }
}

function link(title: string, path: string, params: string[]): DashboardLinkBuilder {
  return new PlainLinkBuilder(title)
    .type(DashboardLinkType.Link)
    .url(params.length > 0 ? `${path}?${params.join("&")}` : path);
}

export function toDashboard(page: Page, ...params: string[]): DashboardLinkBuilder {
  return link(PAGES[page].title, `/d/${uid(page)}`, params).icon("dashboard");
}

export function toWebApp(title: string, path: string, ...params: string[]): DashboardLinkBuilder {
  return link(title, WEB_APP + path, params)
    .icon("external link")
    .targetBlank(true);
}
