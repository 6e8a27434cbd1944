// Checks an archived job's report against the job's data.json.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { card, given, isSound, number, open, rows, visit } from "./browser.mjs";

const read = (name) => readFileSync(`${given.folder}/${name}`);
const { jobId, startTime, duration } = JSON.parse(read("meta.json"));
const data = JSON.parse(existsSync(`${given.folder}/data.json`) ? read("data.json") : gunzipSync(read("data.json.gz")));
const seriesOf = (metric) =>
  data[metric].node.series.map(({ hostname, data }) => ({
    hostname,
    values: data.slice(0, Math.floor(duration / 60) + 1),
  }));
const known = (values) => values.filter((value) => value !== null);
const mean = (values) => known(values).reduce((sum, value) => sum + value, 0) / known(values).length;
const isNear = (shown, value) =>
  assert.ok(Math.abs(number(shown) - value) <= 0.0051 * Math.max(1, value), `${shown} is not ${value}`);

await visit({ token: given.token }, async (page) => {
  await open(page, `/jobs/${jobId}?mean-by-node.rows=100`);
  const footprint = Object.fromEntries((await rows(page, "Footprint")).map((row) => [row[0], row]));
  for (const [title, metric] of [
    ["Load", "cpu_load"],
    ["Memory bandwidth", "mem_bw"],
  ]) {
    const all = known(seriesOf(metric).flatMap(({ values }) => values));
    isNear(footprint[title][2], mean(all));
    isNear(
      footprint[title][3],
      all.reduce((a, b) => Math.max(a, b)),
    );
  }
  const [load, shown] = [seriesOf("cpu_load"), Object.fromEntries(await rows(page, "Mean by node"))];
  for (const { hostname, values } of load) {
    if (known(values).length > 0) isNear(shown[hostname], mean(values));
    else assert.equal(shown[hostname], "–");
  }
  await card(page, "Footprint")
    .getByRole("img", { name: /^Roofline/ })
    .waitFor();
  await isSound(page);

  // Around the first gap in a series, check that each sample is a point and that each gap breaks the line.
  const gapOf = ({ values }) =>
    values.findIndex(
      (value, at) => value === null && known(values.slice(0, at)).length > 0 && known(values.slice(at)).length > 0,
    );
  const node =
    load.find((series) => gapOf(series) > 0) ??
    load.find(({ values }) => values.includes(null) && known(values).length > 0);
  const from = Math.max(0, (gapOf(node) > 0 ? gapOf(node) : node.values.indexOf(null)) - 10);
  const part = node.values.slice(from, Math.min(from + 30, Math.floor(duration / 60)));
  await open(
    page,
    `/jobs/${jobId}?metric=load&hosts=${node.hostname}&since=${startTime + from * 60}&until=${startTime + (from + part.length) * 60 - 1}`,
  );
  const stretches = part.filter((value, at) => value !== null && part[at - 1] == null).length;
  const section = card(page, "CPU, load and memory");
  assert.equal((await section.locator("path.line").getAttribute("d")).split("M").length - 1, stretches);
  await section.getByRole("slider").focus();
  for (const value of part) {
    const said = (await section.getByRole("slider").getAttribute("aria-valuetext")).split(" ").at(-1);
    if (value === null) assert.equal(said, "–");
    else isNear(said, value);
    await page.keyboard.press("ArrowRight");
  }
});
