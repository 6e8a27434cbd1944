// Prints the searches that Grafana's Elasticsearch data source sends for the dashboards in DIR.
//
//   node requests.mjs DIR '{"from": MS, "to": MS, "variables": {"NAME": ["VALUE"]}}'
//
// The time range is treated as a relative range that ends now, so panels' time overrides apply.

import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { panelBody, variableBody } from "./body.mjs";
import { autoInterval, panelRange } from "./time.mjs";
import { interpolator } from "./variables.mjs";

function request(name, source, body) {
  return { name, header: { search_type: "query_then_fetch", ignore_unavailable: true, index: source.uid }, body };
}

function requests(dashboard, given) {
  const variables = dashboard.templating?.list ?? [];
  const interpolate = interpolator(variables, given.variables ?? {});
  const ofVariables = variables
    .filter(({ type }) => type === "query")
    .map(({ name, datasource, query }) =>
      request(
        `${dashboard.title} / variable / ${name}`,
        datasource,
        variableBody(JSON.parse(query), given, interpolate),
      ),
    );
  const ofPanels = dashboard.panels.flatMap((panel) => {
    const range = panelRange(panel, given);
    const context = { range, interpolate, interval: () => autoInterval(panel, range) };
    return (panel.targets ?? []).map((target) =>
      request(
        `${dashboard.title} / ${panel.title} / ${target.refId}`,
        target.datasource ?? panel.datasource,
        panelBody(target, context),
      ),
    );
  });
  return [...ofVariables, ...ofPanels];
}

const [folder, givenText] = process.argv.slice(2);
if (!givenText) {
  console.error("usage: node requests.mjs DIR GIVEN_JSON");
  process.exit(2);
}
const given = JSON.parse(givenText);
if (![given.from, given.to].every(Number.isSafeInteger)) throw new Error("`from` and `to` must be whole milliseconds");
const files = readdirSync(folder)
  .filter((file) => file.endsWith(".json"))
  .sort();
console.log(
  JSON.stringify(
    files.flatMap((file) => requests(JSON.parse(readFileSync(join(folder, file), "utf8")), given)),
    null,
    2,
  ),
);
