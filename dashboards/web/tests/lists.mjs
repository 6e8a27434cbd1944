// Tests that the pages of tasks, jobs and holds show what was asked for, on a recorded pool and some made-up jobs.

import assert from "node:assert/strict";
import { card, click, csvFrom, given, isSound, listed, navigate, rows, says, visit, words } from "./browser.mjs";

const causeCards = (page) => page.getByRole("list", { name: "Causes" }).locator("> li");
const column = async (page, table, index) => (await rows(page, table)).map((row) => row[index]);

async function filterBy(page, label, text) {
  if (!(await page.getByLabel(label, { exact: true }).isVisible()))
    await page.getByRole("button", { name: "More filters" }).click();
  await page.getByLabel(label, { exact: true }).fill(text);
  await click(page.getByRole("button", { name: "Apply" }));
}

async function leadsWithTheAnswer(page) {
  for (const address of ["/jobs/10.0", "/tasks/10.0"]) {
    await navigate(page, address);
    const text = await words(page.locator("main"));
    const places = ["absent.root", "At fault: the input", "condor_release 10.0", "Scheduler"].map((part) =>
      text.indexOf(part),
    );
    assert.ok(places[0] >= 0, text);
    assert.deepEqual(
      places,
      places.toSorted((a, b) => a - b),
      text,
    );
    for (const part of ["absent.root", "At fault", "condor_release", "Copy"])
      assert.equal(text.split(part).length, 2, `"${part}" is said once in: ${text}`);
    const copy = card(page, "Why").getByRole("button", { name: "Copy" });
    assert.ok((await copy.boundingBox()).y < page.viewportSize().height, "the action is on the first screen");
    await copy.click();
    await page.getByRole("button", { name: "Copied" }).waitFor();
    assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "condor_release 10.0");
  }
}

async function namesKeepTheirEnds(page) {
  await navigate(page, "/jobs?origin=probes");
  const end = page.locator('[aria-rowindex="2"] [data-text="Higgs4l_newCuts"]');
  assert.ok(await end.evaluate(({ parentElement: tail }) => tail.scrollWidth <= tail.clientWidth + 1));
}

async function holdsNameTheirCauses(page) {
  await navigate(page, "/holds?range=all&origin=local&code=13&subcode=2");
  await says(causeCards(page), "Job 10.0 is held", "absent.root", "condor_release 10.0");
  await click(page.getByRole("link", { name: "Released or removed" }));
  assert.doesNotMatch(await words(causeCards(page)), /condor_release/);

  await navigate(page, "/holds?range=all&origin=slurm");
  assert.equal(await causeCards(page).count(), 3);
  await says(causeCards(page).filter({ hasText: "by its owner" }), "2 holds");
  await says(causeCards(page).filter({ hasText: "a node could not start it" }), "scontrol release 4");
  await click(causeCards(page).filter({ hasText: "by an administrator" }).getByRole("link", { name: "1 hold" }));
  assert.deepEqual(await column(page, "Holds", 1), ["1"]);
  await isSound(page);
}

async function allHoldsAreSortedAndExported(page) {
  await navigate(page, "/holds?range=all&origin=many");
  assert.equal((await csvFrom(page.getByRole("button", { name: "CSV of Holds", exact: true }))).length, 1 + 1502);
  // The oldest holds are the longest.
  await click(page.getByRole("link", { name: "Lasted" }));
  assert.deepEqual((await column(page, "Holds", 6)).slice(0, 4), ["3 d", "2 h", "15 min", "50 s"]);
}

async function exitCodesAreAList(page) {
  await navigate(page, "/jobs?origin=codes");
  for (const [text, jobs] of [
    ["8002 8021", 2],
    ["8002,", 1],
    ["0, 8021", 2],
  ]) {
    await filterBy(page, "Exit code", text);
    assert.equal(await listed(page), jobs, text);
  }
  await filterBy(page, "Exit code", "8002-8021");
  await says(page.getByRole("alert"), "Enter whole numbers");
  await filterBy(page, "Exit code", "1");
  assert.equal(await listed(page), 1);
}

