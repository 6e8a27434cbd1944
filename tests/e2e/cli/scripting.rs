//! The command line as scripts and habits use it.

use std::process::Stdio;

use serde_json::json;

use crate::support::ad::history;
use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::manual::Reader;
use crate::support::*;

const TABLE: &str = "JobID|JobName|User|Account|Partition|QOS|State|ExitCode|Submit|Start|End|NCPUS
1|fit-a|ada|bio|cpu|normal|COMPLETED|0:0|2026-03-01T00:00:00|2026-03-01T00:00:00|2026-03-01T01:00:00|2
2|fit-b|ada|phys|gpu|high|TIMEOUT|0:0|2026-03-02T00:00:00|2026-03-02T00:00:00|2026-03-02T01:00:00|4
3|plot|ben|phys|cpu|high|FAILED|1:0|2026-03-03T00:00:00|2026-03-03T00:00:00|2026-03-03T01:00:00|1
4|plot|ben|phys|cpu|normal|PENDING|0:0|2026-03-04T00:00:00|Unknown|Unknown|1
";

fn of_table() -> Bench {
    let bench = Bench::new();
    bench.import(TABLE);
    bench
}

#[test]
fn filters_take_the_schedulers_words_and_print_ids_or_chosen_columns() {
    let bench = of_table();
    for (filter, ids) in [
        ("--job-name fit-*", "1 2"),
        ("--job-name fit", ""),
        ("--account phys --partition cpu", "3 4"),
        ("--qos high", "2 3"),
        ("--state idle", "4"),
        ("--state completed,TIMEOUT", "1 2"),
        ("--state failed", "2 3"),
    ] {
        let arguments = Vec::from_iter("jobs --sort job --format ids".split(' ').chain(filter.split(' ')));
        assert_eq!(Vec::from_iter(bench.run(&arguments).lines()).join(" "), ids, "{filter}");
    }
    let csv = |user| bench.run(&["jobs", "--user", user, "--sort", "job", "--columns", "name,qos", "--format", "csv"]);
    assert_eq!((csv("ada").replace('\r', ""), csv("eve").trim()), ("name,qos\nfit-a,normal\nfit-b,high\n".into(), ""));
    assert_mentions(&text(&bench.try_run(&["jobs", "--columns", "qso"]).stderr), &["qso", "qos"]);
    let empty = bench.try_run(&["jobs", "--user", "eve"]);
    assert_mentions(&text(&empty.stderr), &["source: the data folder", "where no gateway is running"]);
}

#[test]
fn graphql_takes_a_plain_date() {
    let bench = of_table();
    let gateway = Gateway::start(&bench, &["serve"]);
    let usage =
        gateway.ask(r#"{ usage(filter: {since: "2026-03-02", until: "2026-03-03"}) { rows { coreSeconds } } }"#);
    assert_eq!(usage["usage"]["rows"], json!([{ "coreSeconds": 14400.0 }]));
}

#[test]
fn wait_and_watch_end_with_their_task() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let mut site = Site::of(&bench, "lab", &gateway.url);
    site.append("job_queue.log", &[1, 2].map(|cluster| Ad::running(cluster).logged()).concat());
    site.start(&[]);
    eventually_equal(|| json!(bench.run(&["jobs", "--sort", "job", "--format", "ids"])), json!("1.0\n2.0\n"));
    assert_eq!(bench.try_run(&["wait", "1", "--timeout", "1"]).status.code(), Some(124));
    assert_eq!(bench.try_run(&["wait", "77"]).status.code(), Some(1));

    let commands = [&["wait", "1"][..], &["wait", "2"], &["status", "1", "--watch"]];
    let mut waiting = commands.map(|arguments| Daemon(bench.command(arguments).stdout(Stdio::null()).spawn().unwrap()));
    site.append("history", &history(&[Ad::completed(1, 60, 0), Ad::completed(2, 60, 1)]));
    let codes =
        waiting.each_mut().map(|process| eventually(|| process.0.try_wait().unwrap().ok_or("it waits".into())).code());
    assert_eq!(codes, [Some(0), Some(4), Some(0)]);

    // Without the scheduler's reports, only an id is sure to mean the task that has ended.
    site.append("history", &history(&[Ad::completed(3, 60, 0).text("JobBatchName", "refit")]));
    assert_eq!(
        [["wait", "refit"], ["wait", "fit"]].map(|arguments| bench.try_run(&arguments).status.code()),
        [Some(0), Some(1)]
    );
    site.kill();
    let code = |task| bench.try_run(&["wait", task, "--timeout", "0"]).status.code();
    assert_eq!(["3", "3;cluster", "refit", "4"].map(code), [Some(0), Some(0), Some(124), Some(124)]);
}

