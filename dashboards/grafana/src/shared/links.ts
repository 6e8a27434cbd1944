// Links to the dashboards and to the web app.

import { DashboardLinkBuilder, DashboardLinkType, type DashboardLink } from "@grafana/grafana-foundation-sdk/dashboard";
import type { Variable } from "./variables.js";

/** Replaced by the gateway's address when the dashboards are installed. */
const WEB_APP = "__GRIDSCOPE_URL__";

export type Page = "my-tasks" | "task" | "held" | "sites" | "site" | "nodes" | "utilization";

/** The dashboards. `takes` lists the variables whose values are passed on by a link from another dashboard. */
export const PAGES: Record<Page, { title: string; takes: Variable[] }> = {
  "my-tasks": { title: "My tasks", takes: ["user"] },
  task: { title: "Task detail", takes: ["user"] },
  held: { title: "Why held", takes: ["user", "task", "site"] },
  sites: { title: "Site status board", takes: ["vo"] },
  site: { title: "Site health", takes: [] },
  nodes: { title: "Nodes and GPUs", takes: [] },
  utilization: { title: "Utilization", takes: ["site", "vo"] },
};

/** URL parameters that pass on the current time range: `SAME_RANGE` to a dashboard, `SAME_PERIOD` to the web app. */
export const SAME_RANGE = "${__url_time_range}";
export const SAME_PERIOD = "since=${__from:date:seconds}&until=${__to:date:seconds}";
/** The web app's parameters for failed attempts. */
export const FAILED_ATTEMPTS = "retries=all&state=failed&state=retrying&probes=none";

export function uid(page: Page): string {
  return `gridscope-${page}`;
}

/** A link placeholder for the clicked row's value in the column with this title. */
export function cell(title: string): string {
  return `\${__data.fields["${title}"]:percentencode}`;
}

/** A link placeholder for the value of a single-value variable. */
export function chosen(name: Variable): string {
  return `\${${name}:percentencode}`;
}

/** A link placeholder for the URL parameters that pass a variable's values to another dashboard. */
export function carried(name: Variable): string {
  return `\${${name}:queryparam}`;
}

/** A link builder that omits `placement`, because the SDK's default would move every link into a menu. */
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
