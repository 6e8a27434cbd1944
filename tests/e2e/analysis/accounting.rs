//! Billing units, energy, budgets and applications, in the totals and in the period report.

use serde_json::{Value, json};

use crate::support::gateway::Gateway;
use crate::support::*;

/// Job 2 has half of its two hours in March. Job 3 has neither billing units nor energy.
const TABLE: &str = "JobID|JobName|User|Account|Partition|QOS|State|ExitCode|Submit|Start|End|AllocTRES|ConsumedEnergyRaw|SubmitLine
1|a|ada|bio|cpu|normal|COMPLETED|0:0|2026-03-01T00:00:00|2026-03-01T00:00:00|2026-03-01T01:00:00|billing=6,cpu=2|3600000|sbatch run.sh
1.0|gmx_mpi||bio|||COMPLETED|0:0|2026-03-01T00:00:00|2026-03-01T00:00:00|2026-03-01T01:00:00|cpu=2|3600000|
2|b|ben|bio|gpu|high|FAILED|1:0|2026-03-31T23:00:00|2026-03-31T23:00:00|2026-04-01T01:00:00|billing=20,cpu=4,gres/gpu=1|14400000|sbatch run.sh
2.0|folder||bio|||FAILED|1:0|2026-03-31T23:00:00|2026-03-31T23:00:00|2026-04-01T01:00:00|cpu=4|14400000|
3|c|cyd|phys|cpu|normal|COMPLETED|0:0|2026-03-05T00:00:00|2026-03-05T00:00:00|2026-03-05T01:00:00|cpu=8||sbatch run.sh
";
const MARCH: [&str; 4] = ["--since", "2026-03-01", "--until", "2026-04-01"];

fn start() -> (Bench, Gateway) {
    let bench = Bench::new();
    bench.write("data/applications.toml", "[[application]]\nname = 'Folder'\nprograms = ['fold*']");
    bench.run(&["import", &bench.write("table", TABLE), "--origin", "hpc"]);
    let gateway = Gateway::start(&bench, &["serve"]);
    gateway.ask(
        r#"mutation { describeSite(site: "hpc", emissionFactors: {since: "2026-03-15", gramsPerKwh: 100, pue: 1.5},
        pledges: {since: "2026-01-01", hs23PerCore: 10, pledgedHs23: 2}) }"#,
    );
    (bench, gateway)
}

fn march(bench: &Bench, by: &str, keys: &str) -> Value {
    let mut rows = pick(&bench.json(&[&["usage", "--by", by], &MARCH[..]].concat()), keys);
    rows.as_array_mut().unwrap().sort_by_key(Value::to_string);
    rows
}

#[test]
fn what_was_measured_is_kept_apart_from_what_is_unknown() {
    let (bench, _gateway) = start();
    assert_eq!(
        march(&bench, "partition,qos", "partition qos billingSeconds unbilledCoreSeconds"),
        json!([["cpu", "normal", 21600.0, 28800.0], ["gpu", "high", 72000.0, 0.0]])
    );
    // Job 1 ran before the site had an emission factor.
    assert_eq!(
        march(&bench, "project", "project energyJoules unmeasuredCoreSeconds co2Grams joulesWithoutCo2"),
        json!([["bio", 10_800_000.0, 0.0, 300.0, 3_600_000.0], ["phys", null, 28800.0, null, null]])
    );
    assert_eq!(
        march(&bench, "application", "application coreSeconds wastedCoreSeconds"),
        json!([["Folder", 14400.0, 14400.0], ["GROMACS", 7200.0, 0.0], [null, 28800.0, 0.0]])
    );
}

#[test]
fn a_budget_counts_everyones_jobs_and_is_shown_to_its_members() {
    let (bench, gateway) = start();
    bench.run(&[&["budgets", "--set", "bio", "--billing-hours", "100"], &MARCH[..]].concat());
    bench.run(&["budgets", "--set", "bio", "--gpu-hours", "1.5", "--since", "2026-01-01"]);
    let seen = |role: &str| {
        let mut response = gateway.ask_as(&bench.token(role), "{ budgets(ended: true) { unit used left } }");
        pick(&response["data"]["budgets"].take(), "unit used left")
    };
    let budgets = json!([["gpuHours", 2.0, -0.5], ["billingHours", 26.0, 74.0]]);
    assert_eq!(
        [seen("user --user ada"), seen("lead --project bio"), seen("user --user cyd")],
        [budgets.clone(), budgets, json!([])]
    );
    bench.run(&["budgets", "--remove", "bio"]);
    assert_eq!(seen("manager"), json!([]));
}

#[test]
fn the_monthly_csv_has_its_period_and_the_pledge() {
    let (bench, _gateway) = start();
    let csv = |options: &[&str]| bench.run(&[&["report", "--format", "csv", "-o", "-"], &MARCH[..], options].concat());
    let by_site = csv(&["--by", "site"]).replace(", %", "");
    let rows = Vec::from_iter(by_site.lines().map(|line| Vec::from_iter(line.split(','))));
    let cell = |heading: &str| rows[1][rows[0].iter().position(|name| name.starts_with(heading)).expect(heading)];
    let cells = ["Core-hours", "Billing-hours", "Delivered", "Pledged", "From", "To"].map(cell);
    assert_eq!(
        cells,
        ["14", "26", "140", "1488", "2026-03-01T00:00:00+00:00", "2026-04-01T00:00:00+00:00"],
        "{by_site}"
    );
    assert!(csv(&["--by", "user"]).contains(",ada,"));
    let anonymous = bench.try_run(&["report", "--format", "csv", "-o", "-", "--by", "user", "--no-names"]);
    assert_mentions(&text(&anonymous.stderr), &["a report without names cannot be by user"]);
}

#[test]
#[ignore = "needs pdftotext: run tests/run --all"]
fn the_pdf_has_the_pledge_and_can_leave_out_names() {
    let (bench, _gateway) = start();
    let pdf = |options: &[&str]| {
        bench.run(&[&["report", "-o", &bench.path("report.pdf")], &MARCH[..], options].concat());
        stdout(command("pdftotext").args(["-layout", &bench.path("report.pdf"), "-"]).output().unwrap())
    };
    assert_mentions(&pdf(&[]), &["Delivered against pledged", "140 1,488", " ada ", " cyd "]);
    let anonymous = pdf(&["--no-names"]);
    assert!(
        anonymous.contains("phys") && ["ada", "ben", "cyd"].iter().all(|name| !anonymous.contains(name)),
        "{anonymous}"
    );
}