async function aFilterStartsAtTheFirstPage(page) {
  await navigate(page, "/tasks?whose=all&order=name");
  await click(page.getByRole("link", { name: "Next page" }));
  await click(page.getByRole("link", { name: "Next page" }));
  await filterBy(page, "Origin", "probes");
  await says(page.getByRole("list", { name: "Tasks" }), "Higgs4l_newCuts");
}

async function countsLeadToTheirJobs(page) {
  for (const [name, jobs] of [
    ["1 failed", 1],
    ["2 probes cut off", 2],
  ]) {
    await navigate(page, "/tasks/Higgs4l_newCuts");
    await click(page.getByRole("list", { name: "Jobs by state" }).getByRole("link", { name }));
    assert.equal(await listed(page), jobs);
  }
  await navigate(page, "/tasks/waiting");
  const unmatchable = card(page, "Why").locator("details", { hasText: "no slot meets" });
  await unmatchable.getByText("2 jobs").click();
  await click(unmatchable.getByRole("link", { name: "List them" }));
  assert.equal(await listed(page), 2);
  await says(page.getByRole("group", { name: "Filters" }), "Cause: No slot meets");
}

async function anAttemptOpensAsItself(page) {
  await navigate(page, "/jobs?origin=probes&retries=all&exitCode=8021");
  await click(page.locator('[aria-rowindex="2"] a').first());
  await says(page.locator("main > header"), "Job 2, retry 0", "failed");
  await says(card(page, "Why"), "Exit code 8021");
  await isSound(page);
  await click(page.getByRole("link", { name: "Whole job" }));
  await says(page.locator("main > header"), "succeeded");
}

async function tagsOfRulesSelectJobs(page) {
  await navigate(page, "/jobs");
  await filterBy(page, "Tag", "memory leak");
  assert.equal(await listed(page), 1);
  await click(page.locator('[aria-rowindex="2"] a').first());
  await says(card(page, "Why"), "memory grew steadily");
  await navigate(page, "/jobs");
  await page.getByRole("button", { name: "More filters" }).click();
  await page.locator('datalist option[value="busy GPU, idle SMs"]').waitFor({ state: "attached" });
  await filterBy(page, "Tag", "busy GPU, idle SMs, memory leak");
  assert.deepEqual(new URL(page.url()).searchParams.getAll("tag"), ["busy GPU, idle SMs", "memory leak"]);
  await navigate(page, "/tasks?whose=all&tag=Memory+leak");
  assert.equal(await page.getByRole("list", { name: "Tasks" }).locator("> li").count(), 1);
}

async function filtersFitOnAPhone(page) {
  await page.setViewportSize({ width: 390, height: 844 });
  for (const path of ["/tasks", "/jobs", "/holds", "/findings", "/users"]) {
    await navigate(page, `${path}?range=all&user=alice&state=failed&state=held&exitCode=8002`);
    const chips = page.getByRole("link", { name: /^Remove the filter/ });
    const edges = await chips.evaluateAll((all) => all.map((chip) => chip.getBoundingClientRect().right));
    assert.deepEqual(
      edges.map((right) => right <= 390),
      [true, true, true, true],
      path,
    );
  }
}

const options = { viewport: { width: 1280, height: 800 }, permissions: ["clipboard-read", "clipboard-write"] };
await visit({ token: given.token, ...options }, async (page) => {
  await leadsWithTheAnswer(page);
  await namesKeepTheirEnds(page);
  await holdsNameTheirCauses(page);
  await allHoldsAreSortedAndExported(page);
  await exitCodesAreAList(page);
  await aFilterStartsAtTheFirstPage(page);
  await countsLeadToTheirJobs(page);
  await anAttemptOpensAsItself(page);
  await tagsOfRulesSelectJobs(page);
  await filtersFitOnAPhone(page);
  await leadsWithTheAnswer(page);
});