#[test]
fn why_without_an_argument_explains_the_callers_latest_trouble() {
    let bench = Bench::with(&[
        Ad::ended_days_ago(1, 3).set("ExitCode", 1).text("JobBatchName", "older"),
        Ad::ended_days_ago(2, 2).set("ExitCode", 1).text("JobBatchName", "latest"),
        Ad::ended_days_ago(3, 1).text("JobBatchName", "fine"),
        Ad::ended_days_ago(4, 1).set("ExitCode", 1).text("Owner", "bob"),
    ]);
    let gateway = Gateway::start(&bench, &["serve"]);
    let mut why = command(binary("gridscope"));
    why.args(["why", "--url", &gateway.url]).env("BEARER_TOKEN", bench.token("user --user alice"));
    assert_mentions(&stdout(why.output().unwrap()), &["latest"]);
}

#[test]
fn a_token_finds_its_accounts_origin_and_a_mistyped_name_is_refused() {
    let bench = Bench::new();
    bench.run(&["import", &bench.write("table", TABLE), "--origin", "T2_Lake"]);
    let gateway = Gateway::start(&bench, &["serve"]);
    let jobs = gateway.ask_as(&bench.token("user --user ada"), "{ jobs { totalCount } }");
    assert_eq!(jobs["data"]["jobs"]["totalCount"], 2);
    for options in [["user", "--user=ada", "--origin=T2_Lkae"], ["site-admin", "--user=ada", "--site=t2_lake"]] {
        let refusal = bench.try_run(&[&["token", "--role"], &options[..]].concat());
        assert!(!refusal.status.success());
        assert_mentions(&text(&refusal.stderr), &["T2_Lake"]);
    }
}

#[test]
fn the_client_file_names_the_gateway_and_a_plain_file_its_ca() {
    let (bench, identity) = (of_table(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let (certificate, key) =
        (bench.write("cas/ca.pem", identity.cert.pem()), bench.write("key", identity.signing_key.serialize_pem()));
    let token = bench.token("user --user ada");
    let gateway = Gateway::start(&bench, &["serve", "--cert", &certificate, "--key", &key]);
    let jobs = |settings: &str, variables: &[(&str, &str)]| {
        let file = bench.write("client.toml", format!("url = '{}'\n{settings}", gateway.url));
        let mut client = command(binary("gridscope"));
        client.args(["jobs", "--sort", "job", "--format", "ids"]).envs(variables.iter().copied());
        text(&client.env("GRIDSCOPE_CLIENT_CONFIG", file).env("BEARER_TOKEN", &token).output().unwrap().stdout)
    };
    assert_eq!(jobs("", &[]), "");
    assert_eq!(jobs("ca_file = 'cas/ca.pem'", &[]), "1\n2\n");
    assert_eq!(jobs("", &[("X509_CERT_DIR", &bench.path("cas"))]), "1\n2\n");
}

#[test]
#[ignore = "needs pandas: run tests/run --all"]
fn the_manuals_pandas_example_runs() {
    let bench = of_table();
    let gateway = Gateway::start(&bench, &["serve"]);
    let mut python = command(std::env::var("GRIDSCOPE_TEST_PANDAS_PYTHON").expect("tests/run --all sets it"));
    python.args(["-c", &Reader::of("docs/scripting.md").block("python")]);
    python.env("GRIDSCOPE_URL", &gateway.url).env("BEARER_TOKEN", bench.token("manager"));
    assert_mentions(&stdout(python.output().unwrap()), &["bio 2", "phys 5"]);
}
