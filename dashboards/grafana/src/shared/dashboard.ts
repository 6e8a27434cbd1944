// The layout, links and settings common to all dashboards.

import {
  DashboardBuilder,
  DashboardCursorSync,
  type Dashboard,
  type DashboardLinkBuilder,
  type QueryVariableBuilder,
} from "@grafana/grafana-foundation-sdk/dashboard";
import { PAGES, carried, toDashboard, uid, type Page } from "./links.js";
import type { PanelBuilder } from "./panel.js";

const GRID_WIDTH = 24;

interface Spec {
  about: string;
  range: string;
  refresh: string;
  variables: QueryVariableBuilder[];
  webApp: DashboardLinkBuilder;
  /** The panels of a row share its width evenly. */
  rows: { height: number; panels: PanelBuilder[] }[];
}

export function dashboard(page: Page, { about, range, refresh, variables, webApp, rows }: Spec): Dashboard {
  const names = variables.map((variable) => variable.build().name);
  const others = (Object.keys(PAGES) as Page[]).filter((other) => other !== page);
  const links = others.map((other) =>
    toDashboard(other, ...PAGES[other].takes.filter((name) => names.includes(name)).map(carried)),
  );
  const builder = new DashboardBuilder(PAGES[page].title)
    .uid(uid(page))
    .description(about)
    .tags(["gridscope"])
    .time({ from: `now-${range}`, to: "now" })
    .refresh(refresh)
    .tooltip(DashboardCursorSync.Crosshair)
    .variables(variables)
    .links([...links, webApp]);
  let id = 0;
  for (const { height, panels } of rows) {
    const edge = (at: number): number => Math.round((GRID_WIDTH * at) / panels.length);
    panels.forEach((panel, at) =>
      builder.withPanel(
        panel
          .id(++id)
          .height(height)
          .span(edge(at + 1) - edge(at)),
      ),
    );
  }
  return builder.build();
}
